"""The native loop: plays an array of operations without the GIL, and times it."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from pathlib import Path

import numpy as np

from allocators.native cimport Entry

cdef extern from "kernels/pattern.h" nogil:
    ctypedef unsigned long long u64
    cdef struct Span:
        u64* words
        u64 nbytes
        u64 first
    void fill_span(Span span, u64 start, u64 step)
    u64 check_span(Span span, u64 start, u64 step)

cdef extern from "reference.h" nogil:
    const int REFERENCE_TASK_VERSION
    void run_reference_task()

REFERENCE_VERSION = REFERENCE_TASK_VERSION

cdef extern from * nogil:
    """
    #define LOAD(cell) __atomic_load_n(cell, __ATOMIC_ACQUIRE)
    #ifdef __x86_64__
    #define CYCLES() ((int64_t)__builtin_ia32_rdtsc())
    #else
    #define CYCLES() ((int64_t)0)
    #endif
    """
    u64 LOAD(u64* cell)
    int64_t CYCLES()

cpdef enum Kind:
    ALLOCATE  # through the Entry at `target`, into `*cell`
    FREE  # through the Entry at `target`; `*cell` becomes null
    CALL  # the function at `target`, with the `size` operands at `cell`
    LAUNCH  # the same for cuLaunchKernel; the operands are function, grid, block and arguments

cdef enum:
    MOST_OPERANDS = 16

cdef struct Op:
    u64 kind
    void* target
    void* cell
    u64 size
    void* stream

cdef struct Operand:
    u64* cell
    u64 offset

OP = np.dtype([(name, np.uint64) for name in ("kind", "target", "cell", "size", "stream")])

# Integer and pointer arguments travel in registers on x86-64 and Arm, so one signature serves
# every call that has at most six of them.
ctypedef int (*Call)(u64, u64, u64, u64, u64, u64) noexcept nogil
ctypedef int (*Launch)(u64, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       void*, void**, void**) noexcept nogil


class Failed(Exception):
    """The arguments are the index of the operation and the code that it returned."""


cpdef inline int64_t now_ns() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * 1_000_000_000 + time.tv_nsec


def _counter_is_steady():
    """Linux stops offering the time-stamp counter if its rate varies, or the cores disagree."""
    offered = Path("/sys/devices/system/clocksource/clocksource0/available_clocksource")
    try:
        return CYCLES() != 0 and "tsc" in offered.read_text().split()
    except OSError:
        return False


# A stamp from the counter costs a third of one from the clock, which is added to every call's time.
cdef bint counts_cycles = _counter_is_steady()


cdef int call(const Op* op) noexcept nogil:
    cdef u64[MOST_OPERANDS] values
    cdef void* addresses[MOST_OPERANDS]
    cdef const Operand* operands = <const Operand*>op.cell
    cdef size_t i
    for i in range(op.size):
        values[i] = operands[i].offset + (operands[i].cell[0] if operands[i].cell else 0)
        addresses[i] = &values[i]
    for i in range(op.size, 6):
        values[i] = 0
    if op.kind == CALL:
        return (<Call>op.target)(values[0], values[1], values[2], values[3], values[4], values[5])
    return (<Launch>op.target)(
        values[0], values[1], 1, 1, values[2], 1, 1, 0, op.stream, &addresses[3], NULL)


cdef inline int step(const Op* op) noexcept nogil:
    cdef const Entry* entry = <const Entry*>op.target
    cdef void** cell = <void**>op.cell
    cdef void* pointer
    if op.kind == ALLOCATE:
        return entry.allocate(entry.context, op.size, op.stream, cell)
    if op.kind == FREE:
        pointer, cell[0] = cell[0], NULL
        return entry.free(entry.context, pointer, op.size, op.stream)
    return call(op)


cdef inline int steps(const Op* ops, size_t count, int64_t* stamps, size_t* reached) noexcept nogil:
    cdef size_t i
    cdef int code
    for i in range(count):
        code = step(ops + i)
        if code:
            reached[0] = i
            return code
        if stamps:
            stamps[i] = CYCLES() if counts_cycles else now_ns()
    return 0


def play(ops, int64_t not_before=0, int64_t[::1] stamps=None):
    """Returns when the first operation began and the last one ended, in nanoseconds.

    `stamps` receives the time at which each operation ended.
    """
    cdef const Op* first = <const Op*><size_t>ops.ctypes.data
    cdef size_t count = len(ops), reached = 0
    cdef int64_t* stamp = &stamps[0] if stamps is not None else NULL
    cdef int64_t start, end, first_cycle, cycles
    cdef size_t i
    cdef int code
    with nogil:
        start = now_ns()
        while start < not_before:
            start = now_ns()
        first_cycle = CYCLES() if stamp else 0
        code = steps(first, count, stamp, &reached)
        cycles = CYCLES() - first_cycle if stamp else 0
        end = now_ns()
    if code:
        raise Failed(reached, code)
    if cycles and counts_cycles:
        for i in range(count):
            stamp[i] = start + <int64_t>(<double>(stamp[i] - first_cycle) * (end - start) / cycles)
    return start, end


def serve(ops, int64_t period_ns, u64[::1] stop, int64_t[::1] due, int64_t[::1] done):
    """Plays the operations once a period, until `stop[0]` is set or the arrays are full.

    A request that is late doesn't move the schedule. With no period, each is due when the one
    before it is done. Returns how many were served.
    """
    cdef const Op* first = <const Op*><size_t>ops.ctypes.data
    cdef size_t count = len(ops), reached = 0
    cdef Py_ssize_t served = 0
    cdef int64_t next_due
    cdef int code = 0
    with nogil:
        next_due = now_ns()
        while not code and served < due.shape[0] and not LOAD(&stop[0]):
            if now_ns() >= next_due:
                code = steps(first, count, NULL, &reached)
                due[served], done[served] = next_due, now_ns()
                next_due = next_due + period_ns if period_ns else done[served]
                served += 1
    if code:
        raise Failed(reached, code)
    return served


def reference_ns():
    """The middle one of three runs of the fixed CPU task, so that one interrupt doesn't count."""
    cdef int64_t[3] times
    cdef int i
    with nogil:
        for i in range(3):
            times[i] = -now_ns()
            run_reference_task()
            times[i] += now_ns()
    return sorted(times)[1]


def fill(const u64[:, ::1] spans):
    """Writes the pattern to host memory. Each row is a pointer, a size and a first word."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(spans.shape[0]):
            fill_span((<const Span*>&spans[i, 0])[0], 0, 1)


def check(const u64[:, ::1] spans):
    """How many words in host memory differ from the pattern."""
    cdef Py_ssize_t i
    cdef u64 wrong = 0
    with nogil:
        for i in range(spans.shape[0]):
            wrong += check_span((<const Span*>&spans[i, 0])[0], 0, 1)
    return wrong


cdef int copy_on_host(void* target, const void* source, size_t nbytes) noexcept nogil:
    memcpy(target, source, nbytes)
    return 0


# These two take the arguments of the kernels `fill` and `check`.
cdef int fill_on_host(u64* words, u64 nbytes, u64 first) noexcept nogil:
    fill_span(Span(words, nbytes, first), 0, 1)
    return 0


cdef int check_on_host(u64* words, u64 nbytes, u64 first, u64* wrong) noexcept nogil:
    cdef u64 found = check_span(Span(words, nbytes, first), 0, 1)
    if found:  # threads that race here can lose a count, but can't leave it at zero
        wrong[0] += found
    return 0

HOST_COPY = <size_t>&copy_on_host
HOST_FILL = <size_t>&fill_on_host
HOST_CHECK = <size_t>&check_on_host
