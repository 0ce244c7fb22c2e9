"""Manages a GPU's primary context, and the lifetimes of what is made in it.

Other libraries in the process, such as PyTorch, share that context. It is current only during a call, so
their thread stays on the device that they chose.
"""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Callable, Container
from functools import partial
from typing import Any

from glasswork.devices.cuda.bindings import driver
from glasswork.errors import Error, GlassworkWarning


class CudaContext:
    def __init__(self, name: str, device: Any) -> None:
        self.name, self.device = name, device
        self.handle = driver("cuDevicePrimaryCtxRetain", device, device=name)
        _when_dropped(self, partial(driver, "cuDevicePrimaryCtxRelease", device, device=name))

    def call(self, function: str, *arguments: object, allow: Container[str] = ()) -> Any:
        """Makes one call in this context. It avoids `with`, since this is most of a run's host time."""
        driver("cuCtxPushCurrent", self.handle, device=self.name)
        try:
            return driver(function, *arguments, device=self.name, allow=allow)
        finally:
            driver("cuCtxPopCurrent", device=self.name)

    def call_current(self, function: str, *arguments: object, allow: Container[str] = ()) -> Any:
        """Makes a call inside a `with` block, which has made this context current."""
        return driver(function, *arguments, device=self.name, allow=allow)

    def __enter__(self) -> None:
        self.call_current("cuCtxPushCurrent", self.handle)

    def __exit__(self, *exception: object) -> None:
        self.call_current("cuCtxPopCurrent")


class Resource:
    """Owns a handle that the function `create` gives, and passes it to `destroy` when dropped."""

    def __init__(self, context: CudaContext, create: str, *arguments: object, destroy: str) -> None:
        self.context = context
        with context:
            self.handle = context.call_current(create, *arguments)
            _when_dropped(self, partial(context.call, destroy, self.handle))


def _when_dropped(owner: object, release: Callable[[], object]) -> None:
    # At exit the driver frees everything itself, and may have shut down already.
    weakref.finalize(owner, _release, release, os.getpid()).atexit = False


def _release(release: Callable[[], object], process: int) -> None:
    if process != os.getpid():  # The child of a fork has the handles, but no driver that knows them.
        return
    try:
        release()
    except Error as error:  # A finaliser has nobody to raise it to.
        warnings.warn(str(error), GlassworkWarning, stacklevel=1)
