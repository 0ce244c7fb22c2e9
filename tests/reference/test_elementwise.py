"""The reference's elementwise primitives against Python's own numbers."""

import math
import operator

import mpmath
import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import constant, make
from glasswork.ir.op import Op
from glasswork.reference import evaluate

INTEGERS = [dtype for dtype in DType if dtype.is_integer]
FLOATS = [dtype for dtype in DType if dtype.is_float]
NAN, INF = math.nan, math.inf


def apply(op, dtype, *operands):
    inputs = [constant(operand, dtype) for operand in operands]
    node = make(op, *inputs)
    result = evaluate(node, [x.array for x in inputs])
    assert (result.dtype, result.shape) == (node.dtype.numpy, node.shape)
    return result


def quotient(a, b):
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_never_trap(dtype):
    low, span = dtype.lowest, 1 << dtype.bits
    values = [
        v
        for v in (low, low + 1, -7, -2, -1, 0, 1, 2, 7, dtype.bits - 1, dtype.bits, dtype.highest)
        if v >= low
    ]
    pairs = [(a, b) for a in values for b in values]
    for op, function in {
        Op.ADD: operator.add,
        Op.SUB: operator.sub,
        Op.MUL: operator.mul,
        Op.DIV: quotient,
        Op.REM: lambda a, b: b and a - b * quotient(a, b),
        Op.POW: lambda a, b: pow(a, b, span) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0,
        Op.SHL: lambda a, b: a << (b if 0 <= b < dtype.bits else dtype.bits),
        Op.SHR: lambda a, b: a >> (b if 0 <= b < dtype.bits else dtype.bits),
        Op.AND: operator.and_,
        Op.OR: operator.or_,
        Op.XOR: operator.xor,
        Op.MAX: max,
        Op.MIN: min,
        Op.EQ: operator.eq,
        Op.NE: operator.ne,
        Op.LT: operator.lt,
        Op.LE: operator.le,
    }.items():
        want = [(function(a, b) - low) % span + low for a, b in pairs]
        assert apply(op, dtype, *zip(*pairs, strict=True)).tolist() == want, op
        assert [apply(op, dtype, a, b).item() for a, b in pairs[::5]] == want[::5], op


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf"])
def test_functions_are_rounded_once(name, dtype):
    x = constant(np.linspace(0.01, 5, 40), dtype).array
    want = constant([float(getattr(mpmath, name)(float(v))) for v in x], dtype).array
    np.testing.assert_allclose(apply(Op(name), dtype, x).astype(float), want.astype(float), rtol=1e-15)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "operands", "want"),
    [
        (Op.ROUND, [[0.5, 1.5, 2.5, -0.5]], [0.0, 2.0, 2.0, -0.0]),
        (Op.FLOOR, [[-0.5, -0.0]], [-1.0, -0.0]),
        (Op.CEIL, [[-0.5, 0.5]], [-0.0, 1.0]),
        (Op.TRUNC, [[-1.5, 1.5]], [-1.0, 1.0]),
        (Op.NEG, [[0.0, INF]], [-0.0, -INF]),
        (Op.MAX, [[NAN, 1, 1], [1, NAN, 2]], [NAN, NAN, 2.0]),
        (Op.MIN, [[NAN, 1, 1], [1, NAN, 2]], [NAN, NAN, 1.0]),
        (Op.DIV, [[1, 1, 0], [0.0, -0.0, 0]], [INF, -INF, NAN]),
        (Op.REM, [[-5, 5, 5, -4], [3, -3, 0, 2]], [-2.0, 2.0, NAN, -0.0]),
        (Op.POW, [[-INF, -0.0, -1], 0.5], [INF, 0.0, NAN]),
        (Op.NE, [[NAN, 0.0], [NAN, -0.0]], [1.0, 0.0]),
        (Op.FMA, [[2, 0], [3, INF], 1], [7.0, NAN]),
    ],
)
def test_special_floats(op, operands, want, dtype):
    assert repr(apply(op, dtype, *operands).astype(float).tolist()) == repr(want)


@pytest.mark.parametrize("target", INTEGERS)
def test_floats_become_integers_by_saturating(target):
    values = [-1e30, -200.9, -1.9, 0.9, 200.9, 2.0**31, 2.0**63, 1e30]
    want = [min(max(int(v), target.lowest), target.highest) for v in values]
    got = cast([*values, NAN, -INF, INF], DType.f32, target)
    assert got == [*want, 0, target.lowest, target.highest]
    assert cast(1e30, DType.f32, target) == target.highest


def cast(values, source, target, build=ops.cast):
    x = constant(values, source)
    return evaluate(build(x, target), [x.array]).tolist()


def test_other_casts():
    assert cast([0.0, -0.0, 0.25, NAN], DType.f32, DType.bool) == [False, False, True, True]
    assert cast([-1, 256, 257], DType.i32, DType.u8) == [255, 0, 1]
    assert cast([2049, 2051, 1e5], DType.f32, DType.f16) == [2048, 2052, INF]
    assert cast([257, 259], DType.i32, DType.bf16) == [256, 260]
    assert cast([1.0, -0.0], DType.f32, DType.u32, ops.bitcast) == [0x3F800000, 0x80000000]
