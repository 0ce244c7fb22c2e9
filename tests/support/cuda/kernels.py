"""Runs a cubin's kernels on the host, from the CUDA C that NVRTC made it of.

The host's compiler traps whatever C leaves undefined, such as a signed overflow or a misaligned vector.
"""

import ctypes
import hashlib
import json
import os
import re
import struct
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from glasswork.codegen.gpu_c.dialects import CUDA
from tests.support.cuda import FOLDER_VARIABLE, HERE

FOLDER = Path(os.environ[FOLDER_VARIABLE])
LIBRARY = ctypes.CDLL("libcuda.so.1")
OUTCOMES = (None, "did something undefined", "has a barrier that not all of its threads reach")

_KERNEL = re.compile(
    r'extern "C" __global__ void __launch_bounds__\((\d+), 1\) (\w+)\(([^)]*)\)(.*?)(?=^extern|\Z)',
    re.S | re.M,
)
_FLAGS = ["-std=c++17", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC", "-nostdinc"]
_TRAPS = ["-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error"]
_ON_HOST = {
    CUDA.from_half[1]: "x = __builtin_bit_cast(Half, a);",
    CUDA.to_half[1]: "bits = __builtin_bit_cast(unsigned short, (Half)a);",
    'extern "C" __global__': "__global__",
}


class Kernel(NamedTuple):
    key: str  # of its cubin
    name: str
    most_threads: int
    types: list[str]  # of its parameters
    synchronises: bool

    def run(self, values, groups, threads):
        """Returns what went wrong, if anything."""
        function = getattr(_compiled(self.key), f"run_{self.name}")
        arguments = (ctypes.c_int64 * len(values))(*values)
        return OUTCOMES[LIBRARY.run_grid(function, arguments, groups, threads, self.synchronises)]


def remember(cubin, source, architecture):
    with TemporaryDirectory(dir=FOLDER) as draft:
        Path(draft, "entry").write_text(json.dumps([source, architecture]))
        Path(draft, "entry").replace(FOLDER / f"{_key(lambda size: cubin[:size])}.json")


def find(address):
    """The architecture and the kernels of the cubin at an address, or None if NVRTC did not make it."""
    if ctypes.string_at(address, 4) != b"\x7fELF":
        return None
    key = _key(lambda size: ctypes.string_at(address, size))
    return (_entry(key)[1], _kernels(key)) if (FOLDER / f"{key}.json").exists() else None


def _key(read):
    """The driver is not told how long a cubin is. It ends with the last of its two tables of headers."""
    segments_at, sections_at, *_, segment, segments, section, sections = struct.unpack("<32x2QI5H", read(62))
    return hashlib.sha256(
        read(max(segments_at + segment * segments, sections_at + section * sections))
    ).hexdigest()


def _entry(key):
    return json.loads((FOLDER / f"{key}.json").read_text())


def _kernels(key):
    return {
        name: Kernel(key, name, int(threads), _types(parameters), "__syncthreads" in body or "__shfl" in body)
        for threads, name, parameters, body in _KERNEL.findall(_entry(key)[0])
    }


def _types(parameters):
    return [re.sub(r"\w+$", "", x.strip()) for x in parameters.split(",")]


@cache
def _compiled(key):
    source, library = _entry(key)[0], FOLDER / f"{key}.so"
    for old, new in _ON_HOST.items():
        source = source.replace(old, new)
    for name, kernel in _kernels(key).items():
        arguments = ", ".join(f"({type})values[{k}]" for k, type in enumerate(kernel.types))
        source += f'\nextern "C" void run_{name}(const long long *values) {{ {name}({arguments}); }}'
    if not library.exists():
        with TemporaryDirectory(dir=FOLDER) as draft:
            made = Path(draft, "kernels.so")
            files = [
                "-include",
                HERE / "on_host.h",
                "-xc++",
                "-",
                "-xnone",
                FOLDER / "libcuda.so.1",
                "-o",
                made,
            ]
            subprocess.run(["g++", *_FLAGS, *_TRAPS, *files], input=source, text=True, check=True)
            made.replace(library)
    return ctypes.CDLL(library)
