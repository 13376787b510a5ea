"""A program that turns a pickle of plain containers into JSON, within limits.

Refusing globals stops a pickle from running code, but a few bytes can still ask for gigabytes of
memo, overflow the C stack or hash shared tuples for ever. So this runs as a process of its own.
It imports nothing from the project, to start quickly.

Arguments: the file, bytes of memory, seconds of CPU time, then the dictionary keys to keep.
It prints JSON, or exits with a message that says why not.
"""

import json
import os
import pickle
import resource
import sys
from contextlib import suppress
from typing import Any, NoReturn

_DEPTH = 5
"""A snapshot's values lie this deep at most: segments, a segment, blocks, a block, its size."""
_STRING_CHARS = 64


class _Refused(Exception):
    pass


class _NoGlobals(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise _Refused(
            f"is a pickle that names {module:.60}.{name:.60}, so loading it could run code, and "
            "it was not loaded"
        )


def _as_json(path: str, keys: frozenset[str]) -> str:
    with open(path, "rb") as file:
        whole = _NoGlobals(file).load()
        if file.read(1 << 16).strip():
            raise _Refused("has more data after the end of its pickle")
    budget = max(os.path.getsize(path), 1 << 20)

    def copy(value: Any, depth: int) -> Any:
        """Copies the wanted keys. Shared references multiply in a copy, so it has a budget."""
        nonlocal budget
        kind = type(value)
        if kind is int:
            return value if value.bit_length() <= 64 else None
        if kind is str:
            return value[:_STRING_CHARS]
        if kind not in (dict, list, tuple) or depth > _DEPTH:
            return None
        if (budget := budget - len(value)) < 0:
            raise _Refused("is a pickle whose shared references expand past the limit")
        if kind is dict:
            return {k: copy(v, depth + 1) for k, v in value.items() if k in keys}
        return [copy(item, depth + 1) for item in value]

    return json.dumps(copy(whole, 0), separators=(",", ":"))


def main(path: str, memory_bytes: str, cpu_seconds: str, *keys: str) -> None:
    for limit, amount in (
        (resource.RLIMIT_AS, int(memory_bytes)),
        (resource.RLIMIT_CPU, int(cpu_seconds)),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(limit, (amount, amount))
    try:
        sys.stdout.write(_as_json(path, frozenset(keys)))
    except _Refused as error:
        sys.exit(str(error))
    except MemoryError:
        sys.exit(f"is a pickle that needs more than its limit of {int(memory_bytes):,} bytes")
    except Exception as error:  # a damaged pickle can raise nearly anything
        sys.exit(f"is a truncated or damaged pickle ({error!s:.100})")


if __name__ == "__main__":
    main(*sys.argv[1:])
