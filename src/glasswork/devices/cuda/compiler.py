"""Compiles CUDA C to a cubin with NVRTC, which needs neither a GPU nor its driver."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from glasswork.devices.cuda.bindings import INSTALL, CallError, bindings, nvrtc
from glasswork.errors import DeviceError

# The first four keep the guarantees of docs/numbers.md. The last has the log list registers and spills.
_OPTIONS = (b"--fmad=false", b"--ftz=false", b"--prec-div=true", b"--prec-sqrt=true", b"--ptxas-options=-v")
_FIRST_WITH_CACHE = (12, 9)


class Cubin(NamedTuple):
    binary: bytes
    log: str


@cache
def nvrtc_version() -> tuple[int, int]:
    bindings("nvrtc")
    try:
        major, minor = nvrtc("nvrtcVersion")
    except RuntimeError:  # The bindings raise if they cannot load the library.
        raise DeviceError(f"cuda needs the compiler NVRTC, which was not found. {INSTALL}") from None
    return major, minor


def architecture(major: int, minor: int) -> str | None:
    """Returns the newest architecture that NVRTC knows and a GPU of this compute capability runs."""
    nvrtc_version()
    fitting = [x for x in nvrtc("nvrtcGetSupportedArchs") if x // 10 == major and x % 10 <= minor]
    return f"sm_{max(fitting)}" if fitting else None


def compile_cubin(source: str, architecture: str) -> Cubin:
    """Compiles a source. Several threads may do so at once, since NVRTC runs without the GIL."""
    options = [f"--gpu-architecture={architecture}".encode(), *_OPTIONS]
    if nvrtc_version() >= _FIRST_WITH_CACHE:
        options.append(b"--no-cache")  # A hit in it would leave the log empty, and Glasswork has its own.
    program = nvrtc("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        try:
            nvrtc("nvrtcCompileProgram", program, len(options), options)
        except CallError as error:
            raise RuntimeError(f"NVRTC refused a kernel with {error.code}:\n{_log(program)}") from None
        return Cubin(_fetch(program, "CUBIN"), _log(program))
    finally:
        nvrtc("nvrtcDestroyProgram", program)


def _log(program: object) -> str:
    return _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")


def _fetch(program: object, what: str) -> bytes:
    found = bytearray(nvrtc(f"nvrtcGet{what}Size", program))
    nvrtc(f"nvrtcGet{what}", program, found)
    return bytes(found)
