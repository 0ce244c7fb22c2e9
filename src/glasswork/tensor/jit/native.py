"""Says what a trace may use, of Python's own modules and of code written in C, and still be reused.

No check can look inside C code. So all of it is taken to hide state, except for the modules listed here.
"""

from __future__ import annotations

import struct
import sys
from functools import lru_cache
from types import BuiltinMethodType, CellType, FrameType, MemberDescriptorType
from typing import Any

# Their functions depend on arguments alone, whatever they cache, and their objects are constant or watched.
_PURE_MODULES = {
    *("builtins", "types", "typing", "abc", "enum", "dataclasses", "copy", "copyreg", "weakref", "inspect"),
    *("operator", "functools", "itertools", "contextlib", "contextvars", "collections", "collections_abc"),
    *("math", "cmath", "numbers", "fractions", "statistics", "bisect", "heapq", "array", "struct"),
    *("re", "sre", "string", "textwrap", "json", "codecs", "encodings", "binascii", "unicodedata"),
    *("datetime", "warnings", "numpy", "ml_dtypes"),
}
# These are the exceptions among their functions. NumPy keeps its handling of errors in `extobj`.
IMPURE_NAMES = (
    *("open", "input", "breakpoint", "id", "__import__", "fromfile", "tofile", "_get_extobj_dict"),
    *("now", "utcnow", "today", "fromtimestamp", "timestamp", "astimezone", "strftime", "__subclasses__"),
)
# Other modules have a few that are as harmless. A lock has state, but only its other methods show that.
_PURE_NAMES = {
    *("fspath", "_path_normpath", "_path_splitroot_ex", "intern", "allocate_lock", "__enter__", "__exit__")
}
_PURE_CLASSES = {"_thread.lock", "_thread.RLock", "_thread._local", "torch.dtype", "torch.device"}
LEVEL_QUERIES = ("isEnabledFor", "getEffectiveLevel")  # `Captures` watches what a logger answers to these.
MACHINERY = ("glasswork.tensor.", "glasswork.random")  # Their state is no concern of a trace's.
_CONSOLE_METHODS = ("write", "writelines", "flush", "isatty")  # The answer of the last is watched.
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_POINTER = struct.calcsize("P")


def is_impure(builtin: Any) -> bool:
    """Says whether something is a C function that may read or change more than its arguments."""
    if not isinstance(builtin, BuiltinMethodType):
        return False
    owner, name = builtin.__self__, builtin.__name__
    if name in _PURE_NAMES or (is_console(owner) and name in _CONSOLE_METHODS):
        return False
    kinds = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    home = next((kind for kind in kinds if name in vars(kind)), type(owner))
    return name in IMPURE_NAMES or not is_pure_module(builtin.__module__ or _module_of(home))


def is_opaque(x: object) -> bool:
    """Says whether an object may have state that is not among its attributes, items or elements.

    No hook reports the call of a class, so a class of such objects counts too. A class of arrays does not.
    """
    base = _native_base(x if isinstance(x, type) else type(x))
    if base is None or f"{base.__module__}.{base.__name__}" in _PURE_CLASSES:
        return False
    is_cython = base.__name__ in ("cython_function_or_method", "fused_cython_function")
    if isinstance(x, type):
        return not (is_cython or is_pure_module(_module_of(base)) or hasattr(x, "__dlpack__"))
    if isinstance(x, BaseException | CellType | FrameType):
        return True
    return not is_pure_module(x.__module__ if is_cython else _module_of(base))


def is_immutable(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def is_console(x: object) -> bool:
    return x is not None and (x is sys.stdout or x is sys.stderr)


def is_pure_module(module: str | None) -> bool:
    is_listed = package_of(module).lstrip("_") in _PURE_MODULES and is_standard(module)
    return is_listed and module != "numpy._core.arrayprint"  # It has the options for printing.


def is_standard(module: str | None) -> bool:
    """Says whether a module is Python's or NumPy's."""
    return (package := package_of(module)) in sys.stdlib_module_names or package in ("numpy", "ml_dtypes")


def is_foreign(module: str | None) -> bool:
    """Says whether a module is the user's or a library's, and so neither standard nor Glasswork's."""
    return not is_standard(module) and package_of(module) != "glasswork"


def is_readable(module: str) -> bool:
    """Says whether `Captures` reads the code of a module's classes and functions."""
    return not is_standard(module) and not str(module).startswith(MACHINERY)


def package_of(module: str | None) -> str:
    return str(module).partition(".")[0]


def _module_of(kind: type) -> str | None:
    """Returns a class's module, or None for an extension's class that only claims to be a builtin."""
    return None if kind.__module__ == "builtins" and kind.__flags__ & _HEAP_TYPE else kind.__module__


@lru_cache(1024)
def _native_base(kind: type) -> type | None:
    """Returns the first base class whose instances are larger than their attributes account for."""
    for base in reversed(kind.__mro__):
        members = [x for each in base.__mro__ if "__slots__" in vars(each) for x in vars(each).values()]
        fields = sum(isinstance(x, MemberDescriptorType) for x in members)
        fields += (base.__dictoffset__ > 0) + (base.__weakrefoffset__ > 0)
        if base.__basicsize__ > object.__basicsize__ + fields * _POINTER:
            return base
    return None
