"""What the driver does, as opposed to how fast: real calls in throw-away processes.

A probe's name is a statement, and "yes" is always the better answer.
"""

import ctypes
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import permutations
from typing import NamedTuple

from allocators import CudaError, TooManyPeers, Unsupported, cuda
from allocators.sizes import KiB
from allocbench.host.driver_queries import DRIVER_ERRORS
from allocbench.host.forks import Forks
from allocbench.measure.bench import Bench
from allocbench.measure.lane import Lane
from allocbench.measure.sequence import OpSequence
from allocbench.measure.suite import Setup
from allocbench.measure.verify import WORD, WrongData, new_seed
from allocbench.measure.worker import WorkerConfig, one_line, open_bench
from allocbench.workloads.routes import PeerCopy, Route, enable_peer_access

BEHAVIOUR = "behaviour"
KERNELS = ("core", "heap")
"""What the `WorkerConfig` must hold."""

_BYTES = 64 * KiB
_CLOSED_POOL = "async-pool:peers=false"
_SPINS_NS = (20_000_000, 200_000_000)
_NOT_READY = 600


class Answer(NamedTuple):
    result: str
    """One of yes, no and n/a."""
    detail: str = ""
    cause: str = ""
    """For a "no": `BEHAVIOUR`, or the driver's function that failed, or nothing."""


class No(Exception):
    """The calls worked, and showed the worse behaviour."""


class NotApplicable(Exception):
    pass


