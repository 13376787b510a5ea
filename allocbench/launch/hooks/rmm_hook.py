"""Keeps a logging adaptor on top of each device's RMM resource, which C++ callers use too.

The program never gets hold of one: a pool built over it would log its own slabs.
"""

from __future__ import annotations

import errno
import functools
import glob
import importlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from . import exits, logs

_GETTERS = ("get_per_device_resource", "get_current_device_resource")
_CHANGERS = (
    *("set_per_device_resource", "set_current_device_resource"),
    *("enable_logging", "disable_logging", "get_log_filenames"),
    "_initialize",  # which `rmm.reinitialize` calls
)


def _rmm_modules() -> list[dict[str, Any]]:
    return [vars(each) for name, each in list(sys.modules.items()) if name.split(".")[0] == "rmm"]


def _device_count() -> int:
    """Asking RMM starts CUDA, which the ranks that the program then forks could not use."""
    nodes = glob.glob("/dev/nvidia[0-9]*")
    return len(nodes) or int(importlib.import_module("rmm._cuda.gpu").getDeviceCount())


@contextmanager
def _without_starting_cuda() -> Iterator[None]:
    """An adaptor asks for the current device, only to put its number into the file's name."""
    asking = [(names, names["getDevice"]) for names in _rmm_modules() if "getDevice" in names]
    try:
        for names, _ in asking:
            names["getDevice"] = lambda: 0
        yield
    finally:
        for names, get_device in asking:
            names["getDevice"] = get_device


class _Cover:
    def __init__(self, mr: Any) -> None:
        self._get, self._put = mr.get_per_device_resource, mr.set_per_device_resource
        self._adaptor = type("Recorded", (mr.LoggingResourceAdaptor,), {})  # for weak references
        self._devices = range(_device_count())
        self._adaptors: dict[int, Any] = {}
        self._serials = itertools.count()

    def start(self) -> None:
        """Also in a fork, which would otherwise write into its parent's logs."""
        self._lock = threading.RLock()
        self._files: WeakKeyDictionary[Any, dict[int, str]] = WeakKeyDictionary()
        """Each adaptor's log, by descriptor. One taken off still gets its blocks' frees."""
        with _without_starting_cuda():
            self._put_on()
        exits.keep_saving("rmm", self.save)

    def save(self) -> None:
        if self._lock.acquire(blocking=False):  # a change of resource saves by itself
            try:
                self._flush()
                if any(self._get(device) is not each for device, each in self._adaptors.items()):
                    logs.note("rmm's resource was replaced unseen, so some calls may be missing")
                    self._put_on()
            finally:
                self._lock.release()

    def uncovered(self, change: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(change)
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self._lock:
                with logs.noting_failure("rmm"):
                    self._flush()
                self._take_off()
                try:
                    return change(*arguments, **keywords)
                finally:
                    with logs.noting_failure("rmm"):
                        self._put_on()

        return call

    def hiding(self, getter: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **keywords: self._beneath(getter(*arguments, **keywords))

    def _put_on(self) -> None:
        self._take_off()
        stem = logs.path(f"rmm.{next(self._serials)}")
        with logs.high_descriptors():
            for device in self._devices:
                self._adaptors[device] = self._adaptor(self._get(device), f"{stem}.{device}.csv")
                self._put(device, self._adaptors[device])
        files = {fd: logs.file_behind(fd) or "" for fd in map(int, os.listdir("/proc/self/fd"))}
        for device, adaptor in self._adaptors.items():
            own = f"{stem}.{device}."
            self._files[adaptor] = {fd: path for fd, path in files.items() if path.startswith(own)}

    def _take_off(self) -> None:
        """An adaptor that was kept would keep its pool's memory."""
        for device in list(self._adaptors):
            self._put(device, self._beneath(self._get(device)))
            del self._adaptors[device]

    def _beneath(self, resource: Any) -> Any:
        ours = any(resource is adaptor for adaptor in list(self._adaptors.values()))
        return resource.get_upstream() if ours else resource

    def _flush(self) -> None:
        for adaptor, files in list(self._files.items()):
            if any(logs.reopen_if_closed(*file) for file in files.items()):
                logs.note("the program closed rmm's log, so some calls may be missing")
            adaptor.flush()
        if not os.statvfs(logs.FOLDER).f_bavail:  # RMM drops the rows that it can't write
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def record(rmm: Any) -> None:
    cover, noting = _Cover(rmm.mr), logs.noting_failure
    cover.start()
    os.register_at_fork(before=noting("rmm")(cover.save), after_in_child=noting("rmm")(cover.start))
    wrappers = {
        **dict.fromkeys(_GETTERS, cover.hiding),
        **dict.fromkeys(_CHANGERS, cover.uncovered),
    }
    for names in _rmm_modules():
        for name in wrappers.keys() & names.keys():
            names[name] = wrappers[name](names[name])
