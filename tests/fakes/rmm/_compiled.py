import itertools
import threading
from collections import defaultdict
from datetime import datetime

_addresses = itertools.count(1 << 20, 1 << 20)
device = 0


class CudaMemoryResource:
    def allocate(self, nbytes):
        return next(_addresses)

    def deallocate(self, pointer, nbytes):
        pass


class PoolMemoryResource(CudaMemoryResource):
    def __init__(self, upstream_mr):
        upstream_mr.allocate(1 << 30)


class LoggingResourceAdaptor:
    """Its file is buffered, and named after the current device."""

    def __init__(self, upstream_mr, log_file_name):
        self._upstream = upstream_mr
        self._file = open(log_file_name.replace(".csv", f".dev{device}.csv"), "w")  # noqa: SIM115
        self._file.write("Thread,Time,Action,Pointer,Size,Stream\n")

    def _log(self, action, pointer, nbytes):
        when, thread = f"{datetime.now():%H:%M:%S.%f}", threading.get_native_id()
        self._file.write(f"{thread},{when},{action},{pointer:#x},{nbytes},0\n")

    def allocate(self, nbytes):
        self._log("allocate", pointer := self._upstream.allocate(nbytes), nbytes)
        return pointer

    def deallocate(self, pointer, nbytes):
        self._log("free", pointer, nbytes)

    def get_upstream(self):
        return self._upstream

    def flush(self):
        self._file.flush()

    def __del__(self):
        self._file.close()


_resources = defaultdict(CudaMemoryResource)
get_per_device_resource = _resources.__getitem__
set_per_device_resource = _resources.__setitem__


def get_current_device_resource():
    return _resources[device]


def set_current_device_resource(mr):
    _resources[device] = mr


def enable_logging(log_file_name):
    _resources[device] = LoggingResourceAdaptor(_resources[device], log_file_name)


def get_log_filenames():
    return {
        index: each._file.name if isinstance(each, LoggingResourceAdaptor) else None
        for index, each in _resources.items()
    }


def _initialize(pool_allocator):
    _resources.clear()
    plain = CudaMemoryResource()
    _resources[0] = PoolMemoryResource(plain) if pool_allocator else plain


class DeviceBuffer:
    def __init__(self, size):
        self._mr, self._size = _resources[device], size
        self._pointer = self._mr.allocate(size)

    def free(self):
        self._mr.deallocate(self._pointer, self._size)
        del self._mr
