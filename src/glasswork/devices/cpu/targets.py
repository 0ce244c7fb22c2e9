"""Describes the CPUs that Glasswork compiles for: this one, or a level of an instruction set.

A level's numbers are typical ones and the same on every host, so that its code can be built anywhere.
"""

from dataclasses import replace
from functools import cache

from glasswork.devices.cpu.llvm import host_processor
from glasswork.errors import OptionError, UnsupportedError
from glasswork.ir.target import Target
from glasswork.support.system import host

_KIB = 1024
_TYPICAL_CORES = 8

_V1 = "+sse2"
_V2 = _V1 + ",+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"
_V3 = _V2 + ",+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
_V4 = _V3 + ",+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"

# name: (features, bytes in a vector, vector registers, L1 in KiB, L2 in KiB), from the weakest level up
_LEVELS = {
    "x86-64": (_V1, 16, 16, 32, 256),
    "x86-64-v2": (_V2, 16, 16, 32, 256),
    "x86-64-v3": (_V3, 32, 16, 32, 512),
    "x86-64-v4": (_V4, 64, 32, 32, 1024),
    "armv8-a": ("+neon", 16, 32, 64, 1024),
}
# The levels with dot-product instructions. name: (the level that it builds on, what it adds)
_EXTENDED = {
    "x86-64-v3-vnni": ("x86-64-v3", "+avxvnni"),
    "x86-64-v4-vnni": ("x86-64-v4", "+avx512vnni"),
    "x86-64-v4-bf16": ("x86-64-v4", "+avx512vnni,+avx512bf16"),
    "armv8-a-dotprod": ("armv8-a", "+dotprod"),
}
# Of two targets that a machine can run, the later is the faster. Wider vectors count before dot products.
_PREFERENCE = [
    *(name for level in _LEVELS for name in [level, *(x for x in _EXTENDED if _EXTENDED[x][0] == level)]),
    "native",
]


def best_first(names: str) -> list[str]:
    """Returns the names in a list that is joined by commas, from the fastest target down."""
    return sorted(set(names.split(",")), key=_PREFERENCE.index, reverse=True)


def find_target(name: str) -> Target:
    """Returns the target of that name. Of several, joined by commas, it is the best that runs here."""
    if "," in name:
        targets = list(map(find_target, best_first(name)))
        return next(filter(can_run, targets), targets[0])
    if name == "native":
        return _native()
    if name in _EXTENDED:
        base, added = _EXTENDED[name]
        return replace(_level(base), name=name, features=f"{_LEVELS[base][0]},{added}")
    if name not in _LEVELS:
        known = ", ".join([*_LEVELS, *_EXTENDED])
        raise OptionError(f"there is no target {name!r}. The targets are native, {known}.")
    return _level(name)


def can_run(target: Target) -> bool:
    """Returns whether this machine has all the instructions that code for the target may use."""
    processor = host_processor()
    if _architecture(target.triple) != _architecture(processor.triple):
        return False
    needed = {feature[1:] for feature in target.features.split(",") if feature.startswith("+")}
    present = {feature for feature, enabled in processor.features.items() if enabled}
    return needed <= present | {"sse2", "neon"}  # Each architecture has one of the two by definition.


def default_threads() -> int:
    return host.usable_cores()


def _level(name: str) -> Target:
    features, vector_bytes, registers, l1, l2 = _LEVELS[name]
    is_arm = name == "armv8-a"
    system = host_processor().triple.partition("-")[2]
    return Target(
        name=name,
        triple=f"{'aarch64' if is_arm else 'x86_64'}-{system}",
        cpu="generic" if is_arm else name,
        features=features,
        vector_bytes=vector_bytes,
        registers=registers,
        has_fma=is_arm or "+fma" in features,
        has_half_casts=is_arm or "+f16c" in features,
        l1_bytes=l1 * _KIB,
        l2_bytes=l2 * _KIB,
        cores=_TYPICAL_CORES,
    )


@cache
def _native() -> Target:
    processor = host_processor()
    levels = [level for level in map(_level, _LEVELS) if can_run(level)]
    if not levels:
        raise UnsupportedError(f"the cpu device needs x86-64 or AArch64; this machine is {processor.triple}.")
    best = levels[-1]
    # An Arm core's name implies SVE even where the system has it off, and the kernels are NEON anyway.
    features = processor.features | ({"sve": False, "sve2": False} if best.is_arm else {})
    return replace(
        best,
        cpu=processor.name,
        features=",".join(("+" if enabled else "-") + name for name, enabled in sorted(features.items())),
        l1_bytes=host.cache_bytes(1) or best.l1_bytes,
        l2_bytes=host.cache_bytes(2) or best.l2_bytes,
        cores=default_threads(),
    )


def _architecture(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")
