"""What `doctor` found, as a document."""

from typing import Any

from allocators.sizes import format_size
from allocbench.text.document import Document, Heading, Table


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
