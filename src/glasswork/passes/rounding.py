"""Rounds the operands of a float32 product with weights to integers.

    contract(x, w)   ->   cast(contract(round(x / s), round(w / t)), f32) * t * s

Weights are rounded at load. Activations are rounded as they come, so nothing is calibrated: a row has its own
scale, or in int8 one for each block of terms, and under a convolution's windows an image has one.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from glasswork.graph.quantisation import (
    CodeLimits,
    block_size,
    from_blocks,
    in_blocks,
    in_bounded_blocks,
    largest_magnitude,
    scale_by_norm,
    to_steps,
)
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import grain
from glasswork.ir.node import Node, constant, walk
from glasswork.ir.op import Op
from glasswork.ir.target import Target
from glasswork.kernel.kernel import SMALL_BYTE
from glasswork.passes.codes import laid, quantised, restored, run_lengths
from glasswork.passes.integer_products import multiply_codes

# Twice as many terms would cost each code half a bit, and half as many would cost a sixth of the speed.
TERMS_PER_SHORT_SUM = 64
_TERMS_PER_SCALE = 128
_INT16_CODES = CodeLimits(46_300, 32_767)  # The square of this norm fits int32.
# The product of these norms fits int16. The weights get the lesser, since their codes must be small anyway.
_SHORT_ACTIVATIONS, _SHORT_WEIGHTS = CodeLimits(204, 127), CodeLimits(160, SMALL_BYTE)


class FloatProduct(NamedTuple):
    """Holds a contraction of activations `x` with weights `w`, and the letters of both and the result."""

    x: Node
    w: Node
    left: str
    right: str
    result: str

    def axes(self, letters: str) -> list[int]:
        """Returns the summed axes of one operand."""
        return [k for k, letter in enumerate(letters) if letter not in self.result]

    @property
    def terms(self) -> int:
        return prod(grain(self.w.shape[k]) for k in self.axes(self.right))

    @property
    def taps(self) -> int:
        return prod(map(grain, self.x.attrs["sizes"])) if self.x.op is Op.WINDOW else 1

    @property
    def slid(self) -> list[int]:
        """Returns the axes along which a window of several taps slides."""
        return list(self.x.attrs["axes"]) if self.taps > 1 else []

    @property
    def columns(self) -> int:
        return prod(
            grain(n) for n, letter in zip(self.w.shape, self.right, strict=True) if letter not in self.left
        )

    @property
    def spec(self) -> str:
        return f"{self.left},{self.right}->{self.result}"

    @property
    def longest_sum(self) -> tuple[int, int]:
        """Returns the longest summed axis, as `x` and as `w` number it."""
        along = max(self.axes(self.left), key=lambda k: grain(self.x.shape[k]))
        return along, self.right.index(self.left[along])

    @property
    def has_one_sum(self) -> bool:
        return sum(self.x.shape[k] != 1 for k in self.axes(self.left)) <= 1

    @property
    def short_block(self) -> int | None:
        """Returns how many terms to sum in int16, or None if the sum cannot be cut into such blocks."""
        if self.taps > 1 or not self.has_one_sum or quantised(self.w):
            return None
        block = block_size(self.terms, TERMS_PER_SHORT_SUM)
        return block if block <= TERMS_PER_SHORT_SUM else None


def in_int16(product: FloatProduct) -> Node:
    return _in_one_sum(product, DType.i16)


def in_int8(product: FloatProduct) -> Node:
    """Returns it with sums in int32. Where it has blocks, a later pass multiplies their codes as integers."""
    x, w, found = product.x, product.w, quantised(product.w)
    if product.taps > 1 or not product.has_one_sum:
        return ops.contract(x, w, product.spec) if found else _in_one_sum(product, DType.i8)
    along, down = product.longest_sum
    block = block_size(grain(x.shape[along]), _TERMS_PER_SCALE)
    if found:
        run = run_lengths(found.scale, w.shape)[down]
        block = block if run == x.shape[along] else grain(run)
    else:
        codes, scale = _rounded(w, product.axes(product.right), [], product, DType.i8)
        w = ops.cast(codes, w.dtype) * restore(scale, product.axes(product.right), w.shape)
    return ops.contract(from_blocks(*in_blocks(x, along, block, 8), along), w, product.spec)


def in_int8_with_short_sums(product: FloatProduct, block: int, target: Target) -> Node:
    """Returns it in blocks whose norms keep their sums within int16.

    No later pass could see those norms, so the codes are multiplied here.
    """
    along, down = product.longest_sum
    x = from_blocks(*in_bounded_blocks(product.x, along, block, _SHORT_ACTIVATIONS), along)
    codes, scale = in_bounded_blocks(product.w, down, block, _SHORT_WEIGHTS)
    # The codes are this small already. Clamping them lets the scheduler prove it.
    w = from_blocks(ops.minimum(ops.maximum(codes, -SMALL_BYTE), SMALL_BYTE), scale, down)
    decoded = ops.contract(x, w, product.spec)
    result = multiply_codes(decoded, set(walk([w])), target, DType.i16)
    return decoded if result is None else result


def _in_one_sum(product: FloatProduct, dtype: DType) -> Node:
    """Returns one integer sum for each result. A window and its padding of zeros go round the codes."""
    slid = product.slid
    views, source = ([product.x], product.x.inputs[0]) if slid else ([], product.x)
    summed = [k for k in product.axes(product.left) if k < source.rank]
    if slid and _pads_only(source, summed + slid):
        views, source = [source, *views], source.inputs[0]
    x, x_scale = _rounded(source, summed, slid, product, dtype)
    x = ops.cast(x, DType.i32)
    for view in views:
        x = view.with_inputs([x, constant(0, DType.i32)][: len(view.inputs)])
    w, w_scale = _rounded(product.w, product.axes(product.right), [], product, dtype)
    y = ops.cast(ops.contract(x, ops.cast(w, DType.i32), product.spec), DType.f32)
    kept = "".join(letter for k, letter in enumerate(product.left[: source.rank]) if k not in summed + slid)
    for scale, letters in (
        (w_scale, "".join(c for c in product.right if c in product.result)),
        (x_scale, kept),
    ):
        y *= restored(laid(scale, letters, product.result), y.shape)
    return y


def _pads_only(x: Node, axes: Sequence[int]) -> bool:
    """Tells whether it adds zeros along these axes alone. Along any other it would need more scales."""
    if x.op is not Op.PAD or x.inputs[1] is not constant(0, x.dtype):
        return False
    return all(k in axes for k, widths in enumerate(x.attrs["widths"]) if widths != (0, 0))


def _rounded(
    x: Node, summed: Sequence[int], slid: Sequence[int], product: FloatProduct, dtype: DType
) -> tuple[Node, Node]:
    """Returns codes, and their scale without the axes that are summed or that a window slides along."""
    axes = sorted([*summed, *slid])
    if dtype is DType.i8:
        scale = largest_magnitude(x, axes) / DType.i8.highest
    else:
        scale = scale_by_norm(x, summed, slid, product.terms, product.taps if slid else 1, _INT16_CODES)
    return to_steps(x, scale, axes, dtype), scale
