import os

import pytest

from glasswork.support.system import host

CPUS = "sys/devices/system/cpu"
GROUPS = "sys/fs/cgroup"
PHYSICAL_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Replaces /proc and /sys with the given files, and the process's affinity with `cpus`."""

    def make(files, cpus=range(16)):
        monkeypatch.setattr(host, "ROOT", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(cpus))
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return make


def cache_files(cpu, index, level, kind, size, sharers="1"):
    values = {"level": level, "type": kind, "size": size, "shared_cpu_map": sharers}
    return {f"{CPUS}/cpu{cpu}/cache/index{index}/{name}": value for name, value in values.items()}


def test_without_any_files_only_the_affinity_limits(machine):
    machine({}, cpus=[1, 5, 9])
    assert (host.usable_cores(), host.cache_bytes(1), host.memory_bytes()) == (3, None, PHYSICAL_BYTES)


@pytest.mark.parametrize(("cpus", "cores"), [(range(8), 4), ([0, 4], 1), ([0, 1, 5], 2)])
def test_two_threads_of_one_core_count_once(machine, cpus, cores):
    machine({f"{CPUS}/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}, cpus)
    assert host.usable_cores() == cores


@pytest.mark.parametrize(
    ("limits", "cores"),
    [
        ({"a/b": "max 100000"}, 16),
        ({"a/b": "350000 100000"}, 3),
        ({"a/b": "10000 100000"}, 1),
        ({"a/b": "6400000 100000"}, 16),
        ({"a/b": "800000 100000", "a": "100000 50000"}, 2),
        ({".": "400000 100000"}, 4),  # a container that sees its own group as the root
        ({"a/other": "100000 100000"}, 16),
        ({"a/b": "nonsense"}, 16),
        ({"a/b": "100000 0"}, 16),
    ],
)
def test_quotas_of_version_2(machine, limits, cores):
    machine({"proc/self/cgroup": "0::/a/b"} | {f"{GROUPS}/{group}/cpu.max": v for group, v in limits.items()})
    assert host.usable_cores() == cores


@pytest.mark.parametrize(("quota", "cores"), [(-1, 16), (500_000, 5)])
def test_quotas_of_version_1(machine, quota, cores):
    folder = f"{GROUPS}/cpu,cpuacct/job"
    groups = "5:cpuset:/other\n4:cpu,cpuacct:/job\n1:name=systemd:/"
    machine(
        {
            "proc/self/cgroup": groups,
            f"{folder}/cpu.cfs_quota_us": quota,
            f"{folder}/cpu.cfs_period_us": 100_000,
        }
    )
    assert host.usable_cores() == cores


@pytest.mark.parametrize(
    ("groups", "limits", "nbytes"),
    [
        ("0::/a/b", {"a/b/memory.max": "max"}, PHYSICAL_BYTES),
        ("0::/a/b", {"a/b/memory.max": 9000, "a/memory.max": 5000}, 5000),
        ("3:memory:/a", {"memory/a/memory.limit_in_bytes": 7000}, 7000),
        ("3:memory:/a", {"memory/a/memory.limit_in_bytes": 2**63 - 4096}, PHYSICAL_BYTES),
    ],
)
def test_memory_limits(machine, groups, limits, nbytes):
    machine({"proc/self/cgroup": groups} | {f"{GROUPS}/{file}": limit for file, limit in limits.items()})
    assert host.memory_bytes() == nbytes


def test_caches_are_the_data_caches_of_an_allowed_cpu(machine):
    files = cache_files(0, 0, 1, "Data", "16K") | cache_files(2, 0, 1, "Instruction", "64K")
    machine(files | cache_files(2, 1, 1, "Data", "48K") | cache_files(2, 2, 2, "Unified", "1280K"), [2, 3])
    assert [host.cache_bytes(level) for level in (1, 2, 3)] == [48 << 10, 1280 << 10, None]


def test_a_cache_is_divided_among_cores_and_not_among_their_threads(machine):
    files = cache_files(0, 0, 1, "Data", "32K", "01,00000001") | cache_files(
        0, 1, 2, "Unified", "4096K", "0f,0000000f"
    )
    machine(files | {f"{CPUS}/cpu0/topology/thread_siblings": "01,00000001"})
    assert [host.cache_bytes(level) for level in (1, 2)] == [32 << 10, 1024 << 10]


@pytest.mark.parametrize(
    ("size", "sharers", "nbytes"), [("", "1", None), ("big", "1", None), ("8K", "?", 8192)]
)
def test_unexpected_cache_files(machine, size, sharers, nbytes):
    machine(cache_files(0, 0, 1, "Data", size, sharers))
    assert host.cache_bytes(1) == nbytes
