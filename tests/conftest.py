import ctypes
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import standin


def has_driver():
    probe = "import ctypes; ctypes.CDLL('libcuda.so.1')"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


HAS_DRIVER = has_driver()
BOTH_DRIVERS = ["stand-in", pytest.param("real", marks=pytest.mark.gpu)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_DRIVER:
        pytest.skip("no NVIDIA driver is installed")
    if item.get_closest_marker("no_driver") and HAS_DRIVER:
        pytest.skip("an NVIDIA driver is installed")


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

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "allocbench", *map(str, arguments)],
            cwd=self.folder,
            env=self.env | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, expect=0, **variables):
        process = self.start(*arguments, **variables)
        stdout, stderr = process.communicate(timeout=400)
        assert process.returncode == expect, stdout + stderr
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refusal(self, *arguments, **variables):
        """The one line of a command that exits 2."""
        done = self(*arguments, expect=2, **variables)
        assert done.stdout == ""
        (line,) = done.stderr.splitlines()
        return line

    def driver(self, name="driver", version=standin.VERSION, **config):
        """The options that choose a stand-in with these settings, beside the stand-in NVML."""
        self.env["LD_LIBRARY_PATH"] = str(standin.build_nvml())
        return ["--driver", str(standin.install(self.folder / name, version, **config))]

    def measure(self, *arguments, **options):
        """The `results` of a run of one round."""
        from allocbench.report.export import as_json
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


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture(params=BOTH_DRIVERS)
def any_driver(request, cli):
    """The options for the stand-in; and, in the test's twin marked `gpu`, for the real driver."""
    return cli.driver(devices=1) if request.param == "stand-in" else []


class Remote:
    """Calls functions in a child that has loaded a driver, so that pytest never starts CUDA."""

    def __init__(self, folder=None):
        self.is_real = folder is None
        self._library = str(Path(folder, "libcuda.so.1")) if folder else "libcuda.so.1"
        self._pool = None

    def __call__(self, function, *arguments):
        self._pool = self._pool or ProcessPoolExecutor(
            1, multiprocessing.get_context("fork"), ctypes.CDLL, (self._library, os.RTLD_GLOBAL)
        )
        try:
            return self._pool.submit(function, *arguments).result(timeout=120)
        except BaseException:
            self.close()  # its context may be broken
            raise

    def close(self):
        if self._pool:
            for process in self._pool._processes.values():
                process.kill()
            self._pool.shutdown()
        self._pool = None


@pytest.fixture(scope="module", params=BOTH_DRIVERS)
def remote(request):
    child = Remote(standin.build() if request.param == "stand-in" else None)
    yield child
    child.close()


@pytest.fixture
def on_standin(tmp_path):
    """`on_standin(function, *arguments, **config)` calls it on a fresh stand-in."""

    def call(function, *arguments, **config):
        child = Remote(standin.install(tmp_path / "standin", **config))
        try:
            return child(function, *arguments)
        finally:
            child.close()

    return call


def compiled_plugin(name, folder):
    library, source = folder / f"{name}.so", Path(__file__).with_name(f"{name}.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", source, "-ldl", "-o", library], check=True)
    return f"plugin:path={library}"


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """The spec of a well-behaved `plugin`."""
    return compiled_plugin("plugin", tmp_path_factory.mktemp("plugin"))


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    """The specs of the plugins in caches.cpp: `sound`, `hasty` and `overlapping`."""
    spec = compiled_plugin("caches", tmp_path_factory.mktemp("caches"))
    prefixes = {"sound": "", "hasty": "hasty_", "overlapping": "overlapping_"}
    return {name: f"{spec},alloc={p}take,free={p}keep" for name, p in prefixes.items()}
