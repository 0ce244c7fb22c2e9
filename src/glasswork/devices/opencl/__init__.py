"""Drives the `opencl` devices through pyopencl. They need OpenCL 1.2. Internal."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from glasswork.devices.gpus import check_process
from glasswork.errors import DeviceError

if TYPE_CHECKING:
    from glasswork.devices.gpu import Description, Gpu
    from glasswork.ir.target import Target

# To start its compiler costs a driver as much as some thirty small kernels do.
BATCH = 32
CAVEAT = ""


def describe() -> list[Description]:
    _import_pyopencl()
    from glasswork.devices.opencl.platforms import description, find_devices

    return list(map(description, find_devices()))


def check_compiler(number: int) -> None:
    from glasswork.devices.opencl import platforms, programs

    programs.check_compiler(platforms.find_devices()[number])


def open_gpu(number: int) -> Gpu:
    from glasswork.devices.opencl.device import Device

    return Device(number)


def compile_source(source: str, target: Target) -> bytes:
    _import_pyopencl()
    from glasswork.devices.opencl.programs import compile_for

    return compile_for(source, target)


def _import_pyopencl() -> None:
    check_process("opencl")
    try:
        import_module("pyopencl")
    except ImportError as error:
        raise DeviceError(
            f"the opencl device needs pyopencl ({error}). "
            "Install Glasswork's extra 'opencl', or: pip install pyopencl"
        ) from None
