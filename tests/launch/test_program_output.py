"""How a program's output is read, and how its processes are ended."""

import os
import sys
from pathlib import Path

import pytest
from commands import wait_for

from allocbench.errors import Refusal
from allocbench.launch.kept import Kept
from allocbench.launch.program import Program, Unreadable, ending


def read(pattern, output):
    return Program.parse(["true"], [f"x={pattern}"]).read(output)


@pytest.mark.parametrize(
    ("pattern", "output", "value", "unit"),
    [
        (r"p99: ([0-9.]+)", "p99: 1\np99: 12.5 ms", 12.5, "ms"),
        (r"took ([0-9.]+)", "It took 12.5.", 12.5, ""),
        (r"(\S+) tokens", "1,234.5 tokens", 1234.5, ""),
        (r"t=(\S+)", "t=1.2e-05 seconds", 1.2e-5, ""),
        (r"99%\s+(\S+)", "99%  850.00us", 0.85, ""),
        (r"([0-9.]+ ?\w?s)$", "1.5 s", 1500, ""),
        (r"gpu0,([0-9.]+)", "gpu0,123.5,456", 123.5, ""),
        (r"gpu0,(\d+),", "gpu0,123,456", 123, ""),
        (r"run,(\d+)", "run,12,5", 12, ""),
        (r"(\d+)\.\d+", "12.5", 12, ""),
    ],
)
def test_numbers_are_read_as_programs_print_them(pattern, output, value, unit):
    assert read(pattern, output)[:2] == ({"x": pytest.approx(value)}, {"x": unit})


@pytest.mark.parametrize(
    ("pattern", "output", "whole"),
    [
        (r"rate: ([0-9.]+)", "rate: 1,234.5", "1,234.5"),
        (r"([0-9.]+) tokens", "1,234.5 tokens", "1,234.5"),
        (r"([0-9.]+) ms", "12,5 ms", "12,5"),
        (r"t=([0-9.]+)", "t=1.2e-05", "1.2e-05"),
        (r"(\d+) ms", "12.5 ms", "12.5"),
        (r"p99.*([0-9.]+) ms", "p99 is 125 ms", "125"),
    ],
)
def test_a_part_of_a_number_is_not_taken_for_the_number(pattern, output, whole):
    with pytest.raises(Unreadable, match=f"a part of {whole};"):
        read(pattern, output)


def test_an_address_that_http_cannot_send_is_refused():
    with pytest.raises(Refusal, match="is not an address"):
        Program.parse(["true"], ready="http://127.0.0.1:1/état", load="true")


def test_one_line_of_a_value_from_the_environment_is_hidden(monkeypatch):
    monkeypatch.setenv("KEY", "first-secret\r\nsecond-secret\n")
    assert ending("bad key first-secret") == "bad key $KEY"


def test_a_process_whose_main_thread_has_ended_is_killed():
    code = """
import ctypes, os, threading, time
threading.Thread(target=time.sleep, args=[30]).start()
print(os.getpid(), flush=True)
ctypes.CDLL(None).pthread_exit(0)
"""
    with Kept([sys.executable, "-ISc", code], os.environ) as kept:
        wait_for(lambda: kept.text.endswith("\n"))
        status = Path("/proc", kept.text.strip(), "status")
        wait_for(lambda: "zombie" in status.read_text())
        kept._keeper.stdin.close()
        kept._keeper.wait(10)
    assert not status.exists()
