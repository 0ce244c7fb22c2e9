"""The determinant, by Gaussian elimination with partial pivoting. Each column's step is spelt out."""

from __future__ import annotations

from glasswork.errors import ShapeError
from glasswork.graph.broadcasting import coerce, describe, positions
from glasswork.graph.movement import narrow
from glasswork.graph.precision import widened
from glasswork.graph.reductions import arg_extreme, restore
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import product
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op


@widened
def determinant(x: Node, assume: Assumptions) -> Node:
    """Returns the determinant of each matrix in the last two axes."""
    if x.rank < 2 or not assume.equal(x.shape[-1], x.shape[-2]):
        raise ShapeError(f"expected square matrices, but found the shape {describe(x.shape, assume)}")
    lead, size = x.shape[:-2], assume.fix(x.shape[-1])
    rest = ops.reshape(coerce(x, (*lead, size, size)), (product(lead), size, size))
    result = ops.full(rest.shape[:1], constant(1, x.dtype))
    for _ in range(size):
        factor, rest = _eliminate(rest, assume)
        result *= factor
    return ops.reshape(result, lead)


def _eliminate(x: Node, assume: Assumptions) -> tuple[Node, Node]:
    """Returns a factor of each determinant, and a smaller matrix whose determinant is the other factor."""
    count, size, _ = x.shape
    best = arg_extreme(abs(_first_column(x)), Op.MAX, 1, assume)
    pivot_row = ops.gather(x, [ops.iota(count), best], 0)
    pivot = ops.reshape(narrow(pivot_row, 1, 0, 1), (count,))
    # The first row takes the place of the pivot's.
    is_moved = ops.equal(positions(x.shape, 1), restore(best, [1, 2], x.shape))
    others = narrow(ops.select(is_moved, ops.expand(narrow(x, 1, 0, 1), x.shape), x), 1, 1, size - 1)
    divisor = ops.select(ops.equal(pivot, 0), 1, pivot)  # then the whole column is zeros
    shares = _first_column(others) / restore(divisor, [1], others.shape[:2])
    others -= restore(shares, [2], others.shape) * restore(pivot_row, [1], others.shape)
    return ops.select(ops.equal(best, 0), pivot, -pivot), narrow(others, 2, 1, size - 1)


def _first_column(x: Node) -> Node:
    return ops.reshape(narrow(x, 2, 0, 1), x.shape[:2])
