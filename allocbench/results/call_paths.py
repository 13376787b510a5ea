"""Allows for the time that Python adds to a call, so that none wins by how it was called."""

from collections.abc import Iterable

from allocbench.store.run import Row, Status

PYTHON_SECONDS_PER_CALL = 500e-9


def is_python(row: Row) -> bool:
    return row.notes.get("call_path") == "python"


def are_mixed(rows: Iterable[Row]) -> bool:
    """Whether some of those that worked were called from C, and others through Python."""
    paths = {row.notes.get("call_path") for row in rows if row.status is Status.OK}
    return paths >= {"native", "python"}


def allowance(row: Row, among: Iterable[Row]) -> float:
    """The seconds to add to a row that was called from C, beside one that went through Python."""
    is_charged = row.notes.get("call_path") == "native" and are_mixed(among)
    return is_charged * int(row.notes.get("calls", 0)) * PYTHON_SECONDS_PER_CALL
