"""What `doctor` found, as a document."""

from typing import Any

from allocators.sizes import GiB, format_size
from allocbench.text import units
from allocbench.text.document import Document, Heading, Table


def _link(device: dict[str, Any]) -> list[str]:
    times = (device.get(f"{direction}_seconds_per_gib") for direction in ("h2d", "d2h"))
    rates = (f"{units.digits(GiB / each / 1e9)} GB/s" if each else "" for each in times)
    return [str(device["index"]), *rates, device["problem"] or device["remark"]]


def document(found: dict[str, Any]) -> Document:
    host = found["host"]
    parts: Document = [Heading("Host"), f"{host['cpu']}, Linux {host['kernel']}"]
    if host["gpu"]:
        parts.append(
            f"Driver {host['driver']} (CUDA {host['cuda']}) from {host['driver_library']}; "
            f"kernel driver {host['kernel_driver'] or 'unknown'}"
        )
    else:
        parts.append("No NVIDIA driver is installed.")
    for gpu in host["gpus"]:
        node = "" if gpu["numa_node"] is None else f", NUMA node {gpu['numa_node']}"
        parts.append(f"GPU {gpu['index']}: {gpu['name']}, {format_size(gpu['total_bytes'])}{node}")
    parts.append(", ".join(f"{name} {version}" for name, version in host["libraries"].items()))
    if links := found["links"]["devices"]:
        table = Table(["GPU", "from the host", "to the host", "link"], [*map(_link, links)])
        parts += [Heading("Links to the host"), table, *found["links"]["apart"]]
    for kind in ("allocator", "suite"):
        lines = [
            [name, "yes" if each["available"] else "no", each["reason"] or ""]
            for name, each in found[f"{kind}s"].items()
        ]
        parts += [Heading(f"{kind.capitalize()}s"), Table([kind, "can run", "why not"], lines)]
    if found["probes"]:
        lines = [[name, each["result"], each["detail"]] for name, each in found["probes"].items()]
        parts += [Heading("The driver's behaviour"), Table(["probe", "holds", "detail"], lines)]
        parts += found["diagnosis"]
    return [*parts, Heading("Sources of noise"), *(found["noise"] or ["None found."])]
