"""CUDA calls in a child process."""

import ctypes
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from allocators import cuda
from allocbench.measure import kernels
from allocbench.measure.worker import WorkerConfig


def standin_site(*devices):
    """For a bench that is opened inside a child with the stand-in."""
    cubins = {("core", kernels.architecture(cuda.Device(0))): b"the stand-in has the kernels"}
    return WorkerConfig(dict.fromkeys(devices, frozenset()), cubins)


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
