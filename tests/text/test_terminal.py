import pytest
from rich.console import Console

from allocbench.text import terminal, units

HEADINGS = ["case", "#", "allocator", "warm load", "÷ cuda-malloc", *"abcdefg", "notes"]
LINES = [
    ["chunk_bytes=4MiB", "1", "async-pool:release=max", "164 µs", "0.00251×"]
    + [f"2.4{digit} GiB" for digit in range(7)]
    + ["tie, via Python"],
    ["", "2", "slab", "28.7 ms (37.4 GB/s)", "1×", *(f"10{d}–169" for d in range(7)), ""],
]
RIGHT = (1, *range(3, 12))


def printed(monkeypatch, capsys, width):
    monkeypatch.setattr(terminal, "console", lambda: Console(width=width))
    terminal.print_table(HEADINGS, LINES, RIGHT)
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("width", range(70, 200, 7))
def test_a_narrow_terminal_keeps_each_figure_whole_and_beside_its_name(monkeypatch, capsys, width):
    shown = printed(monkeypatch, capsys, width)
    assert max(map(len, shown)) <= width
    for cells in LINES:
        for figure in cells[3:12]:
            assert any(cells[2] in line and figure in line for line in shown)


def test_a_table_that_fits_is_not_split_or_wrapped(monkeypatch, capsys):
    assert len(printed(monkeypatch, capsys, 200)) == 4


def test_figures_stay_whole_where_even_the_names_have_no_room(monkeypatch, capsys):
    text = "\n".join(printed(monkeypatch, capsys, 45))
    assert all(figure in text for cells in LINES for figure in cells[3:12])


def test_a_users_own_metric_is_shown_as_it_was_printed():
    shown = [units.figure(0.45, unit, "hit_share") for unit in ("ratio", "count")]
    assert shown == ["45%", "0.45"]
