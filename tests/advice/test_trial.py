"""`trial`, on a stand-in whose cuMemAlloc is slow."""

import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from commands import wait_for

from allocators.sizes import GiB

SAME = ["--same", r"checksum: \d+"]
SERVER = """
import ctypes, http.server, sys
cuda, it = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(it), 0), cuda.cuCtxSetCurrent(it)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        for _ in range(10):
            assert cuda.cuMemAlloc_v2(ctypes.byref(it), 1 << 20) == cuda.cuMemFree_v2(it) == 0
        self.send_response(200), self.end_headers(), self.wfile.write(b"42")

server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening")
server.serve_forever()
"""
LOAD = """
import socket, sys, time
for _ in range(2):
    began = time.monotonic()
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
        connection.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
        answer = connection.makefile().read()[-2:]
print(f"answer: {answer}, p99: {(time.monotonic() - began) * 1e3} ms")
"""


@pytest.fixture
def trial(cli):
    return ["trial", *cli.driver(devices=1, slow="cuMemAlloc_v2:3000")]


def reasons(answer):
    return {each["allocator"]: each["reason"] for each in answer["ruled_out"]}


def answer_of(cli, command, *arguments, **variables):
    return json.loads(cli(*command, "--json", *arguments, **variables).stdout)


def running(program):
    """The pids of this test's copy of the program."""
    links = Path("/proc").glob("[0-9]*/exe")
    return [link.parent.name for link in links if link.exists() and link.resolve() == program]


def test_it_picks_a_pool_and_rules_out_what_breaks(cli, trial, program):
    (mine := cli.folder / "mine").write_bytes(program.read_bytes()), mine.chmod(0o755)
    tries = [f"--try={mode}: MODE={mode}" for mode in ("crash", "change", "hang", "large")]
    options = [*SAME, *tries, "--memory-limit=512MiB", "--timeout=3s", "--html", "page.html"]
    answer = answer_of(cli, trial, *options, "--", mine, "work", TOKEN="hunter2secret")
    assert answer["choice"]["allocator"] in ("best-fit", "async-pool:release=max", "host-caching")
    assert (answer["framework"], answer["default_is_as_good"]) == ("cuda", False)
    assert answer["gain"]["time"]["low"] > 1
    assert answer["allocation_share"] > 0.3
    assert reasons(answer) == {
        "crash": "it died of SIGABRT; its output ends: giving up on $TOKEN",
        "change": "it changed the output: --same captures 'checksum: 1' in place of 'checksum: 0'",
        "hang": "it had not ended after 3 s, with no output",
        "large": "it took 1 GiB, over the limit of 512 MiB",
    }
    assert next(o for o in answer["options"] if o["allocator"] == "large")["peak_bytes"] == GiB
    assert running(mine) == []
    kept = (cli.folder / answer["samples_file"]).read_text()
    assert len(kept.splitlines()) > 15
    assert "hunter2secret" not in kept + (cli.folder / "page.html").read_text()

    failing = cli.driver("failing", devices=1, fail="cuMemAlloc_v2:2@2")[1]
    line, environment = answer["snippets"][0]["code"], {"LD_LIBRARY_PATH": failing}
    assert subprocess.run(line, shell=True, env=environment, capture_output=True).returncode == 0


def test_the_first_metric_decides_and_may_be_better_when_higher(cli, trial, program):
    options = ["-a", "best-fit", "--metric", r"rate=rate: ([\d.]+)"]
    text = cli(*trial, *options, "--higher", "rate", "--", program, "work").stdout
    assert text.startswith("Use best-fit\n")
    assert re.search(r"best-fit gives [\d.,]+× \(95% interval .*\) the rate of the default", text)
    assert "The output was not checked" in text
    assert re.search(r"^LD_PRELOAD=\S+ ALLOCBENCH_ALLOCATOR=best-fit \S+ work$", text, re.M)
    answer = answer_of(cli, trial, *options, "--", program, "work")
    assert (answer["choice"]["allocator"], answer["default_is_as_good"]) == ("default", True)


