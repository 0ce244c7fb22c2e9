"""What this process may use of the machine: cores, caches and memory, as Linux reports them.

Nothing here fails. Where a file is missing or says something unexpected, there is no limit or no answer.
"""

import os
import string
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")  # of /proc and /sys


def usable_cores() -> int:
    """The least of the CPUs that the process may run on, their physical cores, and its CPU quota."""
    cpus = _allowed_cpus()
    cores = {_read(_cpu_folder(cpu) / "topology/thread_siblings_list") or cpu for cpu in cpus}
    return max(1, min([len(cores), *_cpu_quotas()]))


def cache_bytes(level: int) -> int | None:
    """The size of one core's data cache at this level, or its part of one that several cores share."""
    cpu = _cpu_folder(min(_allowed_cpus()))
    for folder in sorted(cpu.glob("cache/index*")):
        if _read(folder / "level") == str(level) and _read(folder / "type") != "Instruction":
            kibibytes = _read(folder / "size").removesuffix("K")
            sharers = _count_cpus(folder / "shared_cpu_map") // _count_cpus(cpu / "topology/thread_siblings")
            return int(kibibytes) * 1024 // max(1, sharers) if kibibytes.isdigit() else None
    return None


def memory_bytes() -> int:
    """The least of the machine's memory and the limits on the process's control groups."""
    limits = [
        _read(folder / name)
        for folder in _control_groups("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def _allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _cpu_quotas() -> Iterator[int]:
    """In whole cores, rounded down: a thread that overdraws the quota stops all the others too."""
    for folder in _control_groups("cpu"):
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        quota, _, period = (_read(folder / "cpu.max") or version_1).partition(" ")
        if quota.isdigit() and period.isdigit() and int(period):  # No quota is "max" or "-1".
            yield int(quota) // int(period)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of the process's groups and all their ancestors, since each one's limit applies.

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
