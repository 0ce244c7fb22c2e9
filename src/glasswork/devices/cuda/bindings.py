"""Makes every call to NVIDIA's bindings, so that no return code goes unchecked.

Each of their functions returns a tuple: the code, and then the results.
"""

from __future__ import annotations

from collections.abc import Container
from functools import cache
from importlib import import_module
from typing import Any

from glasswork.errors import DeviceError, OutOfMemoryError

INSTALL = "Install Glasswork with the extra 'cuda', as in `pip install '.[cuda]'`, or 'cuda12' for CUDA 12."


class CallError(DeviceError):
    """Reports a failed call. `code` is the name that NVIDIA's documentation has for the reason."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


@cache
def bindings(library: str) -> Any:
    """Returns the module for "driver" or "nvrtc". The library itself is loaded by the first call."""
    try:
        return import_module(f"cuda.bindings.{library}")
    except ImportError as error:
        raise DeviceError(f"cuda needs the package cuda-bindings ({error}). {INSTALL}") from None


def driver(function: str, *arguments: object, device: str = "cuda", allow: Container[str] = ()) -> Any:
    """Calls the driver, and returns None, one result or a list. A code in `allow` counts as success."""
    code, *results = getattr(bindings("driver"), function)(*arguments)
    if code and code.name not in allow:
        if code.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise OutOfMemoryError(f"{device} is out of memory: {function} failed.")
        raise CallError(f"{device}: {function} failed with {code.name}{_explanation(code)}.", code.name)
    return _unwrapped(results)


def nvrtc(function: str, *arguments: object) -> Any:
    code, *results = getattr(bindings("nvrtc"), function)(*arguments)
    if code:
        if code.name == "NVRTC_ERROR_OUT_OF_MEMORY":
            raise OutOfMemoryError(f"NVRTC is out of memory: {function} failed.")
        raise CallError(f"cuda: {function} failed with {code.name}.", code.name)
    return _unwrapped(results)


def _unwrapped(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else results or None


def _explanation(code: object) -> str:
    failed, text = bindings("driver").cuGetErrorString(code)
    return "" if failed else f" ({text.decode()})"
