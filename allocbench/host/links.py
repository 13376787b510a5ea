"""Names the kind of link between two GPUs, and describes a GPU's link to the host."""

from importlib.util import find_spec
from typing import NamedTuple

from allocators import cuda
from allocbench.host import nvml, system
from allocbench.host.driver_queries import Gpu
from allocbench.store.run import NO_PEER_ACCESS, SAME_DEVICE

LINK_KINDS = ("nvlink", "pcie", "cross-numa", "peer", NO_PEER_ACCESS, "nvlink-rank1", "peer-rank1")


class HostLink(NamedTuple):
    """What can't be read is None."""

    numa_node: int | None
    pcie_generation: int | None = None
    pcie_width: int | None = None
    most_pcie_generation: int | None = None
    most_pcie_width: int | None = None

    def __str__(self) -> str:
        now, most = (f"{generation}.0 x{width}" for generation, width in (self[1:3], self[3:]))
        pcie = f"PCIe {now}" if all(self[1:3]) else "PCIe link unknown"
        pcie += f" of a possible {most}" if all(self[1:]) and now != most else ""
        return pcie if self.numa_node is None else f"{pcie}, NUMA node {self.numa_node}"


def host_link(device: cuda.Device) -> HostLink:
    """An environment that `--python` names need not have NVML's bindings."""
    pcie = nvml.pcie_link(device.uuid) if find_spec("pynvml") else ()
    return HostLink(system.numa_node(device.pci_address), *pcie)


def link_kind(source: Gpu, target: Gpu) -> str:
    if source.index == target.index:
        return SAME_DEVICE
    if target.index not in source.peer_ranks:
        return NO_PEER_ACCESS
    nvlink = nvml.joined_by_nvlink(source.uuid, target.uuid)
    near = system.numa_node(source.pci_address) == system.numa_node(target.pci_address)
    kind = "peer" if nvlink is None else "nvlink" if nvlink else "pcie" if near else "cross-numa"
    slower = source.peer_ranks[target.index] - min(source.peer_ranks.values())
    return f"{kind}-rank{slower}" if slower and kind in ("peer", "nvlink") else kind
