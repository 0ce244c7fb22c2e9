"""Recognises the small integers behind a tensor: `value = (codes - zero) * scale`.

Front ends state quantised arithmetic as the model does, by dequantising first. This module reads such a value
back into its parts, through any views, pads and concatenations, for the rules that compute on the codes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd
from typing import NamedTuple

from glasswork.graph.movement import narrow, repeat, replaced
from glasswork.ir import ops
from glasswork.ir.dtype import CODES, Array, DType
from glasswork.ir.index import Dim, Division, Expr, Shape, as_var, axis, grain, substitute, variables
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import VIEWS, Op
from glasswork.ir.ranges import value_range
from glasswork.reference import evaluate
from glasswork.schedule.views import source_index

NO_ZERO = constant(0, DType.i32)


class Quantised(NamedTuple):
    """Holds a value's parts. The zero and the scale are scalars, or have the shape of the codes."""

    codes: Node  # bytes, or int16
    zero: Node = NO_ZERO  # int32
    scale: Node | None = None

    def decoded(self, dtype: DType) -> Node:
        steps = ops.cast(self.codes, DType.i32)
        steps = ops.cast(steps if self.zero is NO_ZERO else steps - self.zero, dtype)
        return steps if self.scale is None else steps * self.scale

    @property
    def largest_step(self) -> float:
        """Returns how far a code can lie from its zero point."""
        (low, high), (least, most) = value_range(self.codes), value_range(self.zero)
        return max(high - least, most - low)

    def moved(self, move: Callable[[Node], Node]) -> Quantised:
        """Returns the same with its elements rearranged."""
        zero, scale = (x if x is None or not x.rank else move(x) for x in (self.zero, self.scale))
        assert zero is not None
        return Quantised(move(self.codes), zero, scale)


def quantised(node: Node) -> Quantised | None:
    """Returns the parts of an int32 or float32 value, if it is exactly what they decode to."""
    if node.dtype not in (DType.i32, DType.f32) or not node.rank or 0 in node.shape:
        return None
    if node.op is Op.CAST and node.inputs[0].dtype in CODES:
        return Quantised(node.inputs[0])
    if node.op is Op.CONCAT:
        return _joined(node)
    if node.op is Op.MUL and node.dtype.is_float:
        for steps, scale in (node.inputs, node.inputs[::-1]):
            if steps.op is not Op.MUL and (found := quantised(steps)) and found.scale is None:
                return found._replace(scale=scale)
    is_passed = (
        node.op in VIEWS or node.op in (Op.PAD, Op.SUB) or (node.op is Op.CAST and node.dtype.is_float)
    )
    found = quantised(node.inputs[0]) if is_passed and not _is_chain(node) else None
    if found is None or node.op is Op.CAST:
        return found
    if node.op is Op.SUB:
        zero = _whole(node.inputs[1])
        return found._replace(zero=zero) if zero is not None and found == Quantised(found.codes) else None
    return _padded(found, node) if node.op is Op.PAD else found.moved(lambda x: node.with_inputs([x]))


def _is_chain(node: Node) -> bool:
    """Tells whether to stop looking, so that a long run of subtractions is not followed to its end."""
    return node.op is Op.SUB and node.inputs[0].op is not Op.CAST


def _whole(zero: Node) -> Node | None:
    """Returns a zero point as int32, if it is sure to be a small whole number."""
    if zero.op is Op.EXPAND:
        inner = _whole(zero.inputs[0])
        return None if inner is None else zero.with_inputs([inner])
    low, high = value_range(zero)
    return recast(zero, DType.i32) if low >= -128 and high <= 255 else None


def _padded(found: Quantised, pad: Node) -> Quantised | None:
    """Pads the codes with the zero point, which decodes to zero, so that padding needs no floats."""
    (low, high), dtype = value_range(found.zero), found.codes.dtype
    if (
        pad.inputs[1] is not constant(0, pad.dtype)
        or found.zero.rank
        or low < dtype.lowest
        or high > dtype.highest
    ):
        return None
    if found.scale is not None and found.scale.rank:
        return None
    return found._replace(codes=pad.with_inputs([found.codes, recast(found.zero, dtype)]))


