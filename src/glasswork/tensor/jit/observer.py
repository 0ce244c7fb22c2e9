"""Sees what a function really does while it is traced, through Python's hook for profilers.

It notes the code that runs, whose globals are watched from then on, and any call whose result no check can
foresee. Comparing two traces would miss those: a clock read in whole seconds gives the same value twice.

A module whose code runs may get two stand-ins among its globals, until the trace ends. Its `type` then gives
`int` for a varying int, and its `sys` notes what is looked up in `sys.modules`.
"""

from __future__ import annotations

import gc
import importlib
import inspect
import sys
from collections import UserDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from logging import Logger
from types import CodeType, FrameType
from typing import Any, Self

from glasswork.support.reading import HeldFile
from glasswork.tensor.jit.constants import has_address
from glasswork.tensor.jit.names import REFLECTION, names_in
from glasswork.tensor.jit.native import LEVEL_QUERIES, is_impure, is_pure_module, is_standard, package_of
from glasswork.tensor.jit.patches import entry_of, is_patch, patchable_slots
from glasswork.tensor.jit.slots import MISSING, Accessor, dict_slot
from glasswork.tensor.lazy.numbers import PlainType

SHOW_ADDRESSES = ("hash", "repr")
# These read clocks and files for their own purposes, and hand nothing of that to their caller.
_SELF_CONTAINED = {"logging", "warnings", "_py_warnings", "importlib", "_frozen_importlib"}
# Python's own modules call these for their own purposes, such as to find cycles.
_INTERNAL = {
    "id",
    "get_ident",
    "exc_info",
    "exception",
    "getrecursionlimit",
    "_getframe",
    "_getframemodulename",
}
_READS_INTERPRETER = {x.__code__ for x in (importlib.import_module, inspect.currentframe, inspect.stack)}
_LOGS = {"debug", "info", "warning", "warn", "error", "exception", "critical", "fatal", "log", "__init__"}
_OPEN_WEIGHTS = HeldFile.__init__.__code__


@dataclass
class Observations:
    """What a function was seen to use, which no walk from the function would find."""

    code: dict[CodeType, dict[str, Any]] = field(default_factory=dict)  # with its globals
    slots: dict[Hashable, Accessor] = field(default_factory=dict)  # modules, and patches
    loggers: dict[Logger, None] = field(default_factory=dict)
    inspected: set[type] = field(default_factory=set)  # of the objects held by code that uses reflection
    uses_addresses: bool = False  # It calls `hash` or `repr`, or a method of a text that holds an address.

    def __len__(self) -> int:
        count = len(self.code) + len(self.slots) + len(self.loggers) + len(self.inspected)
        return count + self.uses_addresses

    def update(self, other: Observations) -> None:
        self.code |= other.code
        self.slots |= other.slots
        self.loggers |= other.loggers
        self.inspected |= other.inspected
        self.uses_addresses |= other.uses_addresses


