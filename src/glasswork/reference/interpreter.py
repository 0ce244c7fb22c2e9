"""Walks a graph, and computes each node with NumPy."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from glasswork.errors import BoundsError, DTypeError, ShapeError, UnsupportedError
from glasswork.ir import index
from glasswork.ir.dtype import Array, DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node
from glasswork.ir.op import ELEMENTWISE, PARAMETERS, Op
from glasswork.ir.ops import identity
from glasswork.reference.elementwise import apply, contract, convert, widen

Functions: TypeAlias = Mapping[str, Callable[..., Array]]


def interpret(
    graph: Graph,
    parameters: Mapping[str, Array],
    sizes: Mapping[str, int] | None = None,
    functions: Functions | None = None,
) -> dict[str, Array]:
    """Returns the outputs, given by name the inputs, weights, symbols' values and custom functions."""
    readers = Counter(x for node in graph.nodes for x in node.inputs)
    readers.update(graph.outputs.values())
    values: dict[Node, Array] = {}
    for node in graph.nodes:
        if node.op in PARAMETERS:
            values[node] = parameters[node.attrs["name"]]
            continue
        try:
            values[node] = evaluate(node, [values[x] for x in node.inputs], sizes, functions)
        except BoundsError as error:
            raise BoundsError(f"layer {graph.layer(node)!r}: {error}") from None
        for x in node.inputs:
            readers[x] -= 1
            if not readers[x]:
                del values[x]
    return {name: np.array(values[node], order="C") for name, node in graph.outputs.items()}


def evaluate(
    node: Node,
    inputs: Sequence[Array],
    sizes: Mapping[str, int] | None = None,
    functions: Functions | None = None,
) -> Array:
    """Returns one node's value, given those of its inputs. It may share memory with them."""
    if node.op is Op.CONSTANT:
        return node.array
    if node.op is Op.CUSTOM:
        return _call(node, inputs, _resolve(node.shape, sizes or {}), functions or {})
    with np.errstate(all="ignore"):
        if node.op in ELEMENTWISE:
            return apply(node.op, node.dtype, inputs)
        attrs = {key: _resolve(value, sizes or {}) for key, value in node.attrs.items()}
        return convert(np.asarray(_PRIMITIVES[node.op](*inputs, **attrs)), node.dtype)


def _resolve(value: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_resolve(item, sizes) for item in value)
    return index.evaluate(value, sizes) if isinstance(value, index.Expr) else value


def _call(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], functions: Functions) -> Array:
    name = node.attrs["name"]
    if name not in functions:
        raise UnsupportedError(f"the graph calls the custom function {name!r}, but none has that name.")
    # Copies both ways, so that neither the function nor its caller can change what the other holds.
    result = np.array(functions[name](*(np.array(x, order="C") for x in inputs)))
    if result.dtype != node.dtype.numpy:
        raise DTypeError(f"custom function {name!r} must give {node.dtype.value}, but gave {result.dtype}.")
    if result.shape != shape:
        raise ShapeError(f"custom function {name!r} must give the shape {shape}, but gave {result.shape}.")
    return result


def _slice(x: Array, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int]) -> Array:
    return x[tuple(slice(a, a + n * step, step) for a, n, step in zip(starts, sizes, steps, strict=True))]


def _window(
    x: Array, axes: Sequence[int], sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Array:
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(axes))
    step = dict(zip(axes, strides, strict=True))
    return every[tuple(slice(None, None, s) for s in (*(step.get(a) for a in range(x.ndim)), *dilations))]


def _pad(x: Array, fill: Array, widths: Sequence[tuple[int, int]]) -> Array:
    result = np.full([n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)], fill, x.dtype)
    result[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True))] = x
    return result


