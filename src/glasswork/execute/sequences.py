"""The operations on sequences that are held between segments. They move arrays, and compute nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from glasswork.errors import BoundsError, DTypeError, Error, ShapeError
from glasswork.execute.results import on_host
from glasswork.ir.dtype import Array
from glasswork.program.segments import SequenceStep


def run_step(step: SequenceStep, held: Mapping[str, Sequence[Array]], arrays: Mapping[str, Any]) -> Any:
    """Returns the step's result, which is an array or a new list. No operand is changed."""
    operands = [on_host(arrays[name]) for name in step.arrays]
    sequences = [held[step.sequence]] if step.sequence else []
    try:
        return _OPERATIONS[step.kind](*sequences, *operands, **step.attributes)
    except Error as error:
        raise type(error)(f"{step.title}: {error}") from None


def place_in(length: int, last: int, position: int | Array | None) -> int:
    """Returns a position counted from the front. The default is `last`, the greatest that is allowed."""
    place = last if position is None else int(position)
    if not -length <= place <= last or last < 0:
        raise BoundsError(f"position {place} is out of range for a sequence of {length}")
    return place + length * (place < 0)


def check_one_type(names: set[str]) -> None:
    if len(names) > 1:
        raise DTypeError(f"a sequence holds one type, but this would have {' and '.join(sorted(names))}")


def _length(items: Sequence[Array]) -> Array:
    return np.array(len(items), np.int64)


def _at(items: Sequence[Array], position: Array) -> Array:
    return items[place_in(len(items), len(items) - 1, position)]


def _insert(items: Sequence[Array], item: Array, position: Array | None = None) -> list[Array]:
    if items and items[0].dtype != item.dtype:
        check_one_type({items[0].dtype.name, item.dtype.name})
    place = place_in(len(items), len(items), position)
    return [*items[:place], item, *items[place:]]


def _erase(items: Sequence[Array], position: Array | None = None) -> list[Array]:
    place = place_in(len(items), len(items) - 1, position)
    return [*items[:place], *items[place + 1 :]]


def _concat(items: Sequence[Array], *, axis: int, new_axis: int) -> Array:
    if not items:
        raise ShapeError("an empty sequence cannot be joined")
    try:
        return np.ascontiguousarray(np.stack(items, axis) if new_axis else np.concatenate(items, axis))
    except ValueError:
        shapes = " and ".join(map(str, list(dict.fromkeys(x.shape for x in items))[:3]))
        raise ShapeError(f"cannot join {shapes} along axis {axis}") from None


def _split(x: Array, *, axis: int, size: int, keepdims: int) -> list[Array]:
    """Returns copies, since a kernel reads only dense arrays."""
    parts = np.split(x, range(size, x.shape[axis], size), axis) if x.shape[axis] else []
    return [np.array(part if keepdims else part.squeeze(axis), order="C") for part in parts]


_OPERATIONS: Mapping[str, Callable[..., Any]] = {
    "length": _length,
    "at": _at,
    "insert": _insert,
    "erase": _erase,
    "concat": _concat,
    "split": _split,
}
