"""Lets an assignment to an unnamed view, as in `x[0][1] = 5` or `x.T[0] = 5`, reach the tensor behind it.

Tensors share no elements, so a view only remembers how it was cut from its base. It refers to the base
weakly: a base that was kept alive would have to be computed and stored, and could not be fused away.
"""

from __future__ import annotations

import dis
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from glasswork.errors import InputError

T = TypeVar("T", bound="Viewable")

_LONGEST_CHAIN = 16  # A loop such as `x = x.T` must not remember all its passes.
_STORES = frozenset(dis.opmap[name] for name in ("STORE_SUBSCR", "STORE_SLICE") if name in dis.opmap)
_BORROWS_LOCALS = "LOAD_FAST_BORROW" in dis.opmap  # From Python 3.14, using a local may add no reference.


class Viewable(Protocol):
    @property
    def view(self) -> View[Self] | None: ...


class View(NamedTuple, Generic[T]):
    base: weakref.ref[T]
    get: Callable[[T], T]  # from the base to the view
    put: Callable[[T, T], T]  # from the base and the view's new elements to the new base
    outer: View[T] | None  # the base's own view
    depth: int


def view_of(base: T, get: Callable[[T], T], put: Callable[[T, T], T]) -> View[T]:
    outer = base.view if base.view and base.view.depth < _LONGEST_CHAIN else None
    return View(weakref.ref(base), get, put, outer, outer.depth + 1 if outer else 1)


def change_base(view: View[T] | None, change: Callable[[T], T]) -> tuple[T, T]:
    """Returns the nearest tensor behind the view that still exists, and what the change makes of it."""
    if view is None:
        raise InputError(
            "this assignment would be lost, since it is to a temporary copy. Index the tensor itself once, "
            "as in `x[mask, 0] = value` for `x[mask][:, 0] = value`, or give the copy a name"
        )

    def change_through(base: T) -> T:
        return view.put(base, change(view.get(base)))

    base = view.base()
    return change_base(view.outer, change_through) if base is None else (base, change_through(base))


def is_temporary(target: object) -> bool:
    """Says, for `__setitem__`, whether only the assigning statement refers to `target`."""
    if sys.getrefcount(target) > _Probe.references:
        return False
    frame = sys._getframe(1).f_back
    # Anything but a statement, such as a call of the method by name, counts its references otherwise.
    if frame is None or frame.f_code.co_code[frame.f_lasti] not in _STORES:
        return False
    return not (_BORROWS_LOCALS and id(target) in map(id, frame.f_locals.values()))


def is_looping(frame: FrameType | None) -> bool:
    """Says whether a `for` in this frame is asking for its next item."""
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == dis.opmap["FOR_ITER"]


class _Probe:
    """Measures how many references to a temporary `is_temporary` sees in this version of Python."""

    references = 0

    def __setitem__(self, key: int, value: int) -> None:
        _Probe.references = (lambda target: sys.getrefcount(target))(self)


_Probe()[0] = 0
