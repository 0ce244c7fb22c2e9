"""Sees what a function really does while it is traced, through Python's hook for profilers.

It notes the code that runs, whose globals are watched from then on, and any call that reads the world outside
the process. Comparing two traces would miss those: a clock read in whole seconds gives the same value twice.
"""

from __future__ import annotations

import gc
import os
import sys
from types import CodeType, FrameType, ModuleType
from typing import Any, Self

from glasswork.support.reading import HeldFile

# The functions and methods, written in C, whose results depend on more than their arguments.
_OUTSIDE_MODULES = {
    *("time", "posix", "select", "mmap", "sqlite3"),
    *("_socket", "_queue", "_random", "_multiprocessing"),
}
_OUTSIDE_NAMES = {
    *("open", "read", "readline", "readlines", "readinto", "fromfile", "input", "now", "utcnow", "today"),
    *("start_new_thread", "start_joinable_thread", "locked", "rand", "randn", "randint", "randperm"),
}
_PURE_NAMES = {"fspath", "_path_normpath", "_path_splitroot_ex"}  # `os.path.join` and its like call these.
# These read clocks and files for their own purposes, and hand nothing of that to their caller.
_SELF_CONTAINED = {"logging", "warnings", "_py_warnings", "importlib", "_frozen_importlib"}
_READ_ENVIRONMENT = type(os.environ).__getitem__.__code__
_OPEN_WEIGHTS = HeldFile.__init__.__code__


class Observer:
    def __init__(self) -> None:
        self.ran: dict[CodeType, str] = {}  # The code of users and libraries, with the name of its module.
        self.outside: str | None = None  # The name of a function that read the world outside.

    def __enter__(self) -> Self:
        # The finalisers of unrelated garbage would pass for code that the function runs.
        self._was_collecting = gc.isenabled()
        gc.disable()
        self._previous: Any = sys.getprofile()
        sys.setprofile(self._notice)
        return self

    def __exit__(self, *_: object) -> None:
        if hasattr(self._previous, "enable"):  # Up to Python 3.11 cProfile has the hook, and is no function.
            self._previous.enable()
        else:
            sys.setprofile(self._previous)
        if self._was_collecting:
            gc.enable()

    def _notice(self, frame: FrameType, event: str, function: Any) -> None:
        if frame.f_code is _OPEN_WEIGHTS:
            self.outside = "a loader of weights"
        if "return" in event or (module := frame.f_globals.get("__name__") or "").startswith("glasswork."):
            return
        if event == "c_call":
            if reads_outside(function) and _is_for_the_user(frame):
                self.outside = function.__qualname__
        elif frame.f_code is _READ_ENVIRONMENT and _is_for_the_user(frame):
            self.ran[os.getenv.__code__] = "os"  # This code names the global `environ`.
        elif not is_standard(module) and frame.f_code not in self.ran and _is_for_the_user(frame):
            self.ran[frame.f_code] = module


def reads_outside(builtin: Any) -> bool:
    """Says whether a C function reads a clock, a file, a queue or a source of random numbers."""
    owner, name = builtin.__self__, builtin.__name__
    homes = [owner.__name__] if isinstance(owner, ModuleType) else [x.__module__ for x in type(owner).__mro__]
    return name in _OUTSIDE_NAMES or (name not in _PURE_NAMES and not _OUTSIDE_MODULES.isdisjoint(homes))


def package_of(module: str | None) -> str:
    return str(module).partition(".")[0]


def is_standard(module: str) -> bool:
    """Says whether a module is Python's or NumPy's, whose code is taken to depend on arguments alone."""
    return package_of(module) in sys.stdlib_module_names or package_of(module) == "numpy"


def _is_for_the_user(frame: FrameType | None) -> bool:
    """Says whether the traced function asked for this work, and not Glasswork, a logger or an import."""
    callers = []
    while frame is not None and frame.f_globals.get("__name__") != "glasswork.tensor.jit.effects":
        callers.append(package_of(frame.f_globals.get("__name__")))
        frame = frame.f_back
    nearest = next((package for package in callers if not is_standard(package)), None)
    return nearest != "glasswork" and _SELF_CONTAINED.isdisjoint(callers)
