"""Runs inside the recorded program, as its `sitecustomize`, and writes what its libraries allocate.

That interpreter may be another one, from Python 3.8 on and without allocbench, so this file uses
the standard library only. It writes into the folder that it has been copied to, under the names
that `allocbench.traces.recordings` reads. No failure here may reach the program.
`recorder_exits` is copied beside it.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from allocbench.launch import recorder_exits
else:
    import recorder_exits

FOLDER = recorder_exits.FOLDER
TORCH_ENTRIES = 2_000_000
CALL = struct.Struct("<?QqHQQ?")
"""As `allocbench.traces.pairing.PACED_CALL`."""
_PER_THREAD_STREAM = 2


def _path(suffix: str) -> str:
    return os.path.join(FOLDER, f"{os.getpid()}.{suffix}")


@contextmanager
def _noting_failure(library: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(OSError), open(_path("problems"), "a", encoding="utf-8") as file:
            print(f"{library} was not recorded:", *str(error).split(), file=file)


def record_torch(torch: Any) -> None:
    """PyTorch keeps the history itself, from when the program first uses CUDA."""
    memory = torch.cuda.memory

    def dump() -> None:
        memory._dump_snapshot(_path("part"))
        os.replace(_path("part"), _path("torch"))

    def begin() -> None:
        with _noting_failure("torch"):
            memory._record_memory_history(
                "all", context=None, stacks="python", max_entries=TORCH_ENTRIES
            )
            recorder_exits.save_at_exit(_noting_failure("torch")(dump))

    torch.cuda._lazy_call(begin)


class _Block:
    """Keeps a CuPy block alive. Its free is written before the address can be used again."""

    def __init__(self, pointer: Any, call: tuple[int, ...], log: int, idle: bool) -> None:
        self.pointer, self._call, self._log, self._pid = pointer, call, log, os.getpid()
        self._write(False, idle)

    def _write(self, frees: bool, idle: bool = False) -> None:
        if os.getpid() == self._pid:
            os.write(self._log, CALL.pack(frees, *self._call, threading.get_ident(), idle))

    def __del__(self) -> None:
        try:  # noqa: SIM105, as even `suppress` may be gone while the interpreter ends
            self._write(True)
        except Exception:
            pass


def record_cupy(cupy: Any) -> None:
    """Wraps the allocator. A MemoryHook would see one thread only, and only CuPy's own pool."""
    cuda, set_allocator = cupy.cuda, cupy.cuda.set_allocator
    logs: dict[int, int] = {}

    def forward(memory: Any, name: str) -> Any:
        """What the block's own kind of memory has, such as managed memory's `prefetch`."""
        return getattr(memory._owner.pointer.mem, name)

    recorded = type("RecordedMemory", (cuda.UnownedMemory,), {"__getattr__": forward})

    def is_idle() -> bool:
        with suppress(Exception):
            stream = cuda.get_current_stream()
            return not stream.is_capturing() and stream.done  # asking would end a capture
        return False

    def allocate(upstream: Callable[[int], Any], nbytes: int) -> Any:
        idle = is_idle()
        pointer = upstream(nbytes)
        if not nbytes:
            return pointer
        with _noting_failure("cupy"):
            if (pid := os.getpid()) not in logs:
                logs[pid] = os.open(_path("cupy"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            stream, device = cuda.get_current_stream().ptr, pointer.device_id
            stream = threading.get_ident() if stream == _PER_THREAD_STREAM else stream
            owner = _Block(pointer, (pointer.ptr, nbytes, device, stream), logs[pid], idle)
            size = pointer.mem.size - (pointer.ptr - pointer.mem.ptr)
            return cuda.MemoryPointer(recorded(pointer.ptr, size, owner, device), 0)
        return pointer

    def set_recorded(allocator: Any = None) -> None:
        set_allocator(allocator)
        is_ours = getattr(allocator, "func", None) is allocate
        is_rmm = getattr(allocator, "__name__", "") == "rmm_cupy_allocator"  # in RMM's log
        if not (is_ours or is_rmm):
            set_allocator(functools.partial(allocate, cuda.get_allocator()))

    set_recorded(cuda.get_allocator())
    cuda.set_allocator = cuda.memory.set_allocator = set_recorded


def record_rmm(rmm: Any) -> None:
    """Keeps a logging adaptor on top of each device's resource, which C++ callers use too.

    The program never gets hold of one: a pool built over it would log its own slabs.
    """
    get, put = rmm.mr.get_per_device_resource, rmm.mr.set_per_device_resource
    devices = range(importlib.import_module("rmm._cuda.gpu").getDeviceCount())
    adaptors: dict[int, Any] = {}
    serials = itertools.count()

    def flush() -> None:
        for adaptor in list(adaptors.values()):
            adaptor.flush()

    def cover() -> None:
        for device in devices:
            name = _path(f"rmm.{device}.{next(serials)}.csv")
            adaptors[device] = rmm.mr.LoggingResourceAdaptor(get(device), name)
            put(device, adaptors[device])

    def uncovered(change: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(change)
        def call(*arguments: Any, **keywords: Any) -> Any:
            flush()
            for device in list(adaptors):  # one that was kept would keep its pool's memory
                put(device, beneath(get(device)))
                del adaptors[device]
            try:
                return change(*arguments, **keywords)
            finally:
                with _noting_failure("rmm"):
                    cover()

        return call

    def beneath(resource: Any) -> Any:
        ours = any(resource is adaptor for adaptor in list(adaptors.values()))
        return resource.get_upstream() if ours else resource

    def hiding(getter: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **keywords: beneath(getter(*arguments, **keywords))

    cover()
    recorder_exits.save_at_exit(_noting_failure("rmm")(flush))
    wrappers = {
        "get_per_device_resource": hiding,
        "get_current_device_resource": hiding,
        "set_per_device_resource": uncovered,
        "set_current_device_resource": uncovered,
        "enable_logging": uncovered,
        "disable_logging": uncovered,
        "get_log_filenames": uncovered,
        "_initialize": uncovered,  # which `rmm.reinitialize` calls
    }
    for module in map(
        sys.modules.get, ("rmm", "rmm.rmm", "rmm.mr", "rmm.pylibrmm.memory_resource")
    ):
        for name, wrap in wrappers.items():
            if hasattr(module, name):
                setattr(module, name, wrap(getattr(module, name)))


class _AfterImport:
    """A finder that starts a library's recording once the program has imported it."""

    recorders = {"torch": record_torch, "cupy": record_cupy, "rmm": record_rmm}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.recorders:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        execute = spec.loader.exec_module

        def execute_and_record(module: Any) -> None:
            execute(module)
            if module.__name__ == name:
                spec.loader.exec_module = execute
                with _noting_failure(name):
                    self.recorders[name](module)

        spec.loader.exec_module = execute_and_record
        return spec


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterImport())
    recorder_exits.install()
    _run_the_hidden_sitecustomize()
