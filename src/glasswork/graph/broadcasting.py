"""NumPy's broadcasting, on top of primitives that have none.

Operands come out with one shape, except scalars, which stay at rank 0. Dimensions that differ in form are
compared through `Assumptions`, so `n` against `n` or against 1 costs no guard.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from glasswork.errors import ShapeError
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, Shape
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op


def describe(shape: Sequence[Dim], assume: Assumptions) -> str:
    """Returns a shape as the user knows it, at the sizes of the current call."""
    return str(tuple(assume.hint(n) for n in shape))


def same_shape(a: Sequence[Dim], b: Sequence[Dim], assume: Assumptions) -> bool:
    return len(a) == len(b) and all(map(assume.equal, a, b))


def coerce(x: Node, shape: Sequence[Dim]) -> Node:
    """Returns `x` with its shape written another way. The caller has guarded that the two are equal."""
    return ops.slice_(x, (0,) * x.rank, shape)


def broadcast_dim(a: Dim, b: Dim, assume: Assumptions) -> Dim | None:
    """Returns the extent that `a` and `b` broadcast to, if there is one."""
    if a == 1 or b == 1:
        return b if a == 1 else a
    if assume.equal(a, b):
        return b if isinstance(b, int) else a
    if assume.equal(a, 1):
        return b
    return a if assume.equal(b, 1) else None


def broadcast_shapes(shapes: Sequence[Shape], assume: Assumptions) -> Shape:
    def merge(a: Dim, b: Dim) -> Dim:
        extent = broadcast_dim(a, b, assume)
        if extent is None:
            found = " and ".join(describe(shape, assume) for shape in shapes)
            raise ShapeError(f"cannot broadcast the shapes {found}")
        return extent

    rank = max(map(len, shapes))
    return tuple(reduce(merge, column) for column in zip(*(_at_rank(s, rank) for s in shapes), strict=True))


def broadcast_to(x: Node, shape: Sequence[Dim], assume: Assumptions) -> Node:
    """Returns `x` with exactly this shape, even if it is a scalar."""
    own = _at_rank(x.shape, len(shape))
    spelt = [new if old != 1 and assume.equal(old, new) else 1 for old, new in zip(own, shape, strict=False)]
    if not same_shape(own, spelt, assume):
        raise ShapeError(f"cannot broadcast {describe(x.shape, assume)} to {describe(shape, assume)}")
    return ops.expand(coerce(ops.reshape(x, own), spelt), shape)


def operand_for(x: Node, shape: Sequence[Dim], assume: Assumptions) -> Node:
    """Returns `x` as an elementwise operand for this shape: either a scalar or broadcast to it."""
    if x.op is Op.CONSTANT and x.size == 1 and x.rank <= len(shape):
        return constant(x.array.reshape(()))
    return broadcast_to(x, shape, assume) if x.rank else x


def broadcast(operands: Sequence[Node], assume: Assumptions) -> list[Node]:
    shape = broadcast_shapes([x.shape for x in operands], assume)
    fitted = [operand_for(x, shape, assume) for x in operands]
    if all(x.shape != shape for x in fitted):  # all were lone constants, and one has to carry the shape
        fitted[0] = ops.full(shape, fitted[0])
    return fitted


def apply(op: Op, operands: Sequence[Node], assume: Assumptions) -> Node:
    """Applies an elementwise primitive, with broadcasting."""
    return make(op, *broadcast(operands, assume))


def along(vector: Node, axis: int, shape: Sequence[Dim], assume: Assumptions) -> Node:
    """Returns a vector laid along one axis of `shape`, and repeated along the others."""
    if not same_shape(vector.shape, [shape[axis]], assume):
        raise ShapeError(
            f"expected one value for each place on axis {axis} of {describe(shape, assume)}, "
            f"but found the shape {describe(vector.shape, assume)}"
        )
    return _spread(coerce(vector, [shape[axis]]), axis, shape)


def positions(shape: Sequence[Dim], axis: int) -> Node:
    """Returns each element's index on `axis`."""
    return _spread(ops.iota(shape[axis]), axis, shape)


def _spread(vector: Node, axis: int, shape: Sequence[Dim]) -> Node:
    return ops.expand(ops.reshape(vector, [n if a == axis else 1 for a, n in enumerate(shape)]), shape)


def _at_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
