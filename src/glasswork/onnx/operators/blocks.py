"""ONNX Runtime's weights of 2, 4 or 8 bits, with a scale for each block.

Codes that share a byte lie along the last axis, the first in the lowest bits, and each row starts a new byte.
"""

from __future__ import annotations

from glasswork.errors import DTypeError, ModelError, ShapeError
from glasswork.graph import formats, indexing, movement, products
from glasswork.graph.broadcasting import along, broadcast_to, coerce, describe
from glasswork.graph.formats import Format
from glasswork.graph.movement import axis_of, replaced
from glasswork.graph.precision import widen
from glasswork.graph.quantisation import from_blocks, in_blocks
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Shape, ceil_div, product
from glasswork.ir.node import Node, constant
from glasswork.onnx.operators.quantised import dequantize
from glasswork.onnx.operators.registry import Context, expect_shape, operator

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
    codes = _unpack_rows(_shaped(c, packed, (N, depth * bits // 8), "weights"), bits, depth)
    scales = widen(_shaped(c, scales, (N, blocks), "scales"))
    zeros = _block_zeros(c, zeros, (N, blocks), bits)
    rows = widen(coerce(x, (*x.shape[:-1], K)))
    if groups is None:
        # The last block is filled up with zeros among the activations, so that the weights stay whole.
        rows = movement.pad_axis(rows, x.rank - 1, 0, depth - K)
        if accuracy_level == _INT8_ACTIVATIONS:
            rows = from_blocks(*in_blocks(rows, rows.rank - 1, block_size, 8), rows.rank - 1)
    else:
        groups, codes, block_size = _first(c, groups, K), movement.narrow(codes, 1, 0, K), 1
        scales, zeros = (indexing.take(v, groups, 1) if v.rank else v for v in (scales, zeros))
    codes = ops.cast(codes, zeros.dtype)  # Zero points that are floats need not be whole.
    weights = dequantize(c, codes, scales, zeros, axis=1, block_size=block_size)
    y = products.matmul(rows, ops.permute(weights, [1, 0]), c.assume)
    return ops.cast(y if bias is None else y + along(widen(bias), y.rank - 1, y.shape, c.assume), x.dtype)


@operator("com.microsoft.GatherBlockQuantized", bits=_BITS, format=(), shape=())
def gather_block_quantized(
    c: Context,
    table: Node,
    indices: Node,
    scales: Node,
    zeros: Node | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
    format: Format | None = None,
    shape: Shape | None = None,
) -> Node:
    """Decodes only the rows that it picks. By its definition, an index that is out of range gives zeros.

    `format` and `shape` are no attributes: they are those of a table of a narrow type, whose zero points have
    been decoded. Any other table is rows of bytes.
    """
    if format is None:
        if not table.rank:
            raise ShapeError("expected a table, but found a scalar")
        shape = (*table.shape[:-1], table.shape[-1] * (8 // bits))
    else:
        shape, bits = table.shape if shape is None else shape, format.bits
    axis, blocked = axis_of(gather_axis, len(shape)), axis_of(quantize_axis, len(shape))
    block_size = block_size or c.assume.fix(shape[blocked])
    blocks = replaced(shape, blocked, ceil_div(shape[blocked], block_size))
    scales = broadcast_to(scales, blocks, c.assume)
    if format is None:
        zeros = _block_zeros(c, zeros, blocks, bits)
    elif zeros is not None:
        zeros = expect_shape(c, zeros, blocks, "zero points")
    if zeros is not None and (same := c.folder.uniform(zeros)) is not None:
        zeros = same
    indices, is_inside = _within(indices, shape[axis])
    codes = _take_codes(table, bits, shape, indices, axis)
    if axis == blocked:
        indices, block_size, blocked = indices / block_size, 1, 0
    elif axis < blocked:
        blocked += indices.rank - 1
    scales = indexing.take(scales, indices, axis)
    zeros = indexing.take(zeros, indices, axis) if zeros is not None and zeros.rank else zeros
    y = dequantize(
        c, format.decode(codes) if format else codes, scales, zeros, axis=blocked, block_size=block_size
    )
    others = [a for a in range(y.rank) if not axis <= a < axis + indices.rank]
    return ops.select(restore(is_inside, others, y.shape), y, 0)


def _within(indices: Node, extent: Dim) -> tuple[Node, Node]:
    """Returns the indices counted from the front, with 0 for those out of range, and which were in range."""
    if not indices.dtype.is_integer:
        raise DTypeError(f"indices must be integers, but they are {indices.dtype.value}")
    indices, end = ops.cast(indices, DType.i64), ops.index(extent)
    indices = ops.select(indices < 0, indices + end, indices)
    is_inside = (indices >= 0) & (indices < end)
    return ops.select(is_inside, indices, 0), is_inside


def _take_codes(packed: Node, bits: int, shape: Shape, indices: Node, axis: int) -> Node:
    """Picks from a table of this shape of codes. Where whole bytes can be picked, only those are unpacked."""
    if bits < 8 and (axis == len(shape) - 1 or shape[-1] * bits % 8 != 0):
        return indexing.take(formats.unpack(ops.reshape(packed, [packed.size]), bits, shape), indices, axis)
    rows = indexing.take(ops.reshape(packed, (*shape[:-1], shape[-1] * bits // 8)), indices, axis)
    return _unpack_rows(rows, bits, shape[-1])


def _block_zeros(c: Context, zeros: Node | None, blocks: Shape, bits: int) -> Node:
    """Returns one zero point for all the blocks, or one for each."""
    if zeros is None:
        return constant(1 << bits - 1, DType.u8)
    if zeros.dtype.is_float:
        return widen(_shaped(c, zeros, blocks, "zero points"))
    packed = _shaped(c, zeros, (*blocks[:-1], ceil_div(blocks[-1] * bits, 8)), "zero points")
    return _unpack_rows(packed, bits, blocks[-1])


def _shaped(c: Context, x: Node, shape: Shape, role: str) -> Node:
    """Reshapes an operand, which files hold flat or with an axis each for rows, blocks and bytes."""
    if not c.assume.equal(x.size, product(shape)):
        wanted, found = describe(shape, c.assume), describe(x.shape, c.assume)
        raise ShapeError(f"expected its {role} to fill the shape {wanted}, but found {found}")
    return ops.reshape(x, shape)


def _first(c: Context, groups: Node, count: int) -> Node:
    """Returns the first `count` groups. Some files also name groups for the last block's padding."""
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