class Rig:
    """Writes and checks the pattern with kernels alone, so that a broken kind of copy spoils only
    the probes that make it. Nothing is freed, since the process is thrown away."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.lane = bench, bench.lane
        self.cell = ctypes.c_uint64.from_address(self.block("zero-copy"))
        self.cell_address = ctypes.addressof(self.cell)
        """The address of a word that kernels and the host can both read and write."""

    def block(self, spec: str, lane: Lane | None = None) -> int:
        lane = lane or self.lane
        pointer = self.bench.helper(spec, lane).allocate(_BYTES, lane.stream.handle)
        lane.stream.wait()
        return pointer

    def other_lane(self) -> Lane:
        """Returns another lane: a peer of the first, if it has one."""
        if not (others := self.bench.lanes[1:]):
            raise NotApplicable("needs two GPUs")
        return max(others, key=lambda lane: lane.device.can_access(self.lane.device))

    def peer_pairs(self) -> list[tuple[Lane, Lane]]:
        self.other_lane()
        pairs = permutations(self.bench.lanes, 2)
        if not (found := [(a, b) for a, b in pairs if a.device.can_access(b.device)]):
            raise NotApplicable("no GPU can access another")
        return found

    def launch(self, kernel: str, lane: Lane, *arguments: int) -> None:
        stream = lane.stream
        OpSequence(lane).launch(kernel, stream, _BYTES // WORD, *arguments).wait(stream).run()

    def fill(self, pointer: int, lane: Lane) -> int:
        self.launch("fill", lane, pointer, _BYTES, seed := new_seed())
        return seed

    def check(self, pointer: int, lane: Lane, seed: int) -> None:
        self.cell.value = 0
        self.launch("transform", lane, lane.scratch, self.cell_address, 1, 0, 0)
        self.launch("check", lane, pointer, _BYTES, seed, lane.scratch)
        self.cell.value = 1  # so that kernels which do nothing can't pass
        self.launch("transform", lane, self.cell_address, lane.scratch, 1, 0, 0)
        if self.cell.value:
            raise WrongData("the calls succeeded and the bytes are wrong")

    def send(self, copy: PeerCopy, target: int, source: int) -> None:
        seed = self.fill(source, copy.sender)
        copy.send(target, source, _BYTES)
        self.check(target, copy.receiver, seed)

    def is_sound(self) -> bool:
        with suppress(*DRIVER_ERRORS):
            self.bench.drain()
            return True
        return False


def _with_pools(function: Callable[..., int], *arguments: object) -> int:
    try:
        return function(*arguments)
    except TooManyPeers:
        raise
    except Unsupported:
        raise NotApplicable("there are no memory pools") from None


def _gives_memory(spec: str, rig: Rig) -> None:
    pointer = rig.block(spec)
    rig.check(pointer, rig.lane, rig.fill(pointer, rig.lane))


def _registers_host_memory(rig: Rig) -> None:
    # Kernels may have to use another address for it, so the bytes go in and out by copies.
    registered, copy = rig.block("registered"), PeerCopy(Route.DIRECT, rig.lane, rig.lane)
    source, target = rig.block("cuda-malloc"), rig.block("cuda-malloc")
    seed = rig.fill(source, rig.lane)
    copy.send(registered, source, _BYTES)
    copy.send(target, registered, _BYTES)
    rig.check(target, rig.lane, seed)


def _frees_without_waiting(spec: str, rig: Rig) -> None:
    """Frees beside a kernel. The longer kernel tells a free that waits from a delayed thread."""
    busy = rig.lane.streams(2)[1]
    for nanoseconds in _SPINS_NS:
        pointer = _with_pools(rig.block, spec) if spec == _CLOSED_POOL else rig.block(spec)
        OpSequence(rig.lane).launch("spin", busy, 1, nanoseconds).run()
        rig.bench.helper(spec).free(pointer, _BYTES, rig.lane.stream.handle)
        try:
            rig.lane.device.call("cuStreamQuery", busy.handle)
        except CudaError as error:
            if error.code != _NOT_READY:
                raise
            return busy.wait()
    raise No("the free returned only once a kernel on another stream had ended")


def _copies_into_heap(rig: Rig) -> None:
    rig.bench.load_kernels("heap")
    rig.cell.value = _BYTES
    rig.launch("malloc_each", rig.lane, rig.cell_address, 1)
    if not (target := rig.cell.value):
        raise NotApplicable("malloc in a kernel gave no memory")
    seed = rig.fill(source := rig.block("cuda-malloc"), rig.lane)
    # With no direction given, a driver could take an address that it doesn't know for the host's.
    rig.lane.device.call("cuMemcpyDtoDAsync", target, source, _BYTES, rig.lane.stream.handle)
    rig.check(target, rig.lane, seed)


def _copies_pool_memory(kind: str, peers: bool, rig: Rig) -> None:
    """Copies between the first device's pool and other memory, both ways unless `kind` is one."""
    near = rig.lane
    if peers:
        if not rig.other_lane().device.can_access(near.device):
            raise NotApplicable("no GPU can access the first")
        enable_peer_access(rig.bench.lanes)
    opened = peers or (kind in _NEED_AN_OPEN_POOL and len(rig.bench.lanes) > 1)
    pooled = _with_pools(rig.block, "async-pool" if opened else _CLOSED_POOL)
    crosses = kind == "across-devices" or (kind in _ROUTES and len(rig.bench.lanes) > 1)
    far = rig.other_lane() if crosses else near
    plain = rig.block("zero-copy" if kind in ("h2d", "d2h") else "cuda-malloc", far)
    ways = {"h2d": (far, near, pooled, plain), "d2h": (near, far, plain, pooled)}
    for sender, receiver, target, source in [ways[kind]] if kind in ways else ways.values():
        if kind == "other-context":
            seed = rig.fill(source, near)
            rig.other_lane().device.call(
                "cuMemcpyAsync", target, source, _BYTES, near.stream.handle
            )
            rig.check(target, near, seed)
        else:
            route = _ROUTES.get(kind, Route.DIRECT)
            rig.send(PeerCopy.open(rig.bench, route, sender, receiver, _BYTES), target, source)


def _default_pool(lane: Lane) -> object:
    return _with_pools(cuda.call, "cuDeviceGetDefaultMemPool", lane.device.handle)


def _default_pool_starts_open(rig: Rig) -> None:
    closed, location = [], cuda.bindings().CUmemLocation()
    for peer, owner in rig.peer_pairs():
        peer.device.locate(location)
        if not int(cuda.call("cuMemPoolGetAccess", _default_pool(owner), location)):
            closed.append(f"{peer.device.index}>{owner.device.index}")
    if closed:
        raise No(f"closed for {' '.join(closed)}")