def _gather(table: Array, *indices: Array, axis: int) -> Array:
    for found, extent in zip(indices, table.shape[axis:], strict=False):
        outside = found[(found < -extent) | (found >= extent)]
        if outside.size:
            raise BoundsError(f"index {outside.flat[0]} is out of range for a table of {extent}.")
    return table[(slice(None),) * axis + indices]


_UFUNCS: dict[Op, np.ufunc] = {Op.ADD: np.add, Op.MUL: np.multiply, Op.MAX: np.maximum, Op.MIN: np.minimum}


def _scatter(table: Array, updates: Array, *indices: Array, axis: int, kind: Op) -> Array:
    extents = table.shape[axis : axis + len(indices)]
    places = np.ravel(_gather(np.arange(math.prod(extents)).reshape(extents), *indices, axis=0))
    before, after = math.prod(table.shape[:axis]), math.prod(table.shape[axis + len(indices) :])
    result = np.array(table, order="C").reshape(before, math.prod(extents), after)
    rows = updates.reshape(before, places.size, after)
    for number, place in enumerate(places):
        old, new = result[:, place], rows[:, number]
        result[:, place] = new if kind is Op.UPDATE else apply(kind, DType.of(table.dtype), [old, new])
    return result.reshape(table.shape)


def _update(base: Array, part: Array, starts: Sequence[int]) -> Array:
    if any(not 0 <= a <= n - size for a, size, n in zip(starts, part.shape, base.shape, strict=True)):
        raise BoundsError(f"a part of shape {part.shape} does not fit in {base.shape} at {starts}.")
    result = np.array(base)
    result[tuple(slice(a, a + size) for a, size in zip(starts, part.shape, strict=True))] = part
    return result


def _argsort(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(widen(x), axis, kind="stable")
    # Flipped before as well as after, so that equal elements stay in their order.
    from_end: Array = np.flip(np.argsort(np.flip(widen(x), axis), axis, kind="stable"), axis)
    return np.asarray(x.shape[axis] - 1 - from_end)


def _reduce(x: Array, kind: Op, axes: tuple[int, ...]) -> Any:
    wide = widen(x)
    start = identity(kind, DType.of(wide.dtype)).array[()]
    return _UFUNCS[kind].reduce(wide, axes, wide.dtype, initial=start)


def _scan(x: Array, kind: Op, axis: int) -> Array:
    wide = widen(x)
    return _UFUNCS[kind].accumulate(wide, axis, wide.dtype)


def _mix(x: Array, axis: int, rows: Sequence[Sequence[float]], name: str) -> Array:
    parts = np.moveaxis(x, axis, 0)
    zero = np.zeros(parts.shape[1:], x.dtype)
    return np.stack(
        [sum((x.dtype.type(w) * parts[k] for k, w in enumerate(row) if w), zero) for row in rows], axis
    )


_PRIMITIVES: dict[Op, Callable[..., Any]] = {
    Op.INDEX: lambda value: np.int64(value),
    Op.IOTA: lambda size: np.arange(size, dtype=np.int64),
    Op.RESHAPE: lambda x, shape: x.reshape(shape),
    Op.PERMUTE: lambda x, order: x.transpose(order),
    Op.EXPAND: lambda x, shape: np.broadcast_to(x, shape),
    Op.SLICE: _slice,
    Op.FLIP: lambda x, axes: np.flip(x, axes),
    Op.WINDOW: _window,
    Op.PAD: _pad,
    Op.CONCAT: lambda *parts, axis: np.concatenate(parts, axis),
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.UPDATE: _update,
    Op.ARGSORT: _argsort,
    Op.REDUCE: _reduce,
    Op.CONTRACT: lambda a, b, spec, dtype=None: contract(spec, a, b),
    Op.SCAN: _scan,
    Op.MIX: _mix,
    Op.FALLBACK: lambda fast, failed, exact: exact if failed else fast,
    Op.COPY: lambda x, source, device: x,
    Op.MARK: lambda x, name: x,
    Op.STOP_GRADIENT: lambda x: x,
}
