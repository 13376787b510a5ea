import pytest
from trace_samples import DATA, RMM_HEADER, changes, rmm_row, warned

from allocbench.traces import limits, read

ROWS = [
    rmm_row("allocate", 0xA00, 1024),
    rmm_row("allocate", 0xB00, 4096, stream="0x7f00"),
    rmm_row("free", 0xA00, 1024, thread=8),
]
LOG = RMM_HEADER + "".join(ROWS)


def each_row(change):
    return "".join(change(line.split(",")) + "\n" for line in LOG.splitlines())


SAVED_AS = {
    "utf-8 bom": LOG.encode("utf-8-sig"),
    "utf-16": LOG.encode("utf-16"),
    "utf-16 with no bom": LOG.encode("utf-16-le"),
    "crlf": LOG.replace("\n", "\r\n"),
    "no last newline": LOG.rstrip(),
    "semicolons": LOG.replace(",", ";").replace(".", ","),
    "tabs": LOG.replace(",", "\t"),
    "spaces": LOG.replace(",", " , "),
    "upper case": LOG.upper(),
    "title and blank rows": "Monday's run,,,,,\n\n" + LOG.replace("\n", "\n,,,,,\n"),
    "no header": "".join(ROWS),
    "quotes": each_row(lambda cells: ",".join(f'"{cell}"' for cell in cells)),
    "columns reversed": each_row(lambda cells: ",".join(reversed(cells))),
    "index column": each_row(lambda cells: ",".join(["0", *cells])),
    "thousands": LOG.replace("1024", '"1,024"'),
    "unquoted thousands": LOG.replace("1024", "1,024").replace("4096", "4,096"),
    "decimal commas": LOG.replace(".", ",").replace("1024", "1,024"),
    "logger's prefix": "".join(f"2024-01-02 10:00:00,123 INFO {row}" for row in ROWS),
    "other output with bars": "INFO |  total | used | free | shared\n" * 9 + LOG,
    "other output with tabs": "pool 0x7f00\tused\tfree\tshared\n" + "".join(ROWS),
    "other output with commas": "total,free,used\n" + LOG.replace(",", ";"),
    "floats": LOG.replace("4096", "4096.0").replace("\n7,", "\n7.0,", 1),
    "before 21.06": LOG.replace(".", ":").replace(",0\n", ",0x0\n"),
    "spark": "[INFO] free, as in beer\n" + "24/01/02 WARN a,b\n[Stage 1:> ]".join(ROWS),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_reads_as_the_clean_log(save, form):
    trace = read(save(SAVED_AS[form]))
    assert changes(trace) == [1024, 4096, -1024]
    assert trace.events["stream"].tolist() == [0, 1, 0]
    assert trace.events["thread"].tolist() == [0, 0, 1]


def test_rough_log_counts_each_repair():
    trace = read(DATA / "rmm_rough.csv")
    assert changes(trace) == [512, -512, 1 << 20, 4 << 20, -(1 << 20), 2 << 20]
    assert trace.events["stream"].tolist() == [0, 0, 1, 2, 2, 1]  # 0x2 is one stream a thread
    repairs = ("repeated headers", "cut off", "failed", "zero-byte", "before recording")
    assert [warned(trace, words) for words in repairs] == [1] * len(trace.warnings)


def test_lost_and_repeated_frees(save):
    rows = [("allocate", 1, 10), ("allocate", 1, 20), ("free", 1, 21), ("free", 1, 20)]
    trace = read(save("".join(rmm_row(*row) for row in rows)))
    assert changes(trace) == [10, -10, 20, -20]
    assert [warned(trace, w) for w in ("in use", "already free", "another size")] == [1, 1, 1]


def test_half_a_row_between_joined_logs(save):
    trace = read(save(LOG + "7,10:00:01.0,allocate,0xc00,40" + LOG.replace("0xb00", "0xd00")))
    assert (trace.allocations, warned(trace, "cut off")) == (4, 1)


def test_unquoted_thousands_leave_the_stream_alone(save):
    trace = read(save(LOG + rmm_row("allocate", 0xC00, "1,073,741,824", stream="100,")))
    assert (changes(trace)[-1], trace.events["stream"][-1], trace.warnings) == (1 << 30, 2, ())


def test_failed_request_of_any_size(save):
    trace = read(save(LOG + f"7,10:00:01.0,allocate failure,(nil),{2**64 - 1},0\n"))
    assert (trace.allocations, warned(trace, "failed")) == (2, 1)


def test_device_comes_from_the_name(save):
    save(LOG, "log.dev0.csv")
    trace = read(save(LOG, "log.dev3.csv"))
    assert (trace.peaks, warned(trace, "other devices")) == ({3: 5120}, 1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("4096", "4.1E+11", "lost its last digits"),
        ("4096", "many", "'many' is not a size"),
        ("4096", "-4096", "'-4096' is not a size"),
        ("0xb00", "2816", "'2816' is no pointer"),
        ("allocate,0xb00", "reallocate,0xb00", "'reallocate' is no action"),
    ],
)
def test_edited_row_is_refused_by_line_across_chunks(save, refusal, monkeypatch, old, new, cause):
    monkeypatch.setattr("allocbench.traces.formats.rmm_log._CHUNK_CHARS", 200)
    message = refusal(save(RMM_HEADER + ROWS[0] * 30 + ROWS[1].replace(old, new)))
    assert message.startswith("line 32: ")
    assert cause in message


def test_endless_line(save, refusal):
    assert "characters in a line" in refusal(save(LOG + "x" * 6 * limits.LINE_CHARS))
