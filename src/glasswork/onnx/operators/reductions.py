"""Reductions, running totals and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from glasswork.graph import reductions
from glasswork.graph.broadcasting import positions
from glasswork.graph.elementary import logaddexp
from glasswork.graph.movement import axis_of, narrow, replaced, unsqueeze
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.index import product
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, Ints, operator

_REDUCTIONS: dict[str, Callable[[Node, Sequence[int]], Node]] = {
    "ReduceL1": lambda x, axes: reductions.norm(x, axes, 1),
    "ReduceL2": lambda x, axes: reductions.norm(x, axes, 2),
    "ReduceLogSum": reductions.log_sum,
    "ReduceLogSumExp": reductions.log_sum_exp,
    "ReduceMax": lambda x, axes: ops.reduce(x, Op.MAX, axes),
    "ReduceMean": reductions.mean,
    "ReduceMin": lambda x, axes: ops.reduce(x, Op.MIN, axes),
    "ReduceProd": lambda x, axes: ops.reduce(x, Op.MUL, axes),
    "ReduceSum": lambda x, axes: ops.reduce(x, Op.ADD, axes),
    "ReduceSumSquare": reductions.sum_of_squares,
}


def _register_reduction(name: str, function: Callable[[Node, Sequence[int]], Node]) -> None:
    @operator(name)
    def build(
        c: Context, x: Node, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Node:
        reduced = [] if axes is None else c.axes(axes, x.rank)
        if not reduced and not noop_with_empty_axes:
            reduced = list(range(x.rank))
        return unsqueeze(function(x, reduced), reduced if keepdims else [])


def _register_arg_extreme(name: str, kind: Op) -> None:
    @operator(name)
    def build(c: Context, x: Node, *, axis: int, keepdims: int, select_last_index: int = 0) -> Node:
        axis = axis_of(axis, x.rank)
        places = reductions.arg_extreme(x, kind, axis, c.assume, last=bool(select_last_index))
        return unsqueeze(places, [axis] if keepdims else [])


def _register_cumulative(name: str, kind: Op) -> None:
    @operator(name)
    def build(c: Context, x: Node, axis: Node, *, exclusive: int, reverse: int) -> Node:
        (along,) = c.axes(c.scalar(axis, "axis"), x.rank)
        return reductions.cumulative(x, kind, along, exclusive=bool(exclusive), reverse=bool(reverse))


for _name, _function in _REDUCTIONS.items():
    _register_reduction(_name, _function)
_register_arg_extreme("ArgMax", Op.MAX)
_register_arg_extreme("ArgMin", Op.MIN)
_register_cumulative("CumSum", Op.ADD)
_register_cumulative("CumProd", Op.MUL)


@operator("LogCumSumExp")
def log_cum_sum_exp(c: Context, x: Node, *, axis: int) -> Node:
    """Scans in rounds that each double the reach, since no single shift would suit all the prefixes."""
    axis, y, reach = axis_of(axis, x.rank), widen(x), 1
    while not c.assume.at_most(x.shape[axis], reach):
        earlier = ops.pad(y, replaced([(0, 0)] * x.rank, axis, (reach, 0)), -math.inf)
        y, reach = logaddexp(y, narrow(earlier, axis, 0, x.shape[axis])), 2 * reach
    return ops.cast(y, x.dtype)


@operator("Softmax")
def softmax(c: Context, x: Node, *, axis: int) -> Node:
    return reductions.softmax(x, _softmax_axes(c, x, axis))


@operator("Hardmax")
def hardmax(c: Context, x: Node, *, axis: int) -> Node:
    axes = _softmax_axes(c, x, axis)
    rows = ops.reshape(x, [*x.shape[: axes.start], product(x.shape[a] for a in axes), *x.shape[axes.stop :]])
    if c.assume.equal(x.size, 0):
        return x
    best = reductions.restore(
        reductions.arg_extreme(rows, Op.MAX, axes.start, c.assume), axes[:1], rows.shape
    )
    return ops.reshape(ops.cast(ops.equal(positions(rows.shape, axes.start), best), x.dtype), x.shape)


@operator("LogSoftmax")
def log_softmax(c: Context, x: Node, *, axis: int) -> Node:
    return reductions.log_softmax(x, _softmax_axes(c, x, axis))


def _softmax_axes(c: Context, x: Node, axis: int) -> range:
    """Returns the axes to normalise. Before opset 13, all the axes from `axis` on count as one."""
    axis = axis_of(axis, x.rank)
    return range(axis, axis + 1 if c.opset >= 13 else x.rank)
