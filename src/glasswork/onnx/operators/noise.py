"""Normal noise. A model is a pure function, so each layer draws the same numbers in every call."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import reduce

import numpy as np

from glasswork.errors import ShapeError
from glasswork.graph import randomness
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant
from glasswork.onnx.operators.registry import Context
from glasswork.onnx.script import Apply, Script
from glasswork.onnx.tensors import dtype_of
from glasswork.onnx.writer import Writer, scripted
from glasswork.support.wording import count


def _draw(
    c: Context,
    like: Node | None,
    *trips: Node,
    mean: float,
    scale: float,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
) -> Node:
    """Each trip of a loop draws other numbers."""
    if any(n < 0 for n in shape):
        raise ShapeError(f"its shape cannot be negative, but found {tuple(shape)}")
    made = like.dtype if like is not None and dtype is None else dtype_of(dtype or 0)
    # Layers with no seed must not share their draws, and their names differ.
    digest = hashlib.sha256(repr(c.layer if seed is None else seed).encode()).digest()
    key = reduce(randomness.fold_in, trips, constant(np.frombuffer(digest, "<u4", 2), DType.u32))
    noise = randomness.normal(key, shape if like is None else like.shape, made.accumulator)
    return ops.cast(noise * scale + mean, made)


@scripted("RandomNormal", _draw)
@scripted("RandomNormalLike", _draw)
def random_normal(w: Writer, like: str = "", **attributes: object) -> str:
    return w.step(_draw, like, *w.trips, **attributes)


def cautions(script: Script) -> tuple[str, ...]:
    """With no seed, the model's author expects other noise in each call."""
    draws = [x for x in script.instructions if isinstance(x, Apply) and x.function is _draw]
    if not (layers := [x.call.layer for x in draws if "seed" not in x.attributes]):
        return ()
    others = f" and {count(len(layers) - 1, 'other')}" if layers[1:] else ""
    advice = "For fresh noise, make it an input of the model"
    return (f"the noise of layer {layers[0]!r}{others} is the same in every call. {advice}.",)
