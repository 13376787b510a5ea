"""Lets a command take a dataclass of options as one parameter, so that commands can share it."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: with each such parameter replaced by the class's fields."""
    own = inspect.signature(command).parameters
    kinds: dict[str, Any] = {name: each.annotation for name, each in own.items()}
    groups = {name: kinds[name] for name in own if is_dataclass(kinds[name])}

    @wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{each.name: values.pop(each.name) for each in fields(group)})
        command(**values)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [own[name]]
        )
    ]
    vars(call)["__signature__"] = inspect.Signature(parameters)
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call
