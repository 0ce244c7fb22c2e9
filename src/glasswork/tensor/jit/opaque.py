"""How to see a change in the objects of the standard library and of NumPy, which hide what they hold."""

from __future__ import annotations

import array
import gc
import hashlib
import random
import threading
import weakref
from collections import ChainMap, UserDict, UserList
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from operator import attrgetter
from types import BuiltinMethodType, MappingProxyType, MethodWrapperType
from typing import Any

import numpy as np

from glasswork.ir.dtype import Array
from glasswork.support.console import warn
from glasswork.tensor.lazy import tree
from glasswork.tensor.lazy.host import is_frozen

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)

# In bytes. Up to the first, a copy is the fastest way to compare. The second takes a millisecond.
_SMALL, _LARGE = 1 << 14, 16 << 20
_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_OPENERS: dict[Any, Callable[[Any], object]] = {
    _VIEWS: lambda view: gc.get_referents(view)[0],  # They have no attribute for the dict behind them.
    (BuiltinMethodType, MethodWrapperType): attrgetter("__self__"),
    (UserDict, UserList): attrgetter("data"),
    ChainMap: attrgetter("maps"),
    ContextVar: lambda variable: variable.get(None),
    threading.local: vars,
    weakref.ref: lambda reference: reference(),
}


def inside(x: object) -> Callable[[], object] | None:
    """A way to get at the one object that `x` stands for, if it is of that kind."""
    return next((partial(opener, x) for kinds, opener in _OPENERS.items() if isinstance(x, kinds)), None)


def has_elements(x: object) -> bool:
    """Whether it is an array on the host whose elements can change."""
    if isinstance(x, np.ndarray):
        return not x.dtype.hasobject and (x.nbytes <= _SMALL or not is_frozen(x))
    if hasattr(type(x), "__dlpack__"):
        with suppress(BufferError, RuntimeError, TypeError, ValueError):
            return _as_array(x) is not None
    return isinstance(x, array.array | bytearray)


def watch_elements(x: Any) -> tuple[Hashable, Callable[[], object]]:
    """A token for an array's elements, and a function whose result changes when they do."""
    now = _as_array(x)
    before = now.tobytes()
    if now is x and now.nbytes <= _SMALL:
        return (now.dtype, now.shape, before), now.tobytes
    if now.nbytes >= _LARGE:
        warn(
            f"a jitted function can reach an array of shape {now.shape}, which each call must check for "
            "changes. To save that time, make it a tensor, an argument, or read-only."
        )

    def is_same() -> bool:
        found: Any = np.ascontiguousarray(_as_array(x)).reshape(-1).view(np.uint8)
        return len(found) == len(before) and before.startswith(found)  # a `memcmp`, which `==` is not

    return (now.dtype, now.shape, hashlib.sha256(before).digest()), is_same


def random_states(generators: Sequence[Any]) -> list[object]:
    """Of these, and of the ones behind the functions of `random` and `numpy.random`."""
    return [random.getstate(), *map(_state, [np.random, *generators])]


def _state(generator: Any) -> object:
    if isinstance(generator, random.SystemRandom):
        return object()  # Nothing shows whether it was drawn from.
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_modern = isinstance(generator, np.random.Generator)
    state = generator.bit_generator.state if is_modern else generator.get_state(legacy=False)
    return [np.asarray(part).tolist() for part in tree.leaves(state)]


def _as_array(x: Any) -> Array:
    return np.asarray(x) if isinstance(x, np.ndarray | array.array | bytearray) else np.from_dlpack(x)
