"""Backends by name."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Self

from allocators.base import Allocator, Memory, Traits
from allocators.cuda import Device
from allocators.errors import SpecError, Unsupported
from allocators.settings import name_of, parse_settings, unknown

ENTRY_POINT_GROUP = "allocators.backends"

BUILT_IN = {
    "cuda-malloc": "cuda_malloc:CudaMalloc",
    "async-pool": "async_pool:AsyncPool",
    "rmm-pool": "rmm_resources:RmmPool",
    "host-caching": "host_caching:HostCaching",
    "zero-copy": "zero_copy:ZeroCopy",
    "pageable": "pageable:Pageable",
    "pinned": "pinned:Pinned",
    "registered": "registered:Registered",
    "slab": "slab:Slab",
    "vmm": "vmm:Vmm",
    "best-fit": "best_fit:BestFit",
    "rmm-arena": "rmm_resources:RmmArena",
    "rmm-binning": "rmm_resources:RmmBinning",
    "rmm-async": "rmm_resources:RmmAsync",
    "cupy-pool": "cupy_pool:CupyPool",
    "cupy-pinned": "cupy_pinned:CupyPinned",
    "torch": "torch_caching:TorchCaching",
    "torch-pinned": "torch_pinned:TorchPinned",
    "host-pool": "host_pool:HostPool",
    "managed": "managed:Managed",
    "plugin": "plugin:Plugin",
}


@cache
def _backends() -> dict[str, EntryPoint]:
    found = {
        name: EntryPoint(name, f"allocators.backends.{place}", ENTRY_POINT_GROUP)
        for name, place in BUILT_IN.items()
    }
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        found.setdefault(entry.name, entry)
    return found


def names() -> list[str]:
    """The built-in backends, then those that installed packages add."""
    return list(_backends())


def _check_arguments(name: str, backend: type[Allocator], settings: Mapping[str, Any]) -> None:
    signature = inspect.signature(backend)
    for key, parameter in signature.parameters.items():
        if key in backend.parsers.keys() - settings and parameter.default is parameter.empty:
            raise SpecError(f"{name} needs its {key}, as in {name}:{key}=...")
    try:
        signature.bind(None, **settings)
    except TypeError as error:
        raise SpecError(f"{name} can't take these settings: {error}") from None


@dataclass(frozen=True)
class Spec:
    """A backend with its settings, such as `async-pool:release=2GiB`."""

    text: str
    backend: type[Allocator]
    settings: Mapping[str, Any]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises SpecError for a bad spec, and Unsupported if a package's backend won't load."""
        name = name_of(text)
        if name not in _backends():
            raise unknown("allocator", name, _backends())
        try:
            backend = _backends()[name].load()
        except Exception as error:
            raise Unsupported(f"{name} can't be loaded: {error}") from error
        if not (inspect.isclass(backend) and issubclass(backend, Allocator)):
            raise Unsupported(f"{name} can't be loaded: it is not a subclass of Allocator")
        settings = parse_settings(text, backend.parsers)
        _check_arguments(name, backend, settings)
        backend.traits_for(**settings)
        return cls(text.strip(), backend, settings)

    @property
    def name(self) -> str:
        return name_of(self.text)

    @property
    def traits(self) -> Traits:
        return self.backend.traits_for(**self.settings)

    def create(self, device: Device | int | None, workload_bytes: int = 0) -> Allocator:
        """`workload_bytes` sizes a backend that can't grow, unless the spec has done so."""
        sized_by = self.traits.sized_by
        settings = {sized_by: workload_bytes} if sized_by and workload_bytes else {}
        if isinstance(device, int):
            try:
                device = Device(device)
            except Unsupported:
                if self.traits.memory is not Memory.PAGEABLE:
                    raise
                device = None
        if device is None:
            if self.traits.memory is not Memory.PAGEABLE:
                raise Unsupported("needs a GPU")
            return self.backend(None, **self.settings)
        with device.current():
            return self.backend(device, **{**settings, **self.settings})

    def probe(self, device: Device | int | None) -> str | None:
        """Why the backend can't run here, found by a real allocation; None if it can."""
        try:
            with self.create(device) as allocator:
                allocator.free(allocator.allocate(256), 256)
        except Unsupported as error:
            return str(error)
        return None


def create(spec: str, device: int = 0) -> Allocator:
    """Starts an allocator on a device. Pageable memory needs no GPU."""
    return Spec.parse(spec).create(device)
