"""The command line as the tests use it."""

import json
import os
import subprocess
import sys
import time

import standin
import warm

from allocators.sizes import MiB

SIZES = [3, 1000, 4096, 70_001, 3 * MiB]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Cli:
    """Runs `allocbench` as a user would, in an empty folder."""

    def __init__(self, folder):
        self.folder = folder
        self.results = folder / "results"
        self.env = os.environ | {"ALLOCBENCH_LOCK_DIR": str(folder)}
        self._nvml = ""

    def start(self, *arguments, stdout=subprocess.PIPE, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "allocbench", *map(str, arguments)],
            cwd=self.folder,
            env=self.env | variables,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, expect=0, **variables):
        if warm.can_run(arguments, environment := self.env | variables, self._nvml):
            words = [*map(str, arguments)]
            code, stdout, stderr = warm.run(words, self.folder, environment, self._nvml, 400)
        else:
            process = self.start(*arguments, **variables)
            stdout, stderr = process.communicate(timeout=400)
            code = process.returncode
        assert code == expect, stdout + stderr
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refusal(self, *arguments, **variables):
        """The one line of a command that exits 2."""
        done = self(*arguments, expect=2, **variables)
        assert done.stdout == "", done.stdout
        (line,) = done.stderr.splitlines()
        return line

    def driver(self, name="driver", version=standin.VERSION, **config):
        """The options that choose a stand-in with these settings, beside the stand-in NVML."""
        self._nvml = standin.build_nvml()
        self.env["LD_LIBRARY_PATH"] = str(self._nvml)
        return ["--driver", str(standin.install(self.folder / name, version, **config))]

    def measure(self, *arguments, **options):
        """The `results` of a run of one round."""
        from allocbench.results.export import as_json
        from allocbench.store.history import History

        self("run", "--rounds", 1, *arguments, **options)
        return as_json(History(self.results).find(None).load())["results"]

    def model(self, sizes, name="model.safetensors"):
        """A safetensors file of tensors with these sizes, over a sparse body."""
        header, end = {}, 0
        for index, size in enumerate(sizes):
            header[f"t{index}"] = {
                "dtype": "U8",
                "shape": [size],
                "data_offsets": [end, end + size],
            }
            end += size
        text = json.dumps(header).encode()
        path = self.folder / name
        with path.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(8 + len(text) + end)
        return path


def hot_load(cli, *allocators, sizes=SIZES):
    return ["-s", "hot_load", "--workload", cli.model(sizes), *(f"-a{name}" for name in allocators)]


def statuses(results):
    return {result["allocator"]: result["status"] for result in results}


def value(result, metric):
    return result["metrics"][metric]["value"]


def samples_on_disk(cli):
    return sum(path.read_bytes().count(b'"samples"') for path in cli.results.glob("*/*.jsonl"))