def _default_pool_can_be_opened(rig: Rig) -> None:
    for peer, owner in rig.peer_pairs():
        cuda.call("cuMemPoolSetAccess", _default_pool(owner), [peer.device.read_write_access()], 1)
        pointer = int(owner.device.call("cuMemAllocAsync", _BYTES, owner.stream.handle))
        rig.check(pointer, peer, rig.fill(pointer, owner))


def _copies_between_devices(rig: Rig) -> None:
    rig.other_lane()
    enable_peer_access(rig.bench.lanes)
    for sender, receiver in permutations(rig.bench.lanes, 2):
        ends = rig.block("cuda-malloc", receiver), rig.block("cuda-malloc", sender)
        rig.send(PeerCopy(Route.PEER_API, sender, receiver), *ends)


_ROUTES = {route.value: route for route in (Route.PEER_API, Route.STAGED)}
# Every driver refuses these on a closed pool, whether or not contexts have peer access.
_NEED_AN_OPEN_POOL = ("across-devices", "other-context")
_COPIES = ("same-device", "across-devices", "h2d", "d2h", "other-context", *_ROUTES)

# Peer access stays on once a probe has enabled it, so those that need it off come first.
PROBES: dict[str, Callable[[Rig], None]] = {
    "pools": partial(_gives_memory, _CLOSED_POOL),
    "vmm": partial(_gives_memory, "vmm:chunk=2MiB,peers=false"),
    "host-registration": _registers_host_memory,
    "free-without-waiting.cuda-malloc": partial(_frees_without_waiting, "cuda-malloc"),
    "free-without-waiting.pool": partial(_frees_without_waiting, _CLOSED_POOL),
    "default-pool.starts-open-to-peers": _default_pool_starts_open,
    **{
        f"pool-copy.peers-{state}.{kind}": partial(_copies_pool_memory, kind, state == "on")
        for state in ("off", "on")
        for kind in _COPIES
    },
    "default-pool.can-be-opened-to-peers": _default_pool_can_be_opened,
    "peer-copy": _copies_between_devices,
    "copy-into-kernel-heap": _copies_into_heap,
}


def to_stored(answers: dict[str, Answer]) -> dict[str, dict[str, str]]:
    return {name: {"result": each.result, "detail": each.detail} for name, each in answers.items()}


def _ask(
    names: list[str], setup: Setup, config: WorkerConfig, seconds: float
) -> Iterator[Answer | None]:
    """Yields None once CUDA has started, then answers until a probe breaks a context."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # ends the process even inside the driver
    signal.setitimer(signal.ITIMER_REAL, seconds * len(setup.devices))
    rig = Rig(open_bench(setup, config)[0])
    yield None
    for name in names:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            PROBES[name](rig)
            answer = Answer("yes")
        except (NotApplicable, TooManyPeers) as error:
            answer = Answer("n/a", str(error))
        except (No, WrongData, *DRIVER_ERRORS) as error:
            cause = BEHAVIOUR if isinstance(error, No) else getattr(error, "call", "")
            answer = Answer("no", one_line(error), cause)
        sound = rig.is_sound()
        yield answer
        if not sound:
            return


def run_probes(
    forks: Forks, devices: tuple[int, ...], config: WorkerConfig, seconds: float
) -> dict[str, Answer]:
    """Answers every probe, if there is a device. `seconds` is the deadline of each one."""
    setup = Setup("cuda-malloc", devices=tuple(dict.fromkeys(devices)))
    answers: dict[str, Answer] = {}
    while devices and (names := [name for name in PROBES if name not in answers]):
        task = partial(_ask, names, setup, config, seconds)
        outcome = forks.run(task, seconds * (len(names) + len(devices)))
        hung = outcome.signal is signal.SIGALRM
        failure = f"no answer in {seconds:g} s" if hung else outcome.failure or ""
        if not outcome.results:
            return answers | {name: Answer("n/a", f"not started: {failure}") for name in names}
        answers |= zip(names, outcome.results[1:], strict=False)
        if failure and (unanswered := names[len(outcome.results) - 1 :]):
            answers[unanswered[0]] = Answer("no", failure)
    return answers
