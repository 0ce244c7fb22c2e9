"""The derivatives of the primitives that move elements to places that are known in advance."""

from __future__ import annotations

from glasswork.graph.derivatives.windows import cropped
from glasswork.graph.movement import filled, narrow, spread
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import total
from glasswork.ir.node import Node
from glasswork.ir.op import Op


def reshape(node: Node, g: Node, k: int) -> Node:
    return ops.reshape(g, node.inputs[0].shape)


def permute(node: Node, g: Node, k: int) -> Node:
    return ops.permute(g, [node.attrs["order"].index(axis) for axis in range(g.rank)])


def expand(node: Node, g: Node, k: int) -> Node:
    shape = node.inputs[0].shape
    return ops.reshape(ops.reduce(g, Op.ADD, [a for a, n in enumerate(shape) if n != g.shape[a]]), shape)


def flip(node: Node, g: Node, k: int) -> Node:
    return ops.flip(g, node.attrs["axes"])


def slice_(node: Node, g: Node, k: int) -> Node:
    shape, starts = node.inputs[0].shape, node.attrs["starts"]
    steps = [1 if size == 1 else step for size, step in zip(g.shape, node.attrs["steps"], strict=True)]
    for axis, step in enumerate(steps):
        g = spread(g, axis, step)
    # The zeros after the last element may pass the end, by up to step - 1.
    widths = [
        (a, n - a - size + step - 1) for a, n, size, step in zip(starts, shape, g.shape, steps, strict=True)
    ]
    return ops.slice_(ops.pad(g, widths), (0,) * g.rank, shape)


def pad(node: Node, g: Node, k: int) -> Node:
    inside, widths = node.inputs[0], node.attrs["widths"]
    if k == 0:
        return cropped(g, [before for before, _ in widths], inside.shape)
    is_border = ops.pad(ops.cast(filled(inside, 0), DType.bool), widths, True)
    return ops.reduce(ops.select(is_border, g, 0), Op.ADD, range(g.rank))


def concat(node: Node, g: Node, k: int) -> Node:
    axis = node.attrs["axis"]
    return narrow(g, axis, total(part.shape[axis] for part in node.inputs[:k]), node.inputs[k].shape[axis])


def update(node: Node, g: Node, k: int) -> Node:
    part, starts = node.inputs[1], node.attrs["starts"]
    return ops.update(g, filled(part, 0), starts) if k == 0 else ops.slice_(g, starts, part.shape)