def test_a_default_that_disagrees_with_itself_rules_nothing_out(cli, trial, program):
    answer = answer_of(cli, trial, *SAME, "-abest-fit", "--", program, "work", MODE="random")
    assert (answer["choice"]["allocator"], answer["ruled_out"]) == ("best-fit", [])
    assert any("disagrees with itself" in note for note in answer["notes"])


def test_a_candidate_that_is_not_in_effect_is_no_candidate(cli, trial, program):
    answer = answer_of(cli, trial, "-a", "torch:roundup=4", "-abest-fit", program, "work", "ipc")
    assert "no process with PyTorch" in reasons(answer)["torch:roundup=4"]
    assert "could not serve all of the program's calls" in reasons(answer)["best-fit"]
    assert (answer["choice"]["allocator"], answer["default_is_as_good"]) == ("default", False)


def test_a_fall_back_to_the_cpu_and_other_bytes_are_ruled_out(cli, trial, program):
    script = f'[ "$CPU" ] || {program} one; printf "sum: \\\\37${{BYTE:-6}}"'
    tries = ["--try=cpu: CPU=1", "--try=bytes: BYTE=7", "-acuda-malloc", "--goal=memory"]
    found = reasons(answer_of(cli, trial, *tries, "--same=sum: .", "sh", "-c", script))
    assert "may have fallen back to the CPU" in found["cpu"]
    assert "it changed the output" in found["bytes"]


@pytest.mark.parametrize(("users", "seen"), [("", "1"), ("5,7", "7")])
def test_the_program_sees_only_the_measured_gpus(cli, program, users, seen):
    script = f"{program} one; echo gpu $CUDA_VISIBLE_DEVICES"
    options = ["--devices=1", "--metric=gpu=gpu (.*)", "-acuda-malloc", "sh", "-c", script]
    answer = answer_of(cli, ["trial", *cli.driver()], *options, CUDA_VISIBLE_DEVICES=users)
    assert answer["choice"]["metrics"] == {"gpu": pytest.approx(int(seen))}


def test_input_that_the_program_does_not_get_is_remarked_on(cli, trial, program):
    command = [sys.executable, "-m", "allocbench", *trial, "-acuda-malloc", program, "one"]
    text = subprocess.check_output(command, input=b"data", cwd=cli.folder, env=cli.env)
    assert b"The program got none of trial's input" in text


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def test_a_server_can_say_in_its_output_that_it_is_ready(cli, trial, port):
    (cli.folder / "load.py").write_text(LOAD), (cli.folder / "server.py").write_text(SERVER)
    options = ["--ready", "listening", "--load", f"{sys.executable} -IS load.py {port}"]
    options += [
        "--program",
        f"{sys.executable} -IS server.py {port}",
        "--metric",
        r"p99=p99: (\S+)",
    ]
    (row,) = cli.measure(*trial[1:], *options)
    assert row["metrics"]["p99"]["value"] > 30


def test_a_server_is_started_loaded_and_stopped(cli, trial, port):
    ready = "http://127.0.0.1:{}/health"
    (cli.folder / "load.py").write_text(LOAD)
    options = ["--ready", ready.format(port), "--load", f"{sys.executable} -IS load.py {port}"]
    options += ["--metric", r"p99=p99: (\S+) ms", "--same", r"answer: \d+", "-a", "best-fit"]
    answer = answer_of(cli, trial, *options, "--", sys.executable, "-ISc", SERVER, port)
    assert (answer["choice"]["allocator"], answer["metric"]) == ("best-fit", "p99")
    assert answer["choice"]["metrics"]["p99"] < 30 < answer["options"][1]["metrics"]["p99"]
    socket.create_server(("127.0.0.1", port)).close()


def test_it_says_why_an_address_is_not_ready(cli, trial, port):
    options = ["--ready", f"http://127.0.0.1:{port}/", "--load=true", "--timeout=0.5"]
    assert "Connection refused" in cli.refusal(*trial, *options, "sleep", "60")


