"""Names the kind of link between two GPUs."""

from allocbench.host import nvml, system
from allocbench.host.driver_queries import Gpu
from allocbench.store.run import NO_PEER_ACCESS, SAME_DEVICE

LINK_KINDS = ("nvlink", "pcie", "cross-numa", "peer", NO_PEER_ACCESS, "nvlink-rank1", "peer-rank1")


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
