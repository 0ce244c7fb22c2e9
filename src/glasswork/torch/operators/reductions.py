"""Reductions, scans and softmax. A result is reshaped to what PyTorch expects, which settles `keepdim`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from glasswork.graph import reductions
from glasswork.graph.movement import axes_of, axis_of
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import product
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.torch.operators.registry import AtenCall, Value, operator, tensor

Dims = Sequence[int] | int | None


def _reduce(kind: Op, c: AtenCall, x: Node, dims: Dims = None, *_: Any, **__: Any) -> Node:
    return _shaped(c, ops.reduce(ops.cast(x, c.dtype), kind, _axes(x, dims)))


def _truth(kind: Op, c: AtenCall, x: Node, dims: Dims = None, *_: Any) -> Node:
    """Computes `any` or `all`. Unlike in other reductions, an empty list of axes means none."""
    return _shaped(c, ops.reduce(ops.cast(x, DType.bool), kind, () if dims == [] else _axes(x, dims)))


def _place_of(kind: Op, c: AtenCall, x: Node, dim: int | None, *_: Any) -> Node:
    if dim is None or not x.rank:
        x, dim = ops.reshape(x, [x.size]), 0
    return _shaped(c, reductions.arg_extreme(x, kind, axis_of(dim, x.rank), c.assume))


def _extreme(kind: Op, c: AtenCall, x: Node, dim: int, *_: Any) -> list[Node]:
    return [_reduce(kind, c, x, dim), _place_of(kind, c, x, dim)]


def _scan(kind: Op, c: AtenCall, x: Node, dim: int, **_: Any) -> Node:
    return ops.scan(ops.cast(x, c.dtype), kind, axis_of(dim, x.rank)) if x.rank else x


operator("sum sum.dim_IntList")(partial(_reduce, Op.ADD))
operator("prod prod.dim_int")(partial(_reduce, Op.MUL))
operator("max amax")(partial(_reduce, Op.MAX))
operator("min amin")(partial(_reduce, Op.MIN))
operator("any any.dim any.dims")(partial(_truth, Op.MAX))
operator("all all.dim all.dims")(partial(_truth, Op.MIN))
operator("argmax")(partial(_place_of, Op.MAX))
operator("argmin")(partial(_place_of, Op.MIN))
operator("max.dim")(partial(_extreme, Op.MAX))
operator("min.dim")(partial(_extreme, Op.MIN))
operator("cumsum")(partial(_scan, Op.ADD))
operator("cumprod")(partial(_scan, Op.MUL))


@operator("mean mean.dim")
def mean(c: AtenCall, x: Node, dims: Dims = None, *_: Any, **__: Any) -> Node:
    return _shaped(c, reductions.mean(ops.cast(x, c.dtype), _axes(x, dims)))


@operator("var_mean.correction")
def variance_and_mean(
    c: AtenCall, x: Node, dims: Dims, *, correction: Value | None, keepdim: bool
) -> list[Node]:
    x, axes = widen(x), _axes(x, dims)
    centre = reductions.mean(x, axes)
    squares = reductions.sum_of_squares(x - reductions.restore(centre, axes, x.shape), axes)
    count = tensor(product(x.shape[axis] for axis in axes), x.dtype)
    freedom = ops.maximum(count - tensor(1 if correction is None else correction, x.dtype), 0)
    return [_shaped(c, squares / freedom), _shaped(c, centre)]


@operator("var.correction")
def variance(c: AtenCall, x: Node, dims: Dims, **keywords: Any) -> Node:
    return variance_and_mean(c, x, dims, **keywords)[0]


@operator("logsumexp")
def log_sum_exp(c: AtenCall, x: Node, dims: Dims, keepdim: bool) -> Node:
    return _shaped(c, reductions.log_sum_exp(ops.cast(x, c.dtype), _axes(x, dims)))


@operator("_softmax")
def softmax(c: AtenCall, x: Node, dim: int, *_: Any) -> Node:
    return reductions.softmax(ops.cast(x, c.dtype), _axes(x, dim))


@operator("_safe_softmax")
def safe_softmax(c: AtenCall, x: Node, dim: int, *_: Any) -> Node:
    """Returns a softmax in which a row that is all -inf gives zeros."""
    x, axes = ops.cast(x, c.dtype), _axes(x, dim)
    is_blank = ops.equal(ops.reduce(widen(x), Op.MAX, axes), -math.inf)
    return ops.select(reductions.restore(is_blank, axes, x.shape), 0, reductions.softmax(x, axes))


@operator("_log_softmax")
def log_softmax(c: AtenCall, x: Node, dim: int, *_: Any) -> Node:
    return reductions.log_softmax(ops.cast(x, c.dtype), _axes(x, dim))


def _axes(x: Node, dims: Dims) -> list[int]:
    """Returns the axes to reduce. In PyTorch a scalar has an axis 0, and reducing it does nothing."""
    listed = [dims] if isinstance(dims, int) else dims
    return sorted(axes_of(listed, x.rank)) if listed and x.rank else list(range(x.rank))


def _shaped(c: AtenCall, x: Node) -> Node:
    return ops.reshape(x, c.shape)
