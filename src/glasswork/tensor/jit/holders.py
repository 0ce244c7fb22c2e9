"""Opens the objects that hold something besides their attributes, such as a bound method or a `partial`."""

from __future__ import annotations

import gc
import re
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from operator import attrgetter, call, itemgetter, methodcaller
from types import BuiltinMethodType, GenericAlias, MappingProxyType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from glasswork.tensor.custom import Custom
from glasswork.tensor.jit.slots import MISSING, Accessor

_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_CONTENTS: dict[Any, Callable[[Any], Sequence[object]]] = {
    (MethodType, staticmethod, classmethod, property): lambda x: [
        getattr(x, name, None) for name in ("__self__", "__func__", "fget", "fset")
    ],
    # A module is given in brackets, since its bare name would pass for the name of an attribute.
    (BuiltinMethodType, MethodWrapperType): lambda x: [
        f"<{x.__module__}>"
        if isinstance(x.__self__, ModuleType) and hasattr(x, "__module__")
        else x.__self__,
        x.__qualname__,
    ],
    partial: lambda x: [x.func, x.args, x.keywords],
    Custom: lambda x: [x.name, x.gradient, x.shape],  # The function itself runs on each call.
    (*_VIEWS, slice, itemgetter, methodcaller, ContextVar): gc.get_referents,
    # An annotation such as `type[Layer]` is not taken for an alias of `type`.
    GenericAlias: lambda x: [x.__args__, None if x.__origin__ is type else x.__origin__],
    np.ufunc: lambda x: [x.__name__, *filter(callable, gc.get_referents(x))],
    (attrgetter, methodcaller): lambda x: [repr(x), *re.findall(r"\w+", repr(x))],
}
_REFERENCES: dict[Any, Callable[[Any], object]] = {
    ContextVar: lambda variable: variable.get(MISSING),
    threading.local: vars,
    weakref.ref: call,
    defaultdict: attrgetter("default_factory"),
}


def contents_of(x: object) -> list[object]:
    """Returns what an object holds for good."""
    return [part for kind, get in _CONTENTS.items() if isinstance(x, kind) for part in get(x)]


def references_of(x: object) -> list[Accessor]:
    """Returns the places in an object whose contents may be replaced."""
    return [Accessor(partial(get, x)) for kind, get in _REFERENCES.items() if isinstance(x, kind)]
