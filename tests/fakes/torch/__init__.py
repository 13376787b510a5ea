"""As much of PyTorch 2.11 as the recorder meets: lazy start-up, and the allocator's history."""

import itertools
import os
import pickle
from types import SimpleNamespace

_queued, _history = [], []
_state = SimpleNamespace(started=False, recording=False)
_addresses = itertools.count(1 << 20, 1 << 20)


def _lazy_call(callable):
    callable() if _state.started else _queued.append(callable)


def _record_memory_history(enabled="all", *, context="all", stacks="all", max_entries=1):
    assert _state.started, "this would start CUDA before the program does"
    if "cudaMallocAsync" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""):
        raise RuntimeError("cudaMallocAsync does not yet support recordHistory.")
    _state.recording, _state.context = enabled == "all", context


def _dump_snapshot(filename):
    with open(filename, "wb") as file:
        pickle.dump({"segments": [], "device_traces": [_history]}, file)


class Tensor:
    def __init__(self, nbytes):
        _state.started = True
        while _queued:
            _queued.pop()()
        self._block = {"addr": next(_addresses), "size": nbytes, "stream": 0}
        self._note("alloc")

    def _note(self, *actions):
        if _state.recording:
            _history.extend({"action": action, **self._block} for action in actions)

    def free(self):
        self._note("free_requested", "free_completed")


memory = SimpleNamespace(
    _record_memory_history=_record_memory_history, _dump_snapshot=_dump_snapshot
)
cuda = SimpleNamespace(_lazy_call=_lazy_call, memory=memory)
