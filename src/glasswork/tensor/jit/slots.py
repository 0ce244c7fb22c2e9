"""The places where Python keeps what a jitted function can reach, and fast ways to see them change."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import repeat
from operator import call, is_, setitem
from typing import Any, NamedTuple

import numpy as np

from glasswork.ir.dtype import Array
from glasswork.support.console import warn
from glasswork.tensor.lazy.host import is_frozen

MISSING = object()

# In bytes. Up to the first size, a copy is the fastest way to compare. The second takes a millisecond.
_SMALL, _LARGE = 1 << 14, 16 << 20


class Accessor(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], None] | None = None
    entry: tuple[dict[Any, Any], Hashable] | None = None  # the dict and the key, if it is in one
    varies: bool = False  # Its owner says that the number here changes from call to call.


def dict_slot(table: dict[Any, Any], key: Hashable) -> Accessor:
    return Accessor(partial(dict.get, table, key, MISSING), partial(setitem, table, key), (table, key))


def member_slot(owner: object, member: Any) -> Accessor:
    """Returns one of an object's `__slots__`. A subclass may have put a property under the same name."""

    def get() -> Any:
        try:
            return member.__get__(owner)
        except AttributeError:
            return MISSING

    return Accessor(get, partial(member.__set__, owner))


def attribute_slot(owner: object, name: str) -> Accessor:
    return Accessor(partial(getattr, owner, name, MISSING), partial(setattr, owner, name))


def reader(slots: list[Accessor]) -> Callable[[], list[Any]]:
    """Sorts the slots, and returns a function that reads them all.

    A model has thousands, nearly all in dicts, and its weights push them out of the cache between calls.
    Flat lists touch far less memory than a `get` for each.
    """
    slots.sort(key=lambda slot: slot.entry is None)
    tables: Sequence[Any] = [slot.entry[0] for slot in slots if slot.entry]
    keys = [slot.entry[1] for slot in slots if slot.entry]
    others, missing = [slot.get for slot in slots if not slot.entry], repeat(MISSING)
    if others:
        return lambda: [*map(dict.get, tables, keys, missing), *map(call, others)]
    return (lambda: [*map(dict.get, tables, keys, missing)]) if slots else list


def comparer(slots: Sequence[Accessor]) -> Callable[[], bool]:
    """Returns a function that says whether these entries of dicts are still what they are now.

    The items of an entry count too if it is a table, like the one that `copyreg.pickle` fills, and no cache.
    """
    tables: Sequence[Any] = [slot.entry[0] for slot in slots if slot.entry]
    keys = [slot.entry[1] for slot in slots if slot.entry]
    held: list[Any] = [
        copy(x) if type(x) in (dict, list, set) and "cache" not in str(key).lower() else x
        for key, x in zip(keys, map(dict.get, tables, keys), strict=True)
    ]

    def is_same() -> bool:
        try:
            return [*map(dict.get, tables, keys)] == held  # This is faster than `is` on each.
        except (ValueError, TypeError):  # An array has been replaced.
            return False

    return is_same


def elements_of(x: Any) -> Array | None:
    """Returns the elements of an array of numbers on the host, and None for anything else."""
    if isinstance(x, np.ndarray | np.void | memoryview):
        return None if np.asarray(x).dtype.hasobject else np.asarray(x)
    with suppress(BufferError, TypeError, ValueError):
        return np.frombuffer(x, np.uint8)  # Any buffer counts, such as a ctypes value or shared memory.
    if hasattr(type(x), "__dlpack__"):
        with suppress(BufferError, RuntimeError, TypeError, ValueError):
            return np.from_dlpack(x.detach() if hasattr(x, "detach") else x)  # PyTorch's parameters need it.
    return None


def watch_elements(x: Any, now: Array) -> tuple[Hashable, Callable[[], object]]:
    """Returns a token for an array's elements, and a function whose result changes when they do."""
    if now is x and now.nbytes <= _SMALL:
        return (now.dtype, now.shape, now.tobytes()), lambda: (now.dtype, now.shape, now.tobytes())
    if isinstance(x, np.ndarray) and is_frozen(x):
        return (Identities([x]), x.dtype, x.shape), lambda: (is_frozen(x), x.dtype, x.shape)
    if now.nbytes >= _LARGE:
        warn(
            f"a jitted function can reach an array of shape {now.shape}, which each call must check for "
            "changes. To save that time, make it a tensor, an argument, or a read-only array in memory."
        )
    form, before = (now.dtype, now.shape), now.tobytes()

    def is_same() -> bool:
        found: Any = np.asarray(elements_of(x), order="C")
        # `startswith` is a `memcmp`, which `==` is not.
        return (found.dtype, found.shape) == form and before.startswith(found.reshape(-1).view(np.uint8))

    return (form, hashlib.sha256(before).digest()), is_same


class Identities:
    """A key that compares its items by identity. It keeps them alive, so that their ids are not reused."""

    def __init__(self, items: Any) -> None:
        self.items = [*items, *items.values()] if isinstance(items, dict) else list(items)

    def __eq__(self, other: Any) -> bool:
        is_like = isinstance(other, Identities) and len(other.items) == len(self.items)
        return is_like and all(map(is_, self.items, other.items))

    def __hash__(self) -> int:
        return len(self.items)
