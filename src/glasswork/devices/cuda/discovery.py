"""Finds the driver's GPUs and the target of each, without making a context."""

from __future__ import annotations

from typing import Any

from glasswork.devices.cuda.bindings import CallError, bindings, driver
from glasswork.devices.cuda.compiler import architecture, nvrtc_version
from glasswork.devices.gpu import Description
from glasswork.errors import DeviceError
from glasswork.ir.target import GpuLimits, Target, gpu_target

_NO_DEVICE = (
    "the NVIDIA driver finds no GPU. If there is one, see that CUDA_VISIBLE_DEVICES does not hide it."
)
_LONGEST_NAME = 256
_REGISTERS = 255  # for one thread, on every architecture that NVRTC knows


def describe() -> list[Description]:
    version = _start_driver()
    devices = [driver("cuDeviceGet", number) for number in range(driver("cuDeviceGetCount"))]
    if not devices:
        raise DeviceError(_NO_DEVICE)
    return [Description(_model(x), driver("cuDeviceTotalMem", x), f"CUDA {version}") for x in devices]


def target_of(device: Any) -> Target:
    def attribute(name: str) -> int:
        which = getattr(bindings("driver").CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver("cuDeviceGetAttribute", which, device))

    major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    if (name := architecture(major, minor)) is None:
        raise DeviceError(
            f"{_model(device)} has the compute capability {major}.{minor}, for which {_compiler()} cannot "
            "compile. The device 'opencl' may be able to use it."
        )
    limits = map(attribute, ("MAX_THREADS_PER_BLOCK", "MAX_SHARED_MEMORY_PER_BLOCK", "WARP_SIZE"))
    return cuda_target(name, _model(device), attribute("MULTIPROCESSOR_COUNT"), *limits)


def cuda_target(name: str, model: str, units: int, max_threads: int, shared_bytes: int, warp: int) -> Target:
    gpu = GpuLimits("cuda", max_threads, shared_bytes, warp, has_exchange=True)
    return gpu_target(name, gpu, units=units, model=model, driver=_compiler(), registers=_REGISTERS)


def _start_driver() -> str:
    """Starts the driver, and returns the newest version of CUDA that it runs."""
    needed, _ = nvrtc_version()
    try:
        driver("cuInit", 0)
    except CallError as error:
        if error.code == "CUDA_ERROR_NO_DEVICE":
            raise DeviceError(_NO_DEVICE) from None
        raise
    except RuntimeError:  # With no driver there is no code to return, and the bindings raise.
        raise DeviceError(
            f"cuda needs NVIDIA's driver, which was not found. Install one for CUDA {needed} or newer."
        ) from None
    major, rest = divmod(driver("cuDriverGetVersion"), 1000)
    if major < needed:
        raise DeviceError(
            f"the NVIDIA driver runs CUDA {major}.{rest // 10}, but the code of {_compiler()} needs "
            f"{needed}.0 or newer. Update the driver, or for CUDA 12 use Glasswork's extra 'cuda12'."
        )
    return f"{major}.{rest // 10}"


def _compiler() -> str:
    return "NVRTC {}.{}".format(*nvrtc_version())


def _model(device: Any) -> str:
    name: bytes = driver("cuDeviceGetName", _LONGEST_NAME, device)
    return name.partition(b"\0")[0].decode(errors="replace")
