"""Gives the runtime what it needs of Linux and the CPU: messages, memory, cores and instruction sets."""

from __future__ import annotations

from functools import partial
from typing import Any

from glasswork.export.native.language import WORD, StaticWords, Symbol, stack_words
from glasswork.export.native.records import FeatureTable, ResultCode
from glasswork.support.memory import ALIGNMENT, HUGE_PAGE

IS_ARM = False  # An export overrides it.

_int = partial(Symbol, returns_int=True)
calloc, free, memcpy, memset, strlen = map(Symbol, ["calloc", "free", "memcpy", "memset", "strlen"])
fopen, getauxval, lseek, pread, sysconf = map(Symbol, ["fopen", "getauxval", "lseek", "pread", "sysconf"])
close_file, fclose, fscanf, open_file = map(_int, ["close", "fclose", "fscanf", "open"])
getentropy, madvise, memcmp, snprintf = map(_int, ["getentropy", "madvise", "memcmp", "snprintf"])
posix_memalign, sched_getaffinity = map(_int, ["posix_memalign", "sched_getaffinity"])
at_fork, lock, unlock = map(_int, ["pthread_atfork", "pthread_mutex_lock", "pthread_mutex_unlock"])
cpuid, xgetbv = (Symbol(name, is_own=True) for name in ("cpuid", "xgetbv"))

MUTEX_WORDS = 8  # On Linux, a mutex of zeros is ready for use.
_MADV_HUGEPAGE, _SC_PAGESIZE, _SC_NPROCESSORS_ONLN, _SC_PHYS_PAGES = 14, 30, 84, 85
_CPU_SET_WORDS = 128  # for the 8,192 CPUs that Linux can have
_OSXSAVE = 27  # the bit of cpuid that says whether xgetbv may be used
_MESSAGE_BYTES = 1024
MESSAGE: Any = StaticWords("message", _MESSAGE_BYTES // WORD, is_per_thread=True)


def fail(code: int, format: str, a: object = 0, b: object = 0, c: object = 0) -> int:
    """Starts this thread's message, and returns the code."""
    snprintf(MESSAGE, _MESSAGE_BYTES, format, a, b, c)
    return code


def explain(format: str, a: object = 0, b: object = 0) -> None:
    """Appends to this thread's message."""
    used = strlen(MESSAGE)
    snprintf(MESSAGE + used, _MESSAGE_BYTES - used, format, a, b)


def zeros(nbytes: int) -> Any:
    """Returns a few zero bytes, or null after leaving a message."""
    memory = calloc(1, nbytes)
    if not memory:
        fail(ResultCode.MEMORY, "%ld bytes of memory are needed, and the system refused.", nbytes)
    return memory


def allocate(nbytes: int) -> Any:
    """Returns memory for kernels, on huge pages if it is large, or null after leaving a message."""
    result = stack_words(1)
    is_large = nbytes >= HUGE_PAGE
    # The system would often promise more than it has, and then kill the process for using it.
    if is_large and nbytes > _memory_bytes():
        fail(ResultCode.MEMORY, "%ld bytes of memory are needed, and there are %ld.", nbytes, _memory_bytes())
        return 0
    if posix_memalign(result, HUGE_PAGE if is_large else ALIGNMENT, max(nbytes, 1)):
        fail(ResultCode.MEMORY, "%ld bytes of memory are needed, and the system refused.", nbytes)
        return 0
    if is_large:
        madvise(result[0], nbytes - nbytes % HUGE_PAGE, _MADV_HUGEPAGE)
    return result[0]


def _memory_bytes() -> int:
    """Returns the least of the machine's memory and the container's limit."""
    physical: int = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)
    limit = _read("/sys/fs/cgroup/memory.max") or _read("/sys/fs/cgroup/memory/memory.limit_in_bytes")
    return min(physical, limit or physical)


def usable_cores() -> int:
    """Returns the least of the physical cores that this thread may run on and the container's quota."""
    quota = _read("/sys/fs/cgroup/cpu.max") or _read("/sys/fs/cgroup/cpu/cpu.cfs_quota_us")
    period = _read("/sys/fs/cgroup/cpu.max", "%*s %ld") or _read("/sys/fs/cgroup/cpu/cpu.cfs_period_us")
    cores = _physical_cores()
    return max(1, min(cores, quota // period) if quota > 0 and period > 0 else cores)


def _physical_cores() -> int:
    allowed = stack_words(_CPU_SET_WORDS)
    path = stack_words(16)
    if sched_getaffinity(0, WORD * _CPU_SET_WORDS, allowed):
        online: int = sysconf(_SC_NPROCESSORS_ONLN)
        return online
    cores = 0
    for cpu in range(64 * _CPU_SET_WORDS):
        if _has_bit(allowed, cpu):
            snprintf(path, 16 * WORD, "/sys/devices/system/cpu/cpu%ld/topology/thread_siblings_list", cpu)
            first = _read(path, "%ld", cpu)
            cores += first < 0 or first >= cpu or not _has_bit(allowed, first)
    return cores


def _has_bit(words: list[int], bit: int) -> int:
    return words[bit // 64] >> bit % 64 & 1


def _read(path: str, format: str = "%ld", default: int = 0) -> int:
    """Returns a number from a file, or the default if the file or the number is missing."""
    number: list[int] = stack_words(1)
    number[0] = default
    if file := fopen(path, "re"):
        fscanf(file, format, number)
        fclose(file)
    return number[0]


def has_feature(feature: FeatureTable) -> int:
    registers: list[int] = stack_words(4)
    if IS_ARM:
        registers[0] = getauxval(feature.leaf)
        return registers[0] >> feature.bit & 1
    cpuid(1, 0, registers)
    if feature.enabled and not (
        registers[2] >> _OSXSAVE & 1 and xgetbv() & feature.enabled == feature.enabled
    ):
        return 0
    cpuid(feature.leaf & 0x80000000, 0, registers)  # This gives the last leaf of its range.
    if registers[0] < feature.leaf:
        return 0
    cpuid(feature.leaf, feature.subleaf, registers)
    return registers[feature.register] >> feature.bit & 1
