"""What networks are made of. Convolutions and pools take (batch, channels, *space)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from glasswork.errors import InputError, ShapeError
from glasswork.graph import activations, convolution, norms, pooling, reductions
from glasswork.graph.attention import attend
from glasswork.graph.broadcasting import describe
from glasswork.graph.windows import Sweep
from glasswork.ir import ops
from glasswork.ir.node import Node, constant
from glasswork.tensor.lazy.dtypes import floating
from glasswork.tensor.lazy.numbers import as_int
from glasswork.tensor.lazy.values import assume
from glasswork.tensor.ops.building import (
    Axes,
    apply,
    apply_promoted,
    as_axes,
    as_number,
    literal,
    promoted,
)
from glasswork.tensor.ops.pointwise import on_floats, pointwise
from glasswork.tensor.tensor import Tensor, TensorLike

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]] | Literal["same", "valid"]


def relu(x: TensorLike, /) -> Tensor:
    return pointwise(activations.relu, x)


def sigmoid(x: TensorLike, /) -> Tensor:
    return on_floats(activations.sigmoid, x)


def silu(x: TensorLike, /) -> Tensor:
    return on_floats(lambda x: activations.swish(x, 1), x)


def softplus(x: TensorLike, /) -> Tensor:
    return on_floats(activations.softplus, x)


def gelu(x: TensorLike, /, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise InputError(f"approximate must be 'none' or 'tanh', but is {approximate!r}")
    return on_floats(activations.gelu if approximate == "none" else activations.gelu_by_tanh, x)


def softmax(x: TensorLike, /, *, axis: Axes = -1) -> Tensor:
    return on_floats(lambda x: reductions.softmax(x, as_axes(axis, x.rank)), x)


def log_softmax(x: TensorLike, /, *, axis: Axes = -1) -> Tensor:
    return on_floats(lambda x: reductions.log_softmax(x, as_axes(axis, x.rank)), x)


def layer_norm(
    x: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    axis: Axes = -1,
    eps: float = 1e-5,
) -> Tensor:
    def build(x: Node, scale: Node | None, shift: Node | None) -> Node:
        return norms.layer_norm(x, _or_one(scale, x), shift, as_axes(axis, x.rank), _eps(eps), assume())

    return _with_optional(build, x, weight, bias)


def rms_norm(
    x: TensorLike, weight: TensorLike | None = None, *, axis: Axes = -1, eps: float = 1e-5
) -> Tensor:
    def build(x: Node, scale: Node | None) -> Node:
        return norms.rms_norm(x, _or_one(scale, x), as_axes(axis, x.rank), _eps(eps), assume())

    return _with_optional(build, x, weight)


def conv(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves with a `weight` of (outputs, inputs / groups, *taps). Padding may be a pair for each axis."""

    def build(x: Node, weight: Node, bias: Node | None) -> Node:
        sweeps = _sweeps(x, list(map(assume().fix, weight.shape[2:])), stride, padding, dilation)
        return convolution.convolve(x, weight, bias, sweeps, as_int(groups, "groups"), assume())

    return _with_optional(build, x, weight, bias)


def conv_transpose(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: int | Sequence[int | Sequence[int]] = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Applies a transposed `weight` of (inputs, outputs / groups, *taps), and cuts the padding off."""

    def build(x: Node, weight: Node, bias: Node | None) -> Node:
        sweeps = _sweeps(x, list(map(assume().fix, weight.shape[2:])), stride, padding, dilation)
        extras = _per_axis(output_padding, len(sweeps), "output_padding")
        sweeps = [replace(s, after=s.after - extra) for s, extra in zip(sweeps, extras, strict=True)]
        return convolution.convolve_transposed(x, weight, bias, sweeps, as_int(groups, "groups"), assume())

    return _with_optional(build, x, weight, bias)


def max_pool(
    x: TensorLike,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Returns the maximum of each window. The stride is the window's size unless it is given."""

    def build(x: Node) -> Node:
        sweeps = _sweeps(x, size, size if stride is None else stride, padding, dilation)
        return pooling.max_pool(x, sweeps, assume(), ceil=ceil_mode)

    return apply(build, x)


def avg_pool(
    x: TensorLike,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    def build(x: Node) -> Node:
        sweeps = _sweeps(x, size, size if stride is None else stride, padding, 1)
        return pooling.average_pool(x, sweeps, assume(), ceil=ceil_mode, count_padding=count_include_pad)

    return on_floats(build, x)


def attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    *,
    mask: TensorLike | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Returns `softmax(query @ key.mT * scale) @ value`, each of them (..., heads, length, width).

    Keys and values may have fewer heads than queries, each serving a group of those. A mask of bools is true
    where a key may be seen, and one of floats is added to the scores. With `causal`, the queries are the last
    of the keys' positions, and see no key after their own. The scale is 1 / sqrt(width) unless it is given.
    A query that may see no key gives zeros.
    """
    dtype, inputs = promoted([query, key, value], floating)
    if scale is None:
        scale = 1 / math.sqrt(max(1, assume().fix(inputs[0].type.shape[-1]))) if inputs[0].type.shape else 1

    def build(q: Node, k: Node, v: Node, factor: Node, allowed: Node | None = None) -> Node:
        q, k, v = (ops.cast(x, dtype.accumulator) for x in (q, k, v))
        return ops.cast(attend(q, k, v, factor, allowed, bool(causal), assume()), dtype)

    return apply(
        build,
        *inputs,
        literal(as_number(scale, "the scale"), dtype.accumulator),
        *([] if mask is None else [mask]),
    )


def _with_optional(build: Callable[..., Node], *operands: TensorLike | None) -> Tensor:
    def fill_in(*nodes: Node) -> Node:
        supply = iter(nodes)
        return build(*(None if x is None else next(supply) for x in operands))

    return apply_promoted(fill_in, *(x for x in operands if x is not None), widen=floating)


def _eps(given: float) -> float:
    return float(as_number(given, "eps"))


def _or_one(scale: Node | None, x: Node) -> Node:
    return constant(1, x.dtype) if scale is None else scale


def _per_axis(given: Any, count: int, name: str) -> list[Any]:
    if isinstance(given, Sequence) and len(given) != count:
        raise ShapeError(f"expected {name} to be one number or {count}, but it is {given}")
    items = given if isinstance(given, Sequence) else [given] * count
    return [x if isinstance(x, Sequence) else as_int(x, name) for x in items]


def _sweeps(x: Node, size: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis) -> list[Sweep]:
    if x.rank < 3:
        raise ShapeError(
            f"expected (batch, channels, *space), but the shape is {describe(x.shape, assume())}"
        )
    named = {"the window": size, "stride": stride, "dilation": dilation}
    sweeps = list(map(Sweep, *(_per_axis(given, x.rank - 2, name) for name, given in named.items())))
    if padding == "same":
        totals = [
            assume().maximum(s.span - 1 - (n - 1) % s.stride, 0)
            for s, n in zip(sweeps, x.shape[2:], strict=True)
        ]
        pairs = [[total // 2, total - total // 2] for total in totals]
    elif isinstance(padding, str) and padding != "valid":
        raise InputError(f"padding must be numbers, 'same' or 'valid', but is {padding!r}")
    else:
        each = _per_axis(0 if padding == "valid" else padding, len(sweeps), "padding")
        pairs = [_per_axis(pair, 2, "padding") for pair in each]
    return [replace(s, before=before, after=after) for s, (before, after) in zip(sweeps, pairs, strict=True)]
