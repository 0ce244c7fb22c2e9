"""What the compiler knows about the machine that it compiles for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """Default tactics come from these numbers alone. All of them are part of every cache key."""

    name: str  # "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4" or "armv8-a": the instructions in use
    triple: str  # for LLVM, as are `cpu` and `features`
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers
    has_fma: bool
    has_half_casts: bool  # between float16 and float32, in hardware
    l1_bytes: int  # data cache per core
    l2_bytes: int
    cores: int

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))
