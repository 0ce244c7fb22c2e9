"""Normal noise. A model is a pure function, so each layer draws the same numbers in every call."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from glasswork.errors import ShapeError
from glasswork.graph import randomness
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, constant
from glasswork.onnx.operators.registry import Context, operator
from glasswork.onnx.tensors import dtype_of


@operator("RandomNormal")
def random_normal(
    c: Context, *, shape: Sequence[int], dtype: int, mean: float, scale: float, seed: float | None = None
) -> Node:
    if any(n < 0 for n in shape):
        raise ShapeError(f"its shape cannot be negative, but found {tuple(shape)}")
    return _normal(c, shape, dtype_of(dtype), mean, scale, seed)


@operator("RandomNormalLike")
def random_normal_like(
    c: Context, x: Node, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Node:
    return _normal(c, x.shape, x.dtype if dtype is None else dtype_of(dtype), mean, scale, seed)


def _normal(
    c: Context, shape: Sequence[Dim], dtype: DType, mean: float, scale: float, seed: float | None
) -> Node:
    # Layers with no seed must not share their draws, and their names differ.
    digest = hashlib.sha256(repr(c.layer if seed is None else seed).encode()).digest()
    key = constant(np.frombuffer(digest, "<u4", 2), DType.u32)
    return ops.cast(randomness.normal(key, shape, dtype.accumulator) * scale + mean, dtype)
