"""ONNX Runtime's weights of 2, 4 or 8 bits, with a scale for each block.

Codes that share a byte lie along the last axis, the first in the lowest bits, and each row starts a new byte.
"""

from __future__ import annotations

from glasswork.errors import DTypeError, ModelError, ShapeError
from glasswork.graph import formats, indexing, movement, products
from glasswork.graph.broadcasting import along, coerce, describe
from glasswork.graph.precision import widen
from glasswork.graph.quantisation import round_to_int8_blocks
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, ceil_div
from glasswork.ir.node import Node, constant
from glasswork.onnx.operators.quantised import dequantize
from glasswork.onnx.operators.registry import Context, operator

_BITS = (2, 4, 8)
_INT8_ACTIVATIONS = 4  # the accuracy level that asks for them


@operator("com.microsoft.MatMulNBits", bits=_BITS, accuracy_level=range(5), weight_prepacked=(0,))
def matmul_n_bits(
    c: Context,
    x: Node,
    packed: Node,
    scales: Node,
    zeros: Node | None = None,
    groups: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Node:
    """Multiplies by the transpose of N by K weights. `groups` names the block of each of the K terms."""
    if block_size <= 0 or block_size * bits % 8:
        raise ModelError(f"a block of {block_size} codes of {bits} bits is not a whole number of bytes")
    if not x.rank or not c.assume.equal(x.shape[-1], K):
        raise ShapeError(f"expected rows of {K} values, but found the shape {describe(x.shape, c.assume)}")
    blocks = ceil_div(K, block_size)
    depth = blocks * block_size
    codes = _unpack_rows(_matrix(c, packed, N, depth * bits // 8, "weights"), bits, depth)
    scales, zeros = widen(_matrix(c, scales, N, blocks, "scales")), _block_zeros(c, zeros, N, blocks, bits)
    rows = widen(coerce(x, (*x.shape[:-1], K)))
    if groups is None:
        # The last block is filled up with zeros among the activations, so that the weights stay whole.
        rows = movement.pad_axis(rows, x.rank - 1, 0, depth - K)
        if accuracy_level == _INT8_ACTIVATIONS:
            rows = round_to_int8_blocks(rows, block_size, c.assume)
    else:
        groups, codes, block_size = _first(c, groups, K), movement.narrow(codes, 1, 0, K), 1
        scales, zeros = (indexing.take(v, groups, 1) if v.rank else v for v in (scales, zeros))
    codes = ops.cast(codes, zeros.dtype)  # Zero points that are floats need not be whole.
    weights = dequantize(c, codes, scales, zeros, axis=1, block_size=block_size)
    y = products.matmul(rows, ops.permute(weights, [1, 0]), c.assume)
    return ops.cast(y if bias is None else y + along(widen(bias), y.rank - 1, y.shape, c.assume), x.dtype)


def _block_zeros(c: Context, zeros: Node | None, rows: int, blocks: Dim, bits: int) -> Node:
    """Returns one zero point for all blocks, or a matrix with one for each."""
    if zeros is None:
        return constant(1 << bits - 1, DType.u8)
    if zeros.dtype.is_float:
        return widen(_matrix(c, zeros, rows, blocks, "zero points"))
    return _unpack_rows(_matrix(c, zeros, rows, ceil_div(blocks * bits, 8), "zero points"), bits, blocks)


def _matrix(c: Context, x: Node, rows: int, columns: Dim, role: str) -> Node:
    """Files hold these flat or with an axis for each of rows, blocks and bytes."""
    if not c.assume.equal(x.size, rows * columns):
        found = describe(x.shape, c.assume)
        raise ShapeError(f"expected {rows} rows of {columns} for its {role}, but found the shape {found}")
    return ops.reshape(x, (rows, columns))


def _first(c: Context, groups: Node, count: int) -> Node:
    """Some files also name a group for the terms that fill up the last block."""
    if groups.rank != 1 or not c.assume.at_most(count, groups.size):
        raise ShapeError(f"expected {count} groups, but found the shape {describe(groups.shape, c.assume)}")
    return movement.narrow(groups, 0, 0, count)


def _unpack_rows(packed: Node, bits: int, count: Dim) -> Node:
    """Returns the first `count` codes of each row of bytes."""
    if packed.dtype is not DType.u8:
        raise DTypeError(f"expected codes that are packed in uint8, but found {packed.dtype.value}")
    if bits == 8:
        return packed
    shape = (*packed.shape[:-1], packed.shape[-1] * (8 // bits))
    codes = formats.unpack(ops.reshape(packed, [packed.size]), bits, shape)
    return movement.narrow(codes, codes.rank - 1, 0, count)
