"""How far a correct compiler may be from the reference, element by element.

Such a compiler sums in any order at the accumulator's precision, may fuse a multiply with an add, and has
maths functions a few ulps off. `compute` carries a bound through one primitive, and refuses a computation
whose result would depend on those freedoms by more than rounding does.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node
from glasswork.ir.op import COMPARISONS, ELEMENTWISE, FLOAT_FUNCTIONS, Op
from glasswork.reference import evaluate

# Two roundings: the reference's and the compiler's. That of f64 also covers the arithmetic of this module.
EPSILON = {DType.f16: 2.0**-10, DType.bf16: 2.0**-7, DType.f32: 2.0**-23, DType.f64: 2.0**-48}
UNDERFLOW = {DType.f16: 2.0**-24, DType.bf16: 2.0**-126, DType.f32: 2.0**-126, DType.f64: 2.0**-1022}
FUNCTION_ULPS = 8
LARGEST = 3e4  # under half of float16's range, so that nothing overflows on one side only
LOOSEST = 0.1  # a bound above this share of the largest element would check nothing

STEPS = COMPARISONS | {Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND, Op.REM, Op.BITCAST}
FUNCTIONS = (FLOAT_FUNCTIONS - STEPS - {Op.SQRT}) | {Op.POW}
UNROUNDED = {Op.NEG, Op.ABS, Op.MAX, Op.MIN, Op.SELECT}


class IllConditionedError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Value:
    node: Node
    array: np.ndarray  # by the reference
    error: np.ndarray  # float64, and 0 where the element is exact
    has_signed_zeros: bool = True  # whether the sign of each zero is settled

    @property
    def is_exact(self):
        return not self.error.any()

    @property
    def wide(self):
        return self.array.astype(np.float64)


def exact(node, array):
    return Value(node, array, np.zeros(array.shape))


def compute(node, inputs, sizes):
    array = evaluate(node, [x.array for x in inputs], sizes)
    with np.errstate(all="ignore"):
        if node.op in STEPS or not node.dtype.is_float:
            need(all(x.is_exact for x in inputs))
            if node.op is Op.BITCAST:
                need(inputs[0].has_signed_zeros and not np.isnan(inputs[0].wide).any())
            error = 0.0
        elif node.op is Op.CAST:
            error = _cast_error(node, inputs[0])
        elif node.op in ELEMENTWISE:
            error = _elementwise_error(node, inputs)
        elif node.op in (Op.REDUCE, Op.SCAN, Op.CONTRACT):
            error = _reduction_error(node, inputs)
        elif node.op is Op.MIX:
            error = _mix_error(node, inputs[0])
        elif node.op is Op.SCATTER and node.attrs["kind"] is not Op.UPDATE:
            need(all(x.is_exact for x in inputs))  # then each step's order and rounding are settled
            error = 0.0
        else:
            error = _in_f64(node, [x.error if x.node.dtype.is_float else x.array for x in inputs], sizes)
        error = np.broadcast_to(error, array.shape)
        size = _finite(np.abs(array.astype(np.float64))).max(initial=0)
        need(error.max(initial=0) <= LOOSEST * size + 1e-6)
        is_signed = not node.dtype.is_float or (not error.any() and _keeps_signs(node, inputs, array))
        return Value(node, array, error, is_signed)


def need(condition):
    if not condition:
        raise IllConditionedError


def _keeps_signs(node, inputs, array):
    if array.all():
        return True
    if node.op in (Op.MAX, Op.MIN):
        a, b = (x.wide for x in inputs)
        if ((a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b))).any():
            return False
    if node.op is Op.SCATTER and node.attrs["kind"] in (Op.MAX, Op.MIN):
        return False
    is_sum = node.op in (Op.REDUCE, Op.SCAN, Op.CONTRACT, Op.MIX)
    return not is_sum and all(x.has_signed_zeros for x in inputs)


def _in_f64(node, arrays, sizes=None, **attrs):
    """The same primitive on other data, with float64 for its floats."""
    twins = [ops.input_("x", DType.f64 if x.dtype.is_float else x.dtype, x.shape) for x in node.inputs]
    twin = Node(node.op, tuple(twins), {**node.attrs, **attrs}, node.type._replace(dtype=DType.f64))
    return evaluate(twin, [np.asarray(array) for array in arrays], sizes)


def _finite(array):
    return np.where(np.isfinite(array), array, 0)


def _fits(array, dtype):
    return (array.astype(dtype.numpy).astype(np.float64) == array) | np.isnan(array)


def _rounding(result, error, dtype, ulps=0):
    """`error`, and what rounding a result adds to it."""
    need((np.abs(_finite(result)) <= LARGEST).all())
    relative = EPSILON[dtype] + ulps * EPSILON[dtype.accumulator]
    return np.where(np.isfinite(result), error + relative * (np.abs(result) + error) + UNDERFLOW[dtype], 0)


def _cast_error(node, x):
    # From wider than float32 to a half, a compiler may round once or twice.
    if x.is_exact and (not node.dtype.is_half or _fits(x.wide, DType.f32).all()):
        return 0.0
    return _rounding(x.wide, x.error, node.dtype)


def _elementwise_error(node, inputs):
    if node.op is Op.SELECT:
        return np.where(inputs[0].array, inputs[1].error, inputs[2].error)
    if node.op is Op.DIV:
        need(_is_clear_of_zero(inputs[1]))
    if node.op is Op.POW:
        base, power = inputs
        need(power.is_exact and (_is_clear_of_zero(base) or (power.wide >= 1).all()))
        # A signalling NaN, which a bitcast can make, spoils these two in some libraries and not in others.
        need(
            not ((np.isnan(base.wide) & (power.wide == 0)) | (np.isnan(power.wide) & (base.wide == 1))).any()
        )
    result = _in_f64(node, [x.wide for x in inputs])
    error = _spread(node, inputs, result)
    if node.op in UNROUNDED:
        return error
    need(all((np.abs(_finite(x.wide)) <= LARGEST).all() for x in inputs))
    if node.op is Op.POW:
        error = _rounding(result, error, node.dtype)  # a cube may become two rounded multiplies
    if node.op in FUNCTIONS:
        return _rounding(result, error, node.dtype, FUNCTION_ULPS)
    # Float32 operands make the test sound for float64 too: their exact product is a float64.
    narrow = DType.f32 if node.dtype is DType.f64 else node.dtype
    if node.op is Op.FMA:
        product = inputs[0].wide * inputs[1].wide
        error = error + np.where(_fits(product, narrow), 0, _rounding(product, 0, node.dtype))
    is_exact = (error == 0) & _fits(result, narrow)
    for x in inputs:
        is_exact = is_exact & _fits(x.wide, narrow) & (x.error == 0)
    return np.where(is_exact, 0, _rounding(result, error, node.dtype))


def _mix_error(node, x):
    rows = np.abs(node.attrs["rows"]).tolist()
    size, error = (_in_f64(node, [array], rows=rows) for array in (_finite(np.abs(x.wide)), x.error))
    for _ in range(len(rows[0]) + 1):
        error = _rounding(size, error, node.dtype)
    return error


def _is_clear_of_zero(x):
    """Whether each element is well away from zero, or is a zero with a settled sign."""
    return x.has_signed_zeros or not (np.abs(x.wide) <= 4 * x.error).any()


def _spread(node, inputs, result):
    """How far the result moves as the inputs move within their bounds."""
    if node.op in (Op.SIN, Op.COS):
        return inputs[0].error
    error = np.zeros(result.shape)
    ends = [(x.wide,) if x.is_exact else (x.wide - x.error, x.wide + x.error) for x in inputs]
    for corner in itertools.product(*ends):
        moved = _in_f64(node, corner)
        is_same = (moved == result) | (np.isnan(moved) & np.isnan(result))
        error = np.maximum(error, np.where(is_same, 0, np.abs(moved - result)))
    need(np.isfinite(error).all())
    return error


def _reduction_error(node, inputs):
    kind = node.attrs.get("kind", Op.ADD)
    if kind in (Op.MAX, Op.MIN):
        return np.maximum(_in_f64(node, [inputs[0].error], kind=Op.MAX), 0)
    need(all(np.isfinite(x.wide).all() for x in inputs))
    sizes = [np.abs(x.wide) for x in inputs]
    if kind is Op.MUL:
        # No partial product may leave float32's range, in whatever order.
        need((_in_f64(node, [np.maximum(sizes[0], 1)]) < 1e30).all())
        need((_in_f64(node, [np.where(sizes[0] == 0, 1, np.minimum(sizes[0], 1))]) > 1e-30).all())
    result = _in_f64(node, [x.wide for x in inputs])
    size = _in_f64(node, sizes)
    # Sixteenths, and their products, add up exactly in float32 while the total is below 2**16.
    is_coarse = all(x.is_exact and (x.wide * 16 % 1 == 0).all() for x in inputs) and (size < 2**16).all()
    if kind is Op.ADD and is_coarse and _fits(result, node.dtype).all():
        return 0.0
    terms = _in_f64(node, [np.ones(x.shape) for x in sizes], **({"kind": Op.ADD} if kind is Op.MUL else {}))
    reach = _in_f64(node, [each + x.error for each, x in zip(sizes, inputs, strict=True)])
    need(math.isfinite(reach.sum()))
    error = np.abs(reach - size) + (terms + 2) * EPSILON[node.dtype.accumulator] * reach
    return _rounding(result, error, node.dtype)
