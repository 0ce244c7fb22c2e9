import pytest

from glasswork.devices.cpu import targets
from glasswork.devices.cpu.llvm import Processor
from glasswork.devices.cpu.targets import can_run, find_target
from glasswork.errors import OptionError, UnsupportedError
from glasswork.support.system import host

LEVELS = ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "armv8-a"]
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"

NEHALEM = "cx16 popcnt sahf sse2 sse3 sse4.1 sse4.2 ssse3"
HASWELL = f"{NEHALEM} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
SKYLAKE_SERVER = f"{HASWELL} avx512bw avx512cd avx512dq avx512f avx512vl"


@pytest.fixture
def pretend(monkeypatch):
    def set_processor(triple, enabled, disabled=""):
        features = dict.fromkeys(enabled.split(), True) | dict.fromkeys(disabled.split(), False)
        monkeypatch.setattr(targets, "host_processor", lambda: Processor(triple, "model", features))
        targets._native.cache_clear()

    yield set_processor
    targets._native.cache_clear()


@pytest.mark.parametrize(
    ("triple", "enabled", "disabled", "runs", "vector_bytes", "has_fma"),
    [
        (X86, "", "", LEVELS[:1], 16, False),
        (X86, f"{NEHALEM} avx", "", LEVELS[:2], 16, False),
        (X86, HASWELL, "", LEVELS[:3], 32, True),
        (X86, f"{HASWELL} avx512f avx512cd", "", LEVELS[:3], 32, True),
        (X86, SKYLAKE_SERVER, "avx512f", LEVELS[:3], 32, True),
        (X86, SKYLAKE_SERVER, "", LEVELS[:4], 64, True),
        (ARM, "", "", ["armv8-a"], 16, True),
    ],
)
def test_native_is_the_best_level_that_runs(pretend, triple, enabled, disabled, runs, vector_bytes, has_fma):
    pretend(triple, enabled, disabled)
    native = find_target("native")
    assert [name for name in LEVELS if can_run(find_target(name))] == runs
    assert (native.name, native.vector_bytes, native.has_fma) == (runs[-1], vector_bytes, has_fma)
    assert can_run(native)


def test_native_arm_code_never_uses_sve(pretend):
    pretend(ARM, "neon lse sve sve2")
    assert find_target("native").features == "+lse,+neon,-sve,-sve2"


def test_native_has_the_hosts_caches_or_else_typical_ones(pretend, monkeypatch):
    pretend(X86, HASWELL)
    monkeypatch.setattr(host, "cache_bytes", {1: 48 << 10}.get)
    native = find_target("native")
    assert (native.l1_bytes, native.l2_bytes) == (48 << 10, find_target("x86-64-v3").l2_bytes)


@pytest.mark.parametrize("name", LEVELS)
def test_a_level_is_the_same_on_every_host(pretend, name):
    pretend(X86, SKYLAKE_SERVER)
    on_x86 = find_target(name)
    pretend(ARM, "neon")
    assert find_target(name) == on_x86


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(OptionError, match=f"'avx2'.*native, {', '.join(LEVELS)}"):
        find_target("avx2")


def test_another_architecture_is_refused(pretend):
    pretend("riscv64-unknown-linux-gnu", "")
    with pytest.raises(UnsupportedError, match="riscv64"):
        find_target("native")
