"""Turns pyopencl's errors into Glasswork's."""

from __future__ import annotations

import pyopencl as cl

from glasswork.errors import DeviceError, OutOfMemoryError

_NO_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


class Reporting:
    """Translates errors in driver calls. Any may run out of memory, as buffers are allocated lazily."""

    def __init__(self, device: str) -> None:
        self._device = device

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, cl.Error):
            if error.code in _NO_MEMORY:
                raise OutOfMemoryError(f"{self._device} has run out of memory: {error}.") from None
            raise DeviceError(f"{self._device}: {error}.") from None
