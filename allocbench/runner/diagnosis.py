"""Says what the answers of the behaviour probes mean for a service."""

from collections.abc import Iterable, Mapping

from allocbench.host.probes import BEHAVIOUR, Answer

Probes = Mapping[str, Answer]

_COPIES = {
    "same-device": "cudaMemcpyAsync on one device",
    "across-devices": "cudaMemcpyAsync across devices",
    "h2d": "H2D",
    "d2h": "D2H",
    "other-context": "cudaMemcpyAsync on a stream whose context is not current",
    "peer-api": "cudaMemcpyPeerAsync",
    "staged": "staging buffers that kernels fill and empty",
}

_IF_NO = {
    "pools": "Memory pools don't work here ({}), so use rmm-pool, host-caching or slab in place of "
    "cudaMallocAsync.",
    "vmm": "Virtual memory management doesn't work here ({}), so neither do vmm and PyTorch's "
    "expandable segments.",
    "host-registration": "Host memory can't be registered here ({}), so pin it with cudaHostAlloc.",
    "peer-copy": "Copies of cudaMalloc memory between GPUs fail ({}), so send it through the host.",
    "default-pool.can-be-opened-to-peers": "The default pool can't be opened to peers ({}), so "
    "keep what other GPUs read in cudaMalloc memory.",
    "free-without-waiting.pool": "cudaFreeAsync doesn't return while a kernel runs ({}).",
}

# What every driver is expected to do. Each is said only if the "no" has that cause.
_USUAL = {
    ("free-without-waiting.cuda-malloc", BEHAVIOUR): "cudaFree waits for running "
    "kernels, so unloading a model from cudaMalloc memory is slow on a busy GPU.",
    ("default-pool.starts-open-to-peers", BEHAVIOUR): "Pool memory is closed to peers until "
    "cudaMemPoolSetAccess opens it; cudaDeviceEnablePeerAccess does not.",
    ("copy-into-kernel-heap", "cuMemcpyDtoDAsync"): "Memory from malloc in a kernel can't be a "
    "copy's target, so a kernel must fill it.",
}


def diagnose(probes: Probes) -> list[str]:
    """Writes `doctor`'s sentences: faults first, then the usual behaviour that is worth knowing."""
    failed = {name: probe.detail for name, probe in probes.items() if probe.result == "no"}
    sentences = _pool_copies(probes)
    sentences += [text.format(failed[name]) for name, text in _IF_NO.items() if name in failed]
    for (name, cause), text in _USUAL.items():
        if name in failed:
            usual = probes[name].cause == cause
            sentences.append(text if usual else f"The probe {name} failed: {failed[name]}.")
    return sentences


def _pool_copies(probes: Probes) -> list[str]:
    def answered(state: str, result: str) -> dict[str, Answer]:
        found = {kind: probes.get(f"pool-copy.peers-{state}.{kind}") for kind in _COPIES}
        return {kind: each for kind, each in found.items() if each and each.result == result}

    # The fault's mark is a copy that is refused, and only once peer access is on.
    fault = [
        kind
        for kind, answer in answered("on", "no").items()
        if kind in answered("off", "yes") and answer.cause == "cuMemcpyAsync"
    ]
    sentences = []
    if fault:
        sentences.append(
            "This driver has the CUDA 11.2 pool-copy fault: with peer access on, these copies "
            f"between pool memory and other memory fail: {_listed(fault)}."
        )
    if fault == ["other-context"]:
        sentences.append("Making the stream's context current before each copy avoids it.")
    for state in ("on", "off"):
        failed = {kind: answer.detail for kind, answer in answered(state, "no").items()}
        others = [kind for kind in failed if state == "off" or kind not in fault]
        for detail in dict.fromkeys(failed[kind] for kind in others):
            kinds = _listed(kind for kind in others if failed[kind] == detail)
            sentences.append(
                f"With peer access {state}, these copies of pool memory fail ({detail}): {kinds}."
            )
        if failed:
            working = _listed(answered(state, "yes")) or "none"
            sentences.append(f"The routes that work with peer access {state}: {working}.")
    return sentences


def _listed(kinds: Iterable[str]) -> str:
    return ", ".join(_COPIES[kind] for kind in kinds)