def _joined(concat: Node) -> Quantised | None:
    parts = [found for x in concat.inputs if (found := quantised(x))]
    if len(parts) < len(concat.inputs) or len({(x.codes.dtype, x.scale is None) for x in parts}) > 1:
        return None

    def joined(values: Sequence[Node]) -> Node:
        if len(set(values)) == 1 and not values[0].rank:
            return values[0]
        return concat.with_inputs(
            [spread(x, part.shape) for x, part in zip(values, concat.inputs, strict=True)]
        )

    scales = [x.scale for x in parts if x.scale is not None]
    codes, zeros = [x.codes for x in parts], [x.zero for x in parts]
    return Quantised(concat.with_inputs(codes), joined(zeros), joined(scales) if scales else None)


def recast(x: Node, dtype: DType) -> Node:
    """Casts whole numbers that fit the type. A constant stays one, so that a pad's fill is still known."""
    return constant(x.array.astype(dtype.numpy)) if x.op is Op.CONSTANT else ops.cast(x, dtype)


def spread(x: Node, shape: Shape) -> Node:
    return ops.expand(x, shape) if x.rank else ops.full(shape, x)


def recoded(codes: Node, change: Callable[[Node], Node]) -> Node:
    """Applies an elementwise change beneath the views and pads, so that it is made once for each code."""
    if codes.op in VIEWS or codes.op in (Op.PAD, Op.CONCAT):
        return codes.with_inputs([recoded(x, change) for x in codes.inputs])
    changed = change(codes)
    return constant(_value_of(changed)) if codes.op is Op.CONSTANT else changed


def _value_of(node: Node) -> Array:
    return evaluate(node, [_value_of(x) for x in node.inputs])


def run_lengths(x: Node | None, shape: Shape) -> list[Dim]:
    """Returns for each axis the length of the runs along which zeros or scales are the same."""
    index = tuple(axis(f"axis {k}", n) for k, n in enumerate(shape))
    used = [] if x is None else _source_indices(x, index)
    return [_run_length(at, n, used) for at, n in zip(index, shape, strict=True)]


def _source_indices(x: Node, index: Shape) -> list[Dim]:
    if not x.rank or x.size == 1:
        return []
    if x.op in VIEWS:
        return _source_indices(x.inputs[0], source_index(x, index))
    if x.op is Op.CONCAT:
        along = x.attrs["axis"]
        parts = ((part, replaced(index, along, axis("within part", part.shape[along]))) for part in x.inputs)
        return [index[along], *(at for part, within in parts for at in _source_indices(part, within))]
    return list(index)


def _run_length(at: Dim, extent: Dim, used: Sequence[Dim]) -> Dim:
    var = as_var(at)
    moving = [dim for dim in used if isinstance(dim, Expr) and var in dim.variables]
    if var is None or not moving:
        return extent
    divisors = [x.bottom for dim in moving for x in dim.atoms() if isinstance(x, Division)]
    if not isinstance(extent, int) or not divisors:
        return 1
    run = gcd(extent, *map(grain, divisors))
    within = axis("within", run)
    split = (substitute(dim, {var: axis("run", extent // run) * run + within}) for dim in moving)
    return run if variables(within).isdisjoint(variables(*split)) else 1


def compact(x: Node, runs: Sequence[Dim]) -> Node:
    """Returns one element of each run."""
    for k, run in enumerate(runs if x.rank else ()):
        x = narrow(x, k, 0, 1 if run == x.shape[k] else x.shape[k] // run, grain(run))
    return x


def restored(x: Node, shape: Shape) -> Node:
    """Undoes `compact`, for an operand of elementwise work on this shape."""
    if not x.rank:
        return x
    runs = [1 if n in (1, whole) else whole // n for n, whole in zip(x.shape, shape, strict=True)]
    return ops.expand(repeat(x, runs, each=True), shape)


def laid(x: Node, letters: str, result: str) -> Node:
    """Returns something that does not vary along a sum, with an axis for each letter of the result."""
    if not x.rank:
        return x
    order = sorted(range(x.rank), key=lambda k: result.find(letters[k]))
    extents = dict(zip(letters, x.shape, strict=True))
    return ops.reshape(ops.permute(x, order), [extents.get(letter, 1) for letter in result])


def combined(op: Op, a: Node, b: Node) -> Node:
    """Applies an elementwise primitive to scalars or tensors of one rank, repeating only what it must."""
    if not a.rank or not b.rank:
        return make(op, a, b)
    shape = [m if n == 1 else n for m, n in zip(a.shape, b.shape, strict=True)]
    return make(op, ops.expand(a, shape), ops.expand(b, shape))
