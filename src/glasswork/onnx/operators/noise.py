"""Random numbers. A graph stays a pure function: it draws from a seed that each call gives as an input."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import reduce

import numpy as np

from glasswork.errors import DTypeError, ModelError, ShapeError
from glasswork.graph import randomness, reductions
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.onnx.calls import OnnxCall
from glasswork.onnx.operators.registry import OPERATORS, Context, operator
from glasswork.onnx.tensors import dtype_of


def _key(c: Context, seed: float | None) -> Node:
    """Returns the key of one layer's draw, which differs in each call and in each trip of a loop."""
    # Layers with no seed must not share their draws, and their names differ.
    digest = hashlib.sha256(repr(c.layer if seed is None else seed).encode()).digest()
    given, *trips = c.seeds
    of_call = ops.reshape(ops.slice_(given, [0 if seed is None else 1], [1]), ())
    return reduce(randomness.fold_in, [of_call, *trips], constant(np.frombuffer(digest, "<u4", 2), DType.u32))


def _type_of(like: Node | None, shape: Sequence[int], dtype: int | None) -> tuple[Sequence[Dim], DType]:
    if any(n < 0 for n in shape):
        raise ShapeError(f"its shape cannot be negative, but found {tuple(shape)}")
    made = like.dtype if like is not None and dtype is None else dtype_of(dtype or 0)
    if not made.is_float:
        raise DTypeError(f"expected a floating-point type for its result, but found {made.value}")
    return shape if like is None else like.shape, made


@operator("RandomNormal")
@operator("RandomNormalLike")
def normal(
    c: Context,
    like: Node | None = None,
    *,
    mean: float,
    scale: float,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
) -> Node:
    sizes, made = _type_of(like, shape, dtype)
    return ops.cast(randomness.normal(_key(c, seed), sizes, made.accumulator) * scale + mean, made)


@operator("RandomUniform")
@operator("RandomUniformLike")
def uniform(
    c: Context,
    like: Node | None = None,
    *,
    low: float,
    high: float,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
) -> Node:
    sizes, made = _type_of(like, shape, dtype)
    if not low <= high:
        raise ModelError(f"expected `low` to be at most `high`, but found {low} and {high}")
    drawn = ops.cast(randomness.uniform(_key(c, seed), sizes, made.accumulator) * (high - low) + low, made)
    start, end = np.array([low, high]).astype(made.numpy)
    return ops.minimum(drawn, constant(np.nextafter(end, start)))  # Rounding could reach `high`.


@operator("Bernoulli")
def bernoulli(c: Context, chance: Node, *, dtype: int | None = None, seed: float | None = None) -> Node:
    drawn = randomness.uniform(_key(c, seed), chance.shape, chance.dtype.accumulator) < widen(chance)
    return ops.cast(drawn, chance.dtype if dtype is None else dtype_of(dtype))


@operator("Multinomial")
def multinomial(c: Context, logits: Node, *, sample_size: int, dtype: int, seed: float | None = None) -> Node:
    if logits.rank != 2 or sample_size < 0:
        found = f"{sample_size} from the shape {logits.shape}"
        raise ShapeError(f"expected a count of samples from a matrix of logits, but found {found}")
    batch, classes = logits.shape
    noise = ops.cast(
        randomness.gumbel(_key(c, seed), (batch, sample_size, classes)), logits.dtype.accumulator
    )
    scores = reductions.restore(widen(logits), [1], noise.shape) + noise
    return ops.cast(reductions.arg_extreme(scores, Op.MAX, 2, c.assume), dtype_of(dtype))


@operator("Dropout", outputs=2)
def dropout(
    c: Context,
    x: Node,
    ratio: Node | float | None = None,
    training: Node | None = None,
    *,
    seed: int | None = None,
) -> list[Node]:
    if training is None or (is_on := c.scalar(training, "training_mode")) is constant(False):
        return [x, ops.full(x.shape, constant(1, DType.bool if c.opset >= 10 else x.dtype))]
    wide = x.dtype.accumulator
    share = ops.cast(c.scalar(ratio, "ratio"), wide) if isinstance(ratio, Node) else constant(0.5, wide)
    if (known := c.folder.value(share)) is not None and not 0 <= known.item() < 1:
        raise ModelError(f"expected a ratio of at least 0 and below 1, but found {known.item()}")
    share = ops.select(is_on, share, 0)
    kept = randomness.uniform(_key(c, seed), x.shape, wide) >= share
    return [ops.cast(widen(x) * ops.select(kept, 1 / (1 - share), 0), x.dtype), kept]


def draws(call: OnnxCall) -> bool:
    """Returns whether the call may draw random numbers. Dropout needs its `training_mode` input for that."""
    if call.name == "Dropout":
        return len(call.inputs) > 2
    return call.name in OPERATORS and OPERATORS[call.name].build in (normal, uniform, bernoulli, multinomial)
