"""Says how a library finds out at run time whether the CPU has a target's instructions."""

from __future__ import annotations

from glasswork.export.native.records import FeatureTable
from glasswork.ir.target import Target

_EAX, _EBX, _ECX, _EDX = range(4)
_AVX, _AVX512, _APX = 0x6, 0xE6, 1 << 19  # the registers that the system has to save, as bits of XCR0
_HWCAP, _HWCAP2 = 16, 26

# By leaf, subleaf, register and saved registers, the bit of each feature in LLVM's spelling. Those that are
# left out, such as aes, have no instruction that LLVM would choose for a kernel.
_X86 = {
    (1, 0, _ECX, 0): {
        "sse3": 0,
        "ssse3": 9,
        "cx16": 13,
        "sse4.1": 19,
        "sse4.2": 20,
        "movbe": 22,
        "popcnt": 23,
    },
    (1, 0, _ECX, _AVX): {"fma": 12, "xsave": 26, "avx": 28, "f16c": 29},
    (7, 0, _EBX, 0): {"bmi": 3, "bmi2": 8, "adx": 19},
    (7, 0, _EBX, _AVX): {"avx2": 5},
    (7, 0, _EBX, _AVX512): {
        "avx512f": 16,
        "avx512dq": 17,
        "avx512ifma": 21,
        "avx512cd": 28,
        "avx512bw": 30,
        "avx512vl": 31,
    },
    (7, 0, _ECX, 0): {"gfni": 8},
    (7, 0, _ECX, _AVX512): {
        "avx512vbmi": 1,
        "avx512vbmi2": 6,
        "avx512vnni": 11,
        "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX, _AVX512): {"avx512fp16": 23},
    (7, 1, _EAX, _AVX): {"avxvnni": 4, "avxifma": 23},
    (7, 1, _EAX, _AVX512): {"avx512bf16": 5},
    (7, 1, _EDX, _AVX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10},
    (7, 1, _EDX, _AVX512): {"avx10.1": 19},
    (7, 1, _EDX, _APX): {"egpr": 21},
    (0x80000001, 0, _ECX, 0): {"sahf": 0, "lzcnt": 5, "sse4a": 6, "prfchw": 8, "tbm": 21},
    (0x80000001, 0, _ECX, _AVX): {"xop": 11, "fma4": 16},
}
_ARM = {
    (_HWCAP, 0, 0, 0): {"lse": 8, "fullfp16": 10, "rdm": 12, "sha3": 17, "dotprod": 20, "fp16fml": 23},
    (_HWCAP2, 0, 0, 0): {"i8mm": 13, "bf16": 14},
}

# LLVM has no intrinsic for cpuid, and its assembler is there only for the exporting machine's own kind of
# CPU. So these two functions are given as machine code.
_X86_FUNCTIONS = {
    "cpuid": [  # (leaf, subleaf, four words for the registers)
        "53",  # push rbx
        "49 89 d0  89 f8  89 f1",  # mov r8, rdx; mov eax, edi; mov ecx, esi
        "0f a2",  # cpuid
        "49 89 00  49 89 58 08",  # mov [r8], rax; mov [r8 + 8], rbx
        "49 89 48 10  49 89 50 18",  # mov [r8 + 16], rcx; mov [r8 + 24], rdx
        "5b  c3",  # pop rbx; ret
    ],
    "xgetbv": ["31 c9  0f 01 d0  c3"],  # xor ecx, ecx; xgetbv; ret
}


def required_features(target: Target) -> list[FeatureTable]:
    return [
        FeatureTable(name, leaf, subleaf, register, bit, enabled)
        for (leaf, subleaf, register, enabled), bits in (_ARM if target.is_arm else _X86).items()
        for name, bit in bits.items()
        if target.has(name)
    ]


def probes_source(name: str, target: Target) -> str:
    """Returns LLVM IR for the functions that the runtime of that name asks the CPU through."""
    lines = []
    for function, instructions in () if target.is_arm else _X86_FUNCTIONS.items():
        code = "".join(f"\\{byte}" for byte in " ".join(instructions).split())
        prologue = f'[{len(code) // 3} x i8] c"{code}"'
        lines.append(
            f'define hidden void @"{name}.{function}"() naked prologue {prologue} {{ unreachable }}\n'
        )
    return "".join(lines)
