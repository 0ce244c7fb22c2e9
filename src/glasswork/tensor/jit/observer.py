"""Sees what a function really does while it is traced, through Python's hook for profilers.

It notes the code that runs, whose globals are watched from then on, and any call whose result no check can
foresee. Comparing two traces would miss those: a clock read in whole seconds gives the same value twice.

It also hides stand-ins from `type`. A module whose code runs and names `type` gets a global of that name,
until the trace ends, which gives `int` for a varying int.
"""

from __future__ import annotations

import gc
import importlib
import sys
from types import CodeType, FrameType
from typing import Any, Self

from glasswork.support.reading import HeldFile
from glasswork.tensor.jit.native import is_impure, is_pure_module, is_standard, package_of
from glasswork.tensor.lazy.numbers import PlainType

# These read clocks and files for their own purposes, and hand nothing of that to their caller.
_SELF_CONTAINED = {"logging", "warnings", "_py_warnings", "importlib", "_frozen_importlib"}
_IMPORT_MODULE = importlib.import_module.__code__
_OPEN_WEIGHTS = HeldFile.__init__.__code__


class Observer:
    def __init__(self) -> None:
        self.ran: dict[CodeType, dict[str, Any]] = {}  # The code that may have state, with its globals.
        self.outside: str | None = None  # The name of a function that used state which cannot be watched.
        self._shadowed: list[dict[str, Any]] = []
        self._printing = 0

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
        for scope in self._shadowed:
            if scope.get("type") is PlainType:
                del scope["type"]
        if self._was_collecting:
            gc.enable()

    def _notice(self, frame: FrameType, event: str, function: Any) -> None:
        code, scope = frame.f_code, frame.f_globals
        if code is _OPEN_WEIGHTS:
            self.outside = "a loader of weights"
        module = scope.get("__name__") or ""
        if event == "return" or module.startswith(("glasswork.", "namedtuple_")):
            return
        if function is print:  # A notebook's console is Python code, with threads and timers.
            self._printing += 1 if event == "c_call" else -1
        elif event == "call" and not self._printing and not is_pure_module(module):
            self._notice_code(frame, module)
        elif event == "c_call" and not self._printing and is_impure(function):
            # `copy`, `json` and `repr` call these only to find cycles.
            finds_cycles = (
                function.__name__ in ("id", "get_ident") and is_standard(module) and module != "threading"
            )
            if not finds_cycles and _is_for_the_user(frame):
                self.outside = function.__qualname__

    def _notice_code(self, frame: FrameType, module: str) -> None:
        code, scope = frame.f_code, frame.f_globals
        if code is _IMPORT_MODULE and _is_for_the_user(frame.f_back):
            self.outside = "import_module"
        elif code in self.ran or _is_for_the_user(frame):
            self.ran[code] = scope if module else {}  # The globals made for an `eval` may hold stand-ins.
            if "type" in code.co_names and "type" not in scope and not is_standard(module):
                scope["type"] = PlainType
                self._shadowed.append(scope)


def _is_for_the_user(frame: FrameType | None) -> bool:
    """Says whether the traced function asked for this work, and not Glasswork, a logger or an import."""
    is_asked = False
    while frame is not None and frame.f_globals.get("__name__") != "glasswork.tensor.jit.effects":
        package = package_of(frame.f_globals.get("__name__"))
        if package in _SELF_CONTAINED or (package == "glasswork" and not is_asked):
            return False
        is_asked = is_asked or not is_standard(package)
        frame = frame.f_back
    return True
