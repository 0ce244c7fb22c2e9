"""Drives NVIDIA GPUs through the driver API and NVRTC, as a `devices.gpu.Family`. Internal."""

from __future__ import annotations

from glasswork.devices.cuda.compiler import compile_cubin, nvrtc_version
from glasswork.devices.cuda.device import open_gpu
from glasswork.devices.cuda.discovery import describe
from glasswork.ir.target import Target

__all__ = ["BATCH", "CAVEAT", "check_compiler", "compile_source", "describe", "open_gpu"]

BATCH = 8  # NVRTC takes about as long to start on a source as to compile two small kernels.
CAVEAT = "Glasswork's CUDA code is compiled, but has not yet been run on a GPU."


def check_compiler(number: int) -> None:
    """Raises unless NVRTC is installed, which compiles for every device and driver."""
    nvrtc_version()


def compile_source(source: str, target: Target) -> bytes:
    return compile_cubin(source, target.name).binary
