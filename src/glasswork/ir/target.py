"""What the compiler knows about the machine that it compiles for."""

from dataclasses import dataclass

from glasswork.ir.dtype import CODES, DType


@dataclass(frozen=True)
class GpuLimits:
    """The limits of a device that runs a kernel as a grid of groups of threads."""

    dialect: str  # of C: "opencl" or "cuda"
    max_threads: int  # in one group, along its first dimension
    shared_bytes: int  # that one group may declare: OpenCL's local memory, or CUDA's static shared memory
    subgroup: int  # threads that run in step, a power of two: a warp, or the preferred multiple for a group
    has_exchange: bool = False  # whether a subgroup's threads can read each other's registers
    has_float64: bool = True
    # The largest 2-D image, in pixels of four float32. Zero if there are none.
    image_width: int = 0
    image_height: int = 0
    prefers_images: bool = False  # reads them faster than buffers, as mobile GPUs do


@dataclass(frozen=True)
class Target:
    """A machine's description. Default tactics depend on it alone, and all of it is in every cache key."""

    name: str  # the instructions in use: "x86-64", "x86-64-v3", "armv8-a"..., or "opencl", or "sm_90"
    triple: str  # for LLVM, as are `cpu` and `features`
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers; on a GPU, the 32-bit registers that one thread may have
    has_fma: bool
    has_half_casts: bool  # between float16 and float32, in hardware
    l1_bytes: int  # data cache per core
    l2_bytes: int
    cores: int  # on a GPU, its compute units
    gpu: GpuLimits | None = None

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has(self, *features: str) -> bool:
        """Tells whether the CPU has any of these features, by LLVM's names."""
        return self.gpu is None and any(f"+{name}," in f"{self.features}," for name in features)

    @property
    def has_vnni(self) -> bool:
        return self.has("avx512vnni") or (self.has("avxvnni") and self.vector_bytes <= 32)

    @property
    def favours_small_bytes(self) -> bool:
        """Tells whether bytes have a dot product only if one operand's are small, as with `pmaddubsw`."""
        return self.dot_size(DType.u8, DType.i8, is_small=True) > self.dot_size(DType.u8, DType.i8)

    def dot_size(self, a: DType, b: DType, is_small: bool = False) -> int:
        """Returns how many products of these types one instruction makes in each 32-bit lane.

        With `is_small`, one operand's bytes are so small that a pair of products fits 16 bits.
        """
        if self.gpu:
            return 1
        if a is b is DType.bf16:
            return 2 if self.has("avx512bf16") else 1
        if self.is_arm:
            return 4 if a is b and a in (DType.i8, DType.u8) and self.has("dotprod") else 1
        if (self.has_vnni or (is_small and self.has("ssse3"))) and {a, b} == {DType.u8, DType.i8}:
            return 4
        return 2 if a in CODES and b in CODES else 1


def gpu_target(
    name: str, gpu: GpuLimits, *, units: int, model: str = "", driver: str = "", registers: int = 128
) -> Target:
    """Returns a GPU's target. `model` and `driver` tell devices apart in caches and the tuning database."""
    return Target(
        name=name,
        triple=gpu.dialect,
        cpu=model or name,
        features=driver,
        vector_bytes=16,  # the widest load of one thread
        registers=registers,
        has_fma=True,
        has_half_casts=True,
        l1_bytes=gpu.shared_bytes,
        l2_bytes=0,  # A group has no cache of its own to keep temporaries in.
        cores=units,
        gpu=gpu,
    )
