"""Finds the OpenCL devices of this machine, and what they can do."""

from __future__ import annotations

from contextlib import suppress
from functools import cache

import pyopencl as cl

from glasswork.devices.gpu import Description
from glasswork.errors import DeviceError
from glasswork.ir.target import GpuLimits, Target, gpu_target

_USUAL_SUBGROUP = 32
# These read through a texture cache that is larger or faster than what buffers get.
_MOBILE = ("adreno", "mali", "powervr")


@cache
def find_devices() -> list[cl.Device]:
    """Returns the usable devices with true GPUs first, so that one of them is `opencl:0`."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    if not platforms:
        raise DeviceError(
            "no OpenCL driver is installed. Install your GPU's, "
            "or one that runs on the CPU: apt install pocl-opencl-icd, or pip install 'pyopencl[pocl]'"
        )
    devices = [device for platform in platforms for device in _usable(platform)]
    if not devices:
        names = ", ".join(platform.name.strip() for platform in platforms)
        raise DeviceError(f"no OpenCL driver has a device that can compile kernels. The drivers are {names}.")
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


def description(device: cl.Device) -> Description:
    driver = f"{device.platform.name.strip()} {device.driver_version.strip()}"
    return Description(device.name.strip(), device.global_mem_size, driver)


def context_of(device: cl.Device) -> cl.Context:
    """Returns the context that a platform's devices share, which lets them copy to each other."""
    return _context(device.platform)


def target_of(device: cl.Device) -> Target:
    has_images = bool(device.image_support)
    limits = GpuLimits(
        "opencl",
        max_threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        shared_bytes=device.local_mem_size,
        subgroup=_subgroup(device),
        has_float64="cl_khr_fp64" in device.extensions.split(),
        image_width=device.image2d_max_width if has_images else 0,
        image_height=device.image2d_max_height if has_images else 0,
        prefers_images=has_images and any(name in device.name.lower() for name in _MOBILE),
    )
    model, _, driver = description(device)
    return gpu_target("opencl", limits, units=device.max_compute_units, model=model, driver=driver)


def _usable(platform: cl.Platform) -> list[cl.Device]:
    try:
        return [device for device in platform.get_devices() if device.available and device.compiler_available]
    except cl.Error:  # One driver without its hardware must not hide the others.
        return []


@cache
def _context(platform: cl.Platform) -> cl.Context:
    return cl.Context(_usable(platform))


def _subgroup(device: cl.Device) -> int:
    """Returns the subgroup's width, which before OpenCL 3.0 only a vendor's extension or a kernel tells."""
    for query in ("WARP_SIZE_NV", "WAVEFRONT_WIDTH_AMD", "PREFERRED_WORK_GROUP_SIZE_MULTIPLE"):
        with suppress(cl.Error, AttributeError):
            size = device.get_info(getattr(cl.device_info, query))
            if isinstance(size, int) and size.bit_count() == 1:
                return size
    return _USUAL_SUBGROUP