def test_another_server_at_the_address_is_not_measured(cli, trial, port):
    with socket.create_server(("127.0.0.1", port)):
        options = ["--ready", f"tcp://127.0.0.1:{port}", "--load", "true"]
        assert "answers before the server has started" in cli.refusal(*trial, *options, "true")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_it_keeps_the_samples_and_leaves_no_process(cli, trial, program, stop):
    (mine := cli.folder / "mine").write_bytes(program.read_bytes()), mine.chmod(0o755)
    process = cli.start(*trial, "--json", "-acuda-malloc", "--try", "x: MODE=hang", mine, "work")
    wait_for(lambda: len(running(mine)) == 2)
    process.send_signal(stop)
    output, _ = process.communicate(timeout=30)
    wait_for(lambda: not running(mine))
    assert len(next(cli.results.glob("trial-*")).read_text().splitlines()) == 2
    if stop == signal.SIGINT:
        answer = json.loads(output)
        assert (process.returncode, answer["complete"]) == (130, False)
        assert (answer["choice"]["allocator"], answer["default_is_as_good"]) == ("default", False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sh", "-c", "echo oh no; exit 3"], "it exited with code 3; its output ends: oh no"),
        (["./absent"], "can't run ./absent"),
        (["true"], "the program uses no GPU"),
        (["--metric", "p99=p99: (.*)", "{}", "work"], "--metric p99 matches nothing"),
        (["--metric", "sum=checksum: (.*)", "{}", "work"], "--metric sum is 0"),
        (["--metric", "sum=(checksum)", "{}", "work"], "'checksum', which is not a number"),
        (["--same=.+", "sh", "-c", "{} one; head -c 65M /dev/zero"], "can't check over 64 MiB"),
        (["--budget=0.001", "--timeout=9", "sleep", "1"], "the --budget ran out"),
        (["--same", "nothing", "{}", "work"], "--same matches nothing"),
        (["--budget", "6s", "sh", "-c", "{} one; sleep 1.3"], "give a --budget of at least"),
        (["--ready", "up", "--load", "true", "true"], "exited with code 0 before it was ready"),
        (["--ready=up", "--load=true", "--timeout=0.2", "sleep", "60"], "0.2 s (--ready matches"),
        (["--memory-limit", "1MiB", "-acuda-malloc", "{}", "work"], "no candidate fits in 1 MiB"),
    ],
    ids=range(13),
)
def test_a_program_that_cannot_be_compared_is_refused(cli, trial, program, arguments, message):
    done = cli(*trial, *(each.replace("{}", str(program)) for each in arguments), expect=2)
    assert (done.stdout, message in done.stderr.splitlines()[-1]) == ("", True), done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metric", "p99"], "must be NAME=REGEX"),
        (["--metric", "p99=("], "is not a regular expression"),
        (["--metric", "p99=(a)(b)"], "has 2 groups"),
        (["--metric", "seconds=1"], "always measured"),
        (["--metric", "rate=1", "--higher", "rat"], "did you mean 'rate'"),
        (["--try", "MODE=x"], "must be 'NAME: VAR=VALUE ...'"),
        (["--try", "a: MODE='x"], "no closing quotation"),
        (["--try", "default: A=1"], "two candidates are called 'default'"),
        (["--ready", "up"], "--ready and --load go together"),
        (["--ready", "tcp://localhost", "--load", "true"], "is not an address"),
        (["-a", "slab"], "can't serve"),
        (["--budget", "soon"], "is not a time"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(here, options, message):
    assert message in here.refusal("trial", *options, "--", "true")


def test_a_busy_gpu_is_refused(cli, trial, program):
    (busy := cli.folder / "busy").write_text("4242")
    line = cli.refusal(*trial, "--", program, "work", STANDIN_BUSY_FILE=str(busy))
    assert "another process is computing on GPU 0" in line
