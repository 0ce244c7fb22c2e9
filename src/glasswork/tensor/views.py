"""Remembers how a view was cut from its base, since tensors share no elements.

An assignment to an unnamed view, as in `x[0][1] = 5` or `x.T[0] = 5`, is made to the base instead. One to any
other view disputes that part of the base (lazy/disputes.py). So if a temporary is not recognised as one, the
outcome is an error and not a lost write.

A view refers to its base weakly: a base that was kept alive would have to be computed and stored, and could
not be fused away.
"""

from __future__ import annotations

import dis
import sys
import weakref
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from glasswork.errors import InputError
from glasswork.tensor.lazy.disputes import Region
from glasswork.tensor.lazy.values import Value, tracing

T = TypeVar("T", bound="Viewable")

_LONGEST_CHAIN = 16  # A loop such as `x = x.T` must not remember all its passes.
_STORES = frozenset(dis.opmap[name] for name in ("STORE_SUBSCR", "STORE_SLICE") if name in dis.opmap)
_BORROWS_LOCALS = "LOAD_FAST_BORROW" in dis.opmap  # From Python 3.14, using a local may add no reference.


class Viewable(Protocol):
    held: Value

    @property
    def view(self) -> View[Self] | None: ...


class View(NamedTuple, Generic[T]):
    base: weakref.ref[T]
    get: Callable[[T], T]  # from the base to the view
    put: Callable[[T, T], T]  # from the base and the view's new elements to the new base
    outer: View[T] | None  # the base's own view
    depth: int
    cuts: tuple[tuple[weakref.ref[T], Region], ...]  # where it lies in each tensor behind it, the base last
    is_element: bool  # NumPy would give a scalar, on which `+=` makes a new one.

    def behind(self) -> list[tuple[T, Region]]:
        """Returns the tensors behind the view that still exist, the nearest last, and its region in each."""
        return [(tensor, region) for ref, region in self.cuts if (tensor := ref()) is not None]


def view_of(
    base: T, region: Region, get: Callable[[T], T], put: Callable[[T, T], T], is_element: bool = False
) -> View[T]:
    # What lies behind a jitted function's argument differs from call to call.
    outer = base.view if base.held.tracer is tracing.get() else None
    cuts = [cut for cut in outer.cuts if cut[0]() is not None][:_LONGEST_CHAIN] if outer else []
    if outer and outer.depth == _LONGEST_CHAIN:
        outer = None
    ref = weakref.ref(base)
    return View(ref, get, put, outer, outer.depth + 1 if outer else 1, (*cuts, (ref, region)), is_element)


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


class _Probe:
    """Measures how many references to a temporary `is_temporary` sees in this version of Python."""

    references = 0

    def __setitem__(self, key: int, value: int) -> None:
        _Probe.references = (lambda target: sys.getrefcount(target))(self)


_Probe()[0] = 0
