"""What this process may use of the machine: cores, caches and memory, as Linux reports them.

Nothing here fails. Where a file is missing or says something unexpected, there is no limit or no answer.
"""

import ctypes
import os
import platform
import string
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path("/")  # of /proc and /sys
_OPENMP_BINDS_BY = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def usable_cores() -> int:
    """Returns the least of the CPUs that the process may run on, their physical cores, and its quota."""
    cpus = _allowed_cpus()
    cores = {_read(_cpu_folder(cpu) / "topology/thread_siblings_list") or cpu for cpu in cpus}
    return max(1, min([len(cores), *_cpu_quotas()]))


def cache_bytes(level: int) -> int | None:
    """Returns the size of one core's data cache at this level, or its share of a shared one."""
    cpu = _cpu_folder(min(_allowed_cpus()))
    for folder in sorted(cpu.glob("cache/index*")):
        if _read(folder / "level") == str(level) and _read(folder / "type") != "Instruction":
            kibibytes = _read(folder / "size").removesuffix("K")
            sharers = _count_cpus(folder / "shared_cpu_map") // _count_cpus(cpu / "topology/thread_siblings")
            return int(kibibytes) * 1024 // max(1, sharers) if kibibytes.isdigit() else None
    return None


def memory_bytes() -> int:
    """Returns the least of the machine's memory and the limits on the process's control groups."""
    limits = [
        _read(folder / name)
        for folder in _control_groups("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def machine_identity() -> str:
    """Returns a text that all processes on this machine share, even in containers of other names."""
    return _read(ROOT / "proc/sys/kernel/random/boot_id") or platform.node()


@contextmanager
def unpinned() -> Iterator[None]:
    """Lets the threads and processes that are started in the block use all of the process's CPUs.

    They inherit the affinity of the thread that starts them, which OpenMP may have pinned to one core.
    """
    own, allowed = _own_cpus(), _allowed_cpus()
    if own == allowed:
        yield
        return
    os.sched_setaffinity(0, allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


def _own_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _allowed_cpus() -> set[int]:
    """Returns the thread's affinity, or all of OpenMP's places if that is one of them.

    With `OMP_PROC_BIND`, importing PyTorch pins the importing thread to the first place. OpenMP makes its
    places from the affinity that it found, so together they still keep to `taskset` and to a cpuset.
    """
    own = _own_cpus()
    return own.union(*(place for places in _openmp_places() if own in places for place in places))


def _openmp_places() -> Iterator[list[set[int]]]:
    """Yields the places of each OpenMP runtime that is loaded, if the environment asks for binding."""
    if not any(name in os.environ for name in _OPENMP_BINDS_BY):
        return
    from threadpoolctl import ThreadpoolController  # Few processes need it, and every start would pay.

    for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers:
        if hasattr(library := runtime.dynlib, "omp_get_num_places"):  # OpenMP 4.5
            yield [_place(library, number) for number in range(library.omp_get_num_places())]


def _place(library: ctypes.CDLL, number: int) -> set[int]:
    cpus = (ctypes.c_int * library.omp_get_place_num_procs(number))()
    library.omp_get_place_proc_ids(number, cpus)
    return set(cpus)


def _cpu_quotas() -> Iterator[int]:
    """Yields each quota in cores, rounded down because a thread that overdraws it stops all the others."""
    for folder in _control_groups("cpu"):
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        quota, _, period = (_read(folder / "cpu.max") or version_1).partition(" ")
        if quota.isdigit() and period.isdigit() and int(period):  # No quota is "max" or "-1".
            yield int(quota) // int(period)


def _control_groups(controller: str) -> Iterator[Path]:
    """Yields the folders of the process's groups and all their ancestors, since each one's limit applies.

    A container often sees its own group mounted as the root, and then only that last folder exists.
    """
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):  # Version 2 names none.
            group = Path(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                yield ROOT / "sys/fs/cgroup" / controllers / ancestor


def _cpu_folder(cpu: int) -> Path:
    return ROOT / f"sys/devices/system/cpu/cpu{cpu}"


def _count_cpus(mask_file: Path) -> int:
    digits = [digit for digit in _read(mask_file) if digit in string.hexdigits]
    return sum(int(digit, 16).bit_count() for digit in digits) or 1


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
