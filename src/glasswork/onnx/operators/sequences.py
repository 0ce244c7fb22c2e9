"""Sequences and optionals.

A sequence of a known length exists only while a graph is built. One that a long loop uses, or that is split
from an axis of any length, is held by the runner, and each operator on it ends a segment.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from onnx import GraphProto

from glasswork.errors import DTypeError, InputError, ShapeError
from glasswork.execute.sequences import check_one_type, place_in
from glasswork.graph import movement
from glasswork.graph.movement import axis_of, replaced
from glasswork.ir import ops
from glasswork.ir.index import bounds
from glasswork.ir.node import Node, constant
from glasswork.onnx.operators.registry import Context, expect_count, operator
from glasswork.onnx.operators.writer import Trip, Writer, scripted
from glasswork.onnx.values import TAKE_ANY_VALUE, HeldList, HeldOperation, TensorList, Value, tensors_in

F = TypeVar("F", bound=Callable[..., Any])


def _takes_any(function: F) -> F:
    TAKE_ANY_VALUE.add(function)
    return function


def _on_values(name: str) -> Callable[[F], F]:
    return lambda function: _takes_any(operator(name)(function))


def _items(value: Value) -> Sequence[Node]:
    if not isinstance(value, TensorList):
        raise DTypeError(f"expected a sequence, but found {'nothing' if value is None else 'a tensor'}")
    return value.items


def _tensor_list(items: Sequence[Value]) -> TensorList:
    tensors = tensors_in(items)
    check_one_type({x.dtype.value for x in tensors})
    return TensorList(tensors)


def _place(c: Context, position: Value, length: int, last: int) -> int:
    places = [last] if position is None else c.ints(tensors_in([position])[0], "position")
    expect_count(places, 1, "position")
    return place_in(length, last, places[0])


def _position(c: Context, position: Value) -> list[Node]:
    """Returns a position in a held sequence as a scalar, in a list that is empty if none is given."""
    return [] if position is None else [c.scalar(tensors_in([position])[0], "position")]


@_on_values("SequenceEmpty")
def empty(c: Context, *, dtype: int = 0) -> TensorList:
    return TensorList([])


@_on_values("SequenceConstruct")
def construct(c: Context, *items: Value) -> TensorList:
    return _tensor_list(items)


@_on_values("SequenceLength")
def length(c: Context, sequence: Value) -> Node:
    if isinstance(sequence, HeldList):
        raise HeldOperation("length", sequence)
    return ops.index(len(_items(sequence)))


@_on_values("SequenceAt")
def item_at(c: Context, sequence: Value, position: Value) -> Node:
    if isinstance(sequence, HeldList):
        raise HeldOperation("at", sequence, *_position(c, position))
    items = _items(sequence)
    return items[_place(c, position, len(items), len(items) - 1)]


@_on_values("SequenceInsert")
def insert(c: Context, sequence: Value, item: Value, position: Value = None) -> TensorList:
    if isinstance(sequence, HeldList):
        raise HeldOperation("insert", sequence, *tensors_in([item]), *_position(c, position))
    items = _items(sequence)
    place = _place(c, position, len(items), len(items))
    return _tensor_list([*items[:place], item, *items[place:]])


@_on_values("SequenceErase")
def erase(c: Context, sequence: Value, position: Value = None) -> TensorList:
    if isinstance(sequence, HeldList):
        raise HeldOperation("erase", sequence, *_position(c, position))
    items = _items(sequence)
    return TensorList(replaced(items, _place(c, position, len(items), len(items) - 1)))


@_on_values("SplitToSequence")
def split(c: Context, *inputs: Value, axis: int, keepdims: int) -> TensorList:
    x, *given = tensors_in(inputs)
    axis = axis_of(axis, x.rank)
    if given and given[0].rank:
        return TensorList(movement.split(x, axis, c.dims(given[0], "sizes"), c.assume))
    (size,) = c.ints(given[0], "size") if given else [1]
    if size < 1:
        raise ShapeError(f"cannot split into parts of {size}")
    # The standard ignores `keepdims` beside a size. ONNX Runtime does not, and PyTorch's `unbind` needs that.
    keeps_axis = bool(keepdims) or size > 1
    if bounds(x.shape[axis])[1] == math.inf:
        raise HeldOperation("split", None, x, axis=axis, size=size, keepdims=keeps_axis)
    extent = c.assume.fix(x.shape[axis])
    parts = movement.split(x, axis, [min(size, extent - k) for k in range(0, extent, size)], c.assume)
    return TensorList(parts if keeps_axis else [movement.squeeze(x, [axis], c.assume) for x in parts])


@_on_values("ConcatFromSequence")
def concat(c: Context, sequence: Value, *, axis: int, new_axis: int) -> Node:
    if isinstance(sequence, HeldList):
        raise HeldOperation("concat", sequence, axis=axis, new_axis=new_axis)
    if not (items := _items(sequence)):
        raise ShapeError("an empty sequence cannot be joined")
    axis = axis_of(axis, items[0].rank + bool(new_axis))
    return movement.concat([movement.unsqueeze(x, [axis]) if new_axis else x for x in items], axis, c.assume)


@scripted("SequenceMap")
def map_(w: Writer, *inputs: str, body: GraphProto) -> list[str]:
    def trip(number: str, states: Sequence[str]) -> Trip:
        results = w.graph(body, [w.step(_argument, name, number) for name in inputs])
        return Trip([w.step(insert, *pair) for pair in zip(states, results, strict=True)])

    initial = [w.step(empty) for _ in body.output]
    return w.loop(trip, initial, limit=w.step(length, inputs[0]), most_unrolled=math.inf)


@_takes_any
def _argument(c: Context, value: Value, number: Node) -> Value:
    return item_at(c, value, number) if isinstance(value, TensorList | HeldList) else value


@_on_values("Optional")
def optional(c: Context, value: Value = None, *, type: object = None) -> Value:
    return value


@_on_values("OptionalHasElement")
def has_element(c: Context, value: Value = None) -> Node:
    return constant(value is not None)


@_on_values("OptionalGetElement")
def element_of(c: Context, value: Value) -> Value:
    if value is None:
        raise InputError("the optional that it opens is empty")
    return value
