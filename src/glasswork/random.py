"""Seeded random numbers, made inside the kernels that use them.

The same seed and the same draws give the same numbers on every device and thread count, inside `jit` or not.
The generator's whole state is one tensor, which each draw advances, so a jitted function gets fresh numbers
on each call. Until `seed` is called, the state comes from the operating system.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from glasswork.errors import DTypeError, InputError
from glasswork.graph import randomness
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Shape
from glasswork.ir.node import Node, elementwise
from glasswork.ir.op import Op
from glasswork.ir.types import Type
from glasswork.support.lock import compiling
from glasswork.tensor.creation import astype
from glasswork.tensor.lazy.dtypes import DEFAULT_INTEGER, DTypeLike, as_dtype
from glasswork.tensor.lazy.host import as_device
from glasswork.tensor.lazy.numbers import as_int
from glasswork.tensor.lazy.values import Value, tracing
from glasswork.tensor.ops.building import (
    ShapeLike,
    adopt,
    apply,
    as_axis,
    as_tensor,
    checked_shape,
    is_number,
    literal,
)
from glasswork.tensor.ops.elementwise import minimum, nextafter
from glasswork.tensor.ops.indexing import take
from glasswork.tensor.ops.manipulation import broadcast_to
from glasswork.tensor.ops.searching import argsort
from glasswork.tensor.ops.statistics import argmax
from glasswork.tensor.tensor import Tensor, TensorLike, assign, read

__all__ = ["bernoulli", "categorical", "integers", "normal", "permutation", "seed", "uniform"]

_STRIDE = 0x9E3779B97F4A7C15  # odd, so the state takes every value before it repeats
_RANGE = 1 << 64


def _word(number: int) -> Value:
    return Value(Type(DType.u64), np.array(number % _RANGE, np.uint64))


def _scrambled(entropy: int | None) -> Value:
    """Hashes a seed, so that neighbouring seeds do not give shifted copies of one stream."""
    return _word(int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]))


_state = Tensor(_scrambled(None))


def seed(number: int, /) -> None:
    if (entropy := as_int(number, "a seed")) < 0:
        raise InputError(f"a seed cannot be negative, but is {entropy}")
    assign(_state, read(adopt(_scrambled(entropy))))


def uniform(
    shape: ShapeLike = (),
    *,
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Draws floats uniformly, from `low` up to but not including `high`."""
    wanted = as_dtype(dtype)
    share = _draw(lambda key, sizes: randomness.uniform(key, sizes, wanted), shape, device)
    if is_number(low) and is_number(high) and low == 0 and high == 1:
        return share
    if is_number(low) and is_number(high) and not low <= high:  # type: ignore[operator]
        raise InputError(f"expected `low` to be at most `high`, but found {low} and {high}")
    start, end = (_fitted(x, share) for x in (low, high))
    return minimum(start + share * (end - start), nextafter(end, start))  # which rounding could pass


def normal(
    shape: ShapeLike = (),
    *,
    mean: TensorLike = 0.0,
    std: TensorLike = 1.0,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    standard = _draw(lambda key, sizes: randomness.normal(key, sizes, as_dtype(dtype)), shape, device)
    return standard * _fitted(std, standard) + _fitted(mean, standard)


def integers(
    low: int, high: int, shape: ShapeLike = (), *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """Draws integers uniformly, from `low` up to but not including `high`."""
    wanted = as_dtype(dtype, DEFAULT_INTEGER)
    if not wanted.is_integer or not all(isinstance(x, int | np.integer) for x in (low, high)):
        raise DTypeError(f"expected integers, but found {wanted.value} from {low!r} up to {high!r}")
    low, high = (int(x) if isinstance(x, np.integer) else x for x in (low, high))
    if not wanted.lowest <= low < high <= wanted.highest + 1:
        raise InputError(
            f"expected a range of {wanted.value} that is not empty, but found {low} up to {high}"
        )
    bits = _draw(lambda key, sizes: randomness.integers(key, sizes, 0, _RANGE, DType.u64), shape, device)
    if high - low < _RANGE:
        bits = apply(lambda x, span: elementwise(Op.REM, x, span), bits, literal(high - low, DType.u64))
    return apply(lambda x, first: ops.cast(x, wanted) + first, bits, literal(low, wanted))


def bernoulli(p: TensorLike = 0.5, shape: ShapeLike | None = None, *, device: str | None = None) -> Tensor:
    """Draws booleans that are true with probability `p`. The shape is that of `p` unless it is given."""
    if is_number(p) and not 0 <= p <= 1:  # type: ignore[operator]
        raise InputError(f"a probability is from 0 to 1, but this one is {p}")
    share = uniform(as_tensor(p).shape if shape is None else shape, device=device)
    return share < _fitted(p, share)


def permutation(x: int | TensorLike, /, *, axis: int = 0, device: str | None = None) -> Tensor:
    """Returns the numbers below `x` in a random order, or a tensor shuffled along an axis."""
    if is_number(x):
        count: Any = x
        return argsort(integers(0, _RANGE, count, dtype=np.uint64, device=device))
    x = as_tensor(x)
    return take(x, permutation(x.shape[as_axis(axis, x.ndim)], device=device), axis=axis)


def categorical(logits: TensorLike, /, *, axis: int = -1, shape: ShapeLike | None = None) -> Tensor:
    """Draws indices along `axis` with the chances `softmax(logits)`. The other axes broadcast to `shape`."""
    scores = as_tensor(logits)
    along = as_axis(axis, scores.ndim)
    scores = apply(lambda x: ops.permute(x, [*(a for a in range(x.rank) if a != along), along]), scores)
    if shape is not None:
        sizes = shape if isinstance(shape, tuple | list) else [shape]
        scores = broadcast_to(scores, [*sizes, scores.shape[-1]])
    return argmax(scores + _draw(randomness.gumbel, scores.shape, None), axis=-1)


def _draw(build: Callable[[Node, Shape], Node], shape: ShapeLike, device: str | None) -> Tensor:
    sizes = checked_shape(shape)

    def from_state(state: Node) -> Node:
        return build(ops.cast(state >> ops.cast(ops.iota(2) * 32, DType.u64), DType.u32), sizes)

    if tracing.get() is not None:
        drawn = apply(from_state, _state, device=as_device(device), role="random")
        assign(_state, read(_state + _STRIDE))
        return drawn
    with compiling:  # which a jitted function that draws holds too
        drawn = apply(from_state, _state, device=as_device(device), role="random")
        assign(_state, _word(_state.item() + _STRIDE))
    return drawn


def _fitted(parameter: TensorLike, drawn: Tensor) -> Tensor:
    """Converts a parameter to the type of the numbers drawn, whose shape it must not change."""
    if is_number(parameter):
        return adopt(literal(parameter, read(drawn).type.dtype))
    return broadcast_to(astype(parameter, drawn.dtype), drawn.shape)
