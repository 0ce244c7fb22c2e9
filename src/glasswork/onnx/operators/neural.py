"""Matrix products and normalisations."""

from __future__ import annotations

from glasswork.errors import UnsupportedError
from glasswork.graph import norms, products, reductions
from glasswork.graph.broadcasting import operand_for
from glasswork.graph.determinant import determinant
from glasswork.graph.movement import axis_of, filled, move_axis, repeat, unsqueeze
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node
from glasswork.onnx.operators.registry import Context, expect_count, expect_shape, operator
from glasswork.onnx.tensors import dtype_of

# The types that a norm may ask to be computed in: float32, float16, bfloat16. It gets float32 at least.
_STASH_TYPES = (1, 10, 16)


@operator("MatMul")
def matmul(c: Context, a: Node, b: Node) -> Node:
    return products.matmul(a, b, c.assume)


@operator("Gemm")
def gemm(
    c: Context,
    a: Node,
    b: Node,
    bias: Node | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Node:
    if c.opset < 29:
        expect_count(a.shape, 2, "first input's shape")
    expect_count(b.shape, 2, "second input's shape")
    a, b = _transposed(a) if transA else a, _transposed(b) if transB else b
    # A 16-bit product may be out of range until it is scaled.
    y = (
        products.matmul(a, b, c.assume)
        if alpha == 1
        else _scaled(products.matmul(widen(a), widen(b), c.assume), alpha)
    )
    if bias is not None and beta != 0:
        bias = bias if beta == 1 else _scaled(bias, beta)
        wider = max(y.dtype, bias.dtype, key=lambda dtype: (dtype.is_float, dtype.bits))
        y = ops.cast(y, wider) + operand_for(ops.cast(bias, wider), y.shape, c.assume)
    return ops.cast(y, a.dtype)


def _transposed(x: Node) -> Node:
    return move_axis(x, x.rank - 1, x.rank - 2) if x.rank > 1 else x


def _scaled(x: Node, factor: float) -> Node:
    return (widen(x) if x.dtype.is_float else ops.cast(x, DType.f64)) * factor


@operator("Einsum")
def einsum(c: Context, *operands: Node, equation: str) -> Node:
    return products.einsum(equation, operands, c.assume)


@operator("Det")
def det(c: Context, x: Node) -> Node:
    return determinant(x, c.assume)


@operator("LayerNormalization", outputs=3, stash_type=_STASH_TYPES)
def layer_norm(
    c: Context, x: Node, scale: Node, shift: Node | None = None, *, axis: int, epsilon: float, stash_type: int
) -> list[Node]:
    axes = range(axis_of(axis, x.rank), x.rank)
    statistics = [
        ops.cast(unsqueeze(s, axes), dtype_of(stash_type)) for s in norms.statistics(x, axes, epsilon)
    ]
    return [norms.layer_norm(x, scale, shift, axes, epsilon, c.assume), *statistics]


@operator("RMSNormalization", stash_type=_STASH_TYPES)
def rms_norm(c: Context, x: Node, scale: Node, *, axis: int, epsilon: float) -> Node:
    axes = range(axis_of(axis, x.rank), x.rank)
    wide = ops.cast(x, DType.f64) if scale.dtype is DType.f64 else widen(x)
    return ops.cast(norms.rms_norm(wide, scale, axes, epsilon, c.assume), scale.dtype)


@operator("BatchNormalization", outputs=3, spatial=(1,))
def batch_norm(
    c: Context,
    x: Node,
    scale: Node,
    shift: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> list[Node]:
    if not training_mode:
        if c.outputs > 1:
            raise UnsupportedError("more than one output without training_mode is not supported")
        return [norms.batch_norm(x, scale, shift, mean, variance, epsilon, c.assume)]
    axes = [a for a in range(x.rank) if a != axis_of(1, x.rank)]
    centre = reductions.mean(widen(x), axes)
    deviations = widen(x) - reductions.restore(centre, axes, x.shape)
    spread = reductions.mean(deviations * deviations, axes)
    y = norms.batch_norm(deviations, scale, shift, filled(centre, 0), spread, epsilon, c.assume)

    def running(old: Node, new: Node) -> Node:
        kept = ops.cast(expect_shape(c, old, new.shape, "running statistics"), new.dtype)
        return ops.cast(kept * momentum + new * (1 - momentum), old.dtype)

    return [ops.cast(y, x.dtype), running(mean, centre), running(variance, spread)]


@operator("InstanceNormalization")
def instance_norm(c: Context, x: Node, scale: Node, shift: Node, *, epsilon: float) -> Node:
    return norms.instance_norm(x, scale, shift, epsilon, c.assume)


@operator("GroupNormalization", stash_type=_STASH_TYPES)
def group_norm(c: Context, x: Node, scale: Node, shift: Node, *, epsilon: float, num_groups: int) -> Node:
    if c.opset < 21:  # which has one scale and shift for each group, not for each channel
        members = x.shape[axis_of(1, x.rank)] // num_groups
        scale, shift = (repeat(v, [members], each=True) for v in (scale, shift))
    return norms.group_norm(x, scale, shift, num_groups, epsilon, c.assume)


@operator("LRN")
def lrn(c: Context, x: Node, *, size: int, alpha: float, beta: float, bias: float) -> Node:
    return norms.local_response_norm(x, size, alpha, beta, bias)


@operator("LpNormalization", p=(1, 2))
def lp_norm(c: Context, x: Node, *, axis: int, p: int) -> Node:
    return norms.unit_norm(x, axis_of(axis, x.rank), p)
