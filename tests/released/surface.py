"""Describes what a release offers, in the form that `data/*.json` has for the first one."""

import inspect

import typer

from allocbench.cli import app


def flags():
    """By command: how each flag is given, and how many arguments there are."""
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        options = [each for each in command.params if each.param_type_name == "option"]
        found[name] = {
            flag: {
                "takes_value": not option.is_flag,
                "repeats": option.multiple,
                "required": option.required,
                "default": None if option.default is None else str(option.default),
            }
            for option in options
            for flag in option.opts
        }
        arguments = [each for each in command.params if each not in options]
        found[name]["arguments"] = {"required": sum(each.required for each in arguments)}
    return found


def keys(value, path=""):
    """The path of every key in some JSON."""
    if isinstance(value, list):
        return {key for each in value for key in keys(each, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    return {f"{path}.{key}" for key in value}.union(
        *(keys(each, f"{path}.{key}") for key, each in value.items())
    )


def parameters(function):
    """For each, its name and whether a caller must give it."""
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [
        [name, each.default is each.empty and each.kind not in variadic]
        for name, each in inspect.signature(function).parameters.items()
    ]


def rows(run):
    """What decides whether a row is compared with a stored one."""
    return {
        " ".join([each["suite"], *(f"{k}={v}" for k, v in each["params"].items())]): each[
            "workload"
        ]
        for each in run["results"]
        if each["memory"]
    }