class Observer:
    def __init__(self, shadows_type: bool) -> None:
        self.seen, self._shadows_type = Observations(), shadows_type
        self.outside: str | None = None  # The name of a function that used state which cannot be watched.
        self.patchable: list[Accessor] = []  # See `patches`.
        self._pure: dict[CodeType, dict[str, Any]] = {}  # the code of pure modules that ran
        self._entries: set[Hashable] = set()  # Glasswork's functions that other code called
        self._shadowed: list[tuple[dict[str, Any], str, object, object]] = []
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
        for scope, name, stand_in, original in self._shadowed:
            if scope.get(name) is stand_in:
                scope[name] = original
                if original is MISSING:
                    del scope[name]
        if self._was_collecting:
            gc.enable()
        self.patchable = list(patchable_slots(self._pure, self.seen.code, self._entries))
        for slot in self.patchable:
            if slot.entry and is_patch(slot.get()):
                self.seen.slots[id(slot.entry[0]), slot.entry[1]] = slot

    def _notice(self, frame: FrameType, event: str, subject: Any) -> None:
        """The subject is the C function that is called, or the result of a Python function."""
        code, scope = frame.f_code, frame.f_globals
        module = scope.get("__name__") or ""
        if module.startswith(("glasswork.", "namedtuple_")):
            if event == "call" and (caller := frame.f_back):
                if code is _OPEN_WEIGHTS:
                    self.outside = "a loader of weights"
                elif (
                    code.co_name != "__del__" and package_of(caller.f_globals.get("__name__")) != "glasswork"
                ):
                    self._entries.add(entry_of(frame))
        elif event == "return":
            if module == "logging" and code.co_name not in _LOGS and _is_for_the_user(frame.f_back):
                self._notice_logging(code, subject)
            elif (code in self.seen.code or code in self._pure) and not REFLECTION.isdisjoint(code.co_names):
                self.seen.inspected.update(map(type, frame.f_locals.values()))
        elif subject is print:  # A notebook's console is Python code, with threads and timers.
            self._printing += 1 if event == "c_call" else -1
        elif event == "call" and not self._printing:
            self._notice_code(frame, module)
        elif event == "c_call" and not self._printing:
            self._notice_builtin(frame, module, subject)

    def _notice_builtin(self, frame: FrameType, module: str, builtin: Any) -> None:
        if builtin is hash or builtin is repr or has_address(getattr(builtin, "__self__", None)):
            self.seen.uses_addresses |= frame.f_code in self.seen.code
        elif is_impure(builtin):
            is_internal = builtin.__name__ in _INTERNAL and is_standard(module) and module != "threading"
            if not is_internal and _is_for_the_user(frame):
                self.outside = builtin.__qualname__

    def _notice_code(self, frame: FrameType, module: str) -> None:
        code, scope = frame.f_code, frame.f_globals
        if code in _READS_INTERPRETER and _is_for_the_user(frame.f_back):
            self.outside = code.co_name
        elif is_pure_module(module):
            if code not in self._pure and _is_for_the_user(frame):
                self._pure[code] = scope
        elif code in self.seen.code or _is_for_the_user(frame):
            self.seen.code[code] = scope if module else {}  # The globals of an `eval` may hold stand-ins.
            names_type = "type" in code.co_names and "type" not in scope
            if self._shadows_type and names_type and not is_standard(module):
                self._shadow(scope, "type", PlainType)
            if "modules" in code.co_names:
                for name in [name for name in code.co_names if scope.get(name) is sys]:
                    self._shadow(scope, name, _Sys(_Modules(self)))
                if "sys" in names_in(code).imports:
                    self.outside = f"{code.co_qualname}, which reads sys.modules"

    def _notice_logging(self, code: CodeType, answer: object) -> None:
        if isinstance(answer, Logger):
            self.seen.loggers[answer] = None
        elif code.co_name not in LEVEL_QUERIES:
            self.outside = f"logging.{code.co_qualname}"

    def _shadow(self, scope: dict[str, Any], name: str, stand_in: object) -> None:
        self._shadowed.append((scope, name, stand_in, scope.get(name, MISSING)))
        scope[name] = stand_in


class _Modules(UserDict[str, Any]):
    """Acts as `sys.modules`, and has each entry watched that is asked for, even a missing one."""

    def __init__(self, observer: Observer) -> None:
        self.data, self._observer = sys.modules, observer

    def __contains__(self, name: Any) -> bool:
        self._observer.seen.slots[name] = dict_slot(self.data, name)
        return name in self.data

    def __getitem__(self, name: str) -> Any:
        self.__contains__(name)
        return self.data[name]

    def __iter__(self) -> Iterator[str]:
        yield from self.copy()

    def __len__(self) -> int:
        return len(self.copy())

    def copy(self) -> Any:
        self._observer.outside = "code that reads all of sys.modules"
        return self.data.copy()


class _Sys:
    """Acts as `sys`, with other `modules`."""

    def __init__(self, modules: _Modules) -> None:
        vars(self)["modules"] = modules

    def __getattr__(self, name: str) -> Any:
        return getattr(sys, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(sys, name, value)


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
