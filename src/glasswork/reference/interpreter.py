"""Walks a graph, and computes each node with NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from glasswork.errors import BoundsError
from glasswork.ir import index
from glasswork.ir.dtype import Array, DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node
from glasswork.ir.op import ELEMENTWISE, PARAMETERS, Op
from glasswork.ir.ops import identity
from glasswork.reference.elementwise import apply, convert, widen


def interpret(
    graph: Graph, parameters: Mapping[str, Array], sizes: Mapping[str, int] | None = None
) -> dict[str, Array]:
    """The outputs, given the inputs and weights by name and the value of each symbol."""
    readers = Counter(x for node in graph.nodes for x in node.inputs)
    readers.update(graph.outputs.values())
    values: dict[Node, Array] = {}
    for node in graph.nodes:
        if node.op in PARAMETERS:
            values[node] = parameters[node.attrs["name"]]
            continue
        try:
            values[node] = evaluate(node, [values[x] for x in node.inputs], sizes)
        except BoundsError as error:
            raise BoundsError(f"layer {graph.layer(node)!r}: {error}") from None
        for x in node.inputs:
            readers[x] -= 1
            if not readers[x]:
                del values[x]
    return {name: np.array(values[node], order="C") for name, node in graph.outputs.items()}


def evaluate(node: Node, inputs: Sequence[Array], sizes: Mapping[str, int] | None = None) -> Array:
    """One node's value, from those of its inputs. It may share memory with them."""
    if node.op is Op.CONSTANT:
        return node.array
    with np.errstate(all="ignore"):
        if node.op in ELEMENTWISE:
            return apply(node.op, node.dtype, inputs)
        attrs = {key: _resolve(value, sizes or {}) for key, value in node.attrs.items()}
        return convert(np.asarray(_PRIMITIVES[node.op](*inputs, **attrs)), node.dtype)


def _resolve(value: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_resolve(item, sizes) for item in value)
    return index.evaluate(value, sizes) if isinstance(value, index.Expr) else value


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


def _reduce(x: Array, kind: Op, axes: tuple[int, ...]) -> Any:
    wide = widen(x)
    start = identity(kind, DType.of(wide.dtype)).array[()]
    return _UFUNCS[kind].reduce(wide, axes, wide.dtype, initial=start)


def _scan(x: Array, kind: Op, axis: int) -> Array:
    wide = widen(x)
    return _UFUNCS[kind].accumulate(wide, axis, wide.dtype)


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
    Op.REDUCE: _reduce,
    Op.CONTRACT: lambda a, b, spec: np.einsum(spec, widen(a), widen(b), optimize=a.dtype.kind not in "iu"),
    Op.SCAN: _scan,
}
