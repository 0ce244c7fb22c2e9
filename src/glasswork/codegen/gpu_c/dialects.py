"""Lists all that differs between OpenCL C and CUDA C, except images, which only OpenCL reads.

CUDA C has no pragma against fusing a product with a sum, so NVRTC has to be given `--fmad=false`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from glasswork.ir.dtype import DType


@dataclass(frozen=True)
class Dialect:
    """Holds one dialect's spellings. A text with braces in it is a format string."""

    preamble: tuple[str, ...]
    float64_preamble: tuple[str, ...]
    kernel: str
    helper: str
    # Numbers
    types: Mapping[DType, str]  # but for those that every C spells alike
    vectors: Mapping[DType, str]  # less the length, where that is not the element's own name
    make_vector: str
    long_suffix: str  # of a literal of 64 bits
    float_suffix: str  # of a maths function's name, for float32
    bitcasts: Mapping[DType, str]  # by the result: between a float and the signed integer of its width
    from_half: tuple[str, ...]  # the body of a function from the bits `a`
    to_half: tuple[str, ...]  # and of one from the float `a` to the bits
    # Memory
    global_space: str
    shared_space: str  # of a pointer
    shared_array: str
    aligned: str
    restrict: str
    compare_and_swap: str
    unroll: str  # before a loop that reads only shared memory, so that its loads are issued early
    # Threads
    group: str
    thread: str
    barrier: str
    exchange: str


OPENCL = Dialect(
    preamble=("#pragma OPENCL FP_CONTRACT OFF",),
    float64_preamble=("#pragma OPENCL EXTENSION cl_khr_fp64 : enable",),
    kernel="__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void",
    helper="static inline",
    types={
        DType.i8: "char",
        DType.i64: "long",
        DType.u8: "uchar",
        DType.u16: "ushort",
        DType.u32: "uint",
        DType.u64: "ulong",
    },
    vectors={},
    make_vector="({type})({lanes})",
    long_suffix="L",
    float_suffix="",
    bitcasts={DType.f32: "as_float", DType.i32: "as_int", DType.f64: "as_double", DType.i64: "as_long"},
    from_half=("return vload_half(0, (const half *)&a);",),
    # Not by `vstore_half` into a variable: PoCL gets that wrong in some kernels that have barriers.
    to_half=(
        "const uint size = as_uint(a) & 0x7fffffff, sign = as_uint(a) >> 16 & 0x8000;",
        "const uint normal = min((size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00u);",
        "const uint subnormal = as_uint(as_float(size) + 0.5f) - as_uint(0.5f);",
        "return sign | (size > 0x7f800000 ? 0x7e00 : size < 0x38800000 ? subnormal : normal);",
    ),
    global_space="__global ",
    shared_space="__local ",
    shared_array="__local ",
    aligned="__attribute__((aligned({bytes})))",
    restrict="restrict",
    compare_and_swap="atomic_cmpxchg",
    unroll="",  # The number of registers is not known.
    group="get_group_id(0)",
    thread="get_local_id(0)",
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
    exchange="sub_group_shuffle_xor({value}, {distance})",
)

CUDA = Dialect(
    preamble=(),
    float64_preamble=(),
    # Unless it is told that one group at a time will do, the assembler spills registers to fit in more.
    kernel='extern "C" __global__ void __launch_bounds__({threads}, 1)',
    helper="static __device__ __forceinline__",
    types={
        DType.i8: "signed char",
        DType.i64: "long long",
        DType.u8: "unsigned char",
        DType.u16: "unsigned short",
        DType.u32: "unsigned",
        DType.u64: "unsigned long long",
    },
    vectors={
        DType.i8: "char",
        DType.i64: "longlong",
        DType.u8: "uchar",
        DType.u16: "ushort",
        DType.u32: "uint",
        DType.u64: "ulonglong",
    },
    make_vector="make_{type}({lanes})",
    long_suffix="LL",
    float_suffix="f",
    bitcasts={
        DType.f32: "__int_as_float",
        DType.i32: "__float_as_int",
        DType.f64: "__longlong_as_double",
        DType.i64: "__double_as_longlong",
    },
    from_half=("float x;", 'asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(a));', "return x;"),
    to_half=("unsigned short bits;", 'asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(a));', "return bits;"),
    global_space="",
    shared_space="",
    shared_array="__shared__ ",
    aligned="__align__({bytes})",
    restrict="__restrict__",
    compare_and_swap="atomicCAS",
    unroll="#pragma unroll 8",
    group="blockIdx.x",
    thread="threadIdx.x",
    barrier="__syncthreads()",
    exchange="__shfl_xor_sync(0xffffffff, {value}, {distance})",
)

DIALECTS = {"opencl": OPENCL, "cuda": CUDA}
