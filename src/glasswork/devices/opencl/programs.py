"""Compiles source to a storable binary, and loads it. OpenCL's only compiler is a device's own."""

from __future__ import annotations

from functools import lru_cache

import pyopencl as cl

from glasswork.devices.opencl.failures import Reporting
from glasswork.devices.opencl.platforms import context_of, description, find_devices
from glasswork.errors import DeviceError
from glasswork.ir.target import Target

_POCL = "Portable Computing Language"
_FOR_POCL = (
    "The PoCL that pip installs fails on CPUs that are newer than it is. Install the system's "
    "(apt install pocl-opencl-icd), and remove pip's (pip uninstall pocl-binary-distribution)"
)
# PoCL keeps its machine code in a cache of its own. Asked for a binary, it compiles each kernel once more,
# for groups of any size, and then never runs that. So there the source stands in for the binary.
_CACHES_FOR_ITSELF = (_POCL,)
_SOURCE = b"// source\n"
_TRIVIAL = "kernel void trivial(global int *x) { *x = 1; }"
_PROGRAMS_KEPT = 64  # until they are loaded, which mostly follows at once


def compile_for(source: str, target: Target) -> bytes:
    device = next((x for x in find_devices() if description(x)[::2] == (target.cpu, target.features)), None)
    if device is None:
        raise DeviceError(f"code for {target.cpu} under {target.features} can be compiled only there.")
    with Reporting("opencl"):
        program = _from_source(device, source)
        if device.platform.name in _CACHES_FOR_ITSELF:
            return _SOURCE + source.encode()
        # There is one for each device of the context, and only this one's is not empty.
        binaries: list[bytes] = program.get_info(cl.program_info.BINARIES)  # type: ignore[assignment]
        return bytes(max(binaries, key=len))


def check_compiler(device: cl.Device) -> None:
    """Raises a `DeviceError` if the driver cannot compile any kernel at all."""
    try:
        _build(device, _TRIVIAL)
    except cl.Error as error:
        model, _, driver = description(device)
        reasons = [line.strip() for line in str(error).splitlines() if "error:" in line] or [str(error)]
        remedy = _FOR_POCL if device.platform.name == _POCL else "Update or reinstall the driver"
        raise DeviceError(
            f"the OpenCL driver {driver} is at fault: it cannot compile even a trivial kernel for {model} "
            f"({reasons[0]}). {remedy}."
        ) from None


def load_program(device: cl.Device, binary: bytes) -> cl.Program:
    if binary.startswith(_SOURCE):
        return _from_source(device, binary.removeprefix(_SOURCE).decode())
    program = cl.Program(context_of(device), [device], [binary])
    program.build(_options(device), [device])
    return program


@lru_cache(_PROGRAMS_KEPT)
def _from_source(device: cl.Device, source: str) -> cl.Program:
    try:
        return _build(device, source)
    except cl.RuntimeError as error:
        check_compiler(device)
        raise RuntimeError(f"{device.name} cannot compile a kernel: {error}") from None


def _build(device: cl.Device, source: str) -> cl.Program:
    program = cl.Program(context_of(device), source)
    program.build(_options(device), [device], cache_dir=False)  # type: ignore[arg-type]
    return program


def _options(device: cl.Device) -> list[str]:
    """Returns the build options. Without the last, a division may be 2.5 ulp off."""
    is_exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return ["-cl-std=CL1.2", "-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if is_exact else [])]
