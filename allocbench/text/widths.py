"""Fits a table's columns to a terminal without breaking a figure or a name across lines."""

from collections.abc import Sequence

from rich.cells import cell_len

GAP = 2
_LONGEST_NAME = 36


def _longest_word(cells: Sequence[str]) -> int:
    return max((cell_len(word) for cell in cells for word in cell.split()), default=0)


def fit(
    columns: Sequence[Sequence[str]], right: Sequence[int], room: int
) -> list[dict[int, int | None]]:
    """The width of each column, in as many tables as it takes. Each table repeats the columns that
    name a line. A column starts with its heading, and has no width if even that is too narrow."""
    whole = [max(map(cell_len, column)) for column in columns]
    least = [
        max(_longest_word(column), *map(cell_len, column[1:]), 0)
        if index in right
        else min(_longest_word(column), _LONGEST_NAME)
        for index, column in enumerate(columns)
    ]

    def spare(group: list[int]) -> int:
        return room + GAP - sum(least[index] + GAP for index in group)

    names = [index for index in range(max(right, default=len(columns))) if index not in right]
    keys = list(range(max(names, default=0) + 1))
    groups = [list(keys)]
    for index in range(len(keys), len(columns)):
        if groups[-1] != keys and spare([*groups[-1], index]) < 0:
            groups.append(list(keys))
        groups[-1].append(index)

    def widths(group: list[int]) -> dict[int, int | None]:
        if (left := spare(group)) < 0:
            return {index: least[index] if index in right else None for index in group}
        found = {index: least[index] for index in group}
        while left and (wrapped := [index for index in group if found[index] < whole[index]]):
            found[min(wrapped, key=lambda index: (index in right, found[index]))] += 1
            left -= 1
        return {**found}

    return [*map(widths, groups)]
