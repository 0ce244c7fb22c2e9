"""The composite operations' values, against NumPy in float64."""

import math

import ml_dtypes
import numpy as np
import pytest

from glasswork.errors import ShapeError
from glasswork.graph import (
    activations,
    broadcasting,
    elementary,
    indexing,
    movement,
    norms,
    products,
    reductions,
)
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.op import Op
from glasswork.reference import interpret

STATIC = Assumptions()
SIZES = [0, 1e-30, 1e-5, 0.3, 1, 1.0001, 7, 19.5, 25, 89, 200, 1e12, 1e30, math.inf]
EXTREMES = np.float32([*SIZES, *(-x for x in SIZES), math.nan])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def run(build, *arrays):
    inputs = [ops.input_(str(k), DType.of(a.dtype), a.shape) for k, a in enumerate(arrays)]
    result = build(*inputs)
    got = interpret(Graph(tuple(inputs), {"y": result}), {str(k): a for k, a in enumerate(arrays)})["y"]
    assert got.shape == result.shape
    return got


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (elementary.sinh, np.sinh),
        (elementary.cosh, np.cosh),
        (elementary.tan, np.tan),
        (elementary.asinh, np.arcsinh),
        (elementary.acosh, np.arccosh),
        (elementary.atanh, np.arctanh),
        (elementary.sign, np.sign),
        (activations.relu, lambda x: np.maximum(x, 0)),
        (activations.sigmoid, lambda x: np.exp(-np.logaddexp(0, -x))),
        (activations.softplus, lambda x: np.logaddexp(0, x)),
        (activations.mish, lambda x: x * np.tanh(np.logaddexp(0, x))),
        (lambda x: activations.elu(x, 2), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
    ],
)
def test_functions_hold_over_the_whole_range(ours, theirs):
    with np.errstate(all="ignore"):
        want = theirs(EXTREMES.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run(ours, EXTREMES), want, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
def test_modulo_has_the_sign_of_the_divisor(dtype):
    a, b = np.meshgrid(np.arange(-7, 8, dtype=dtype), np.array([-3, -1, 2, 7], dtype))
    assert run(elementary.modulo, a, b).tobytes() == np.mod(a, b).tobytes()


def test_a_large_whole_exponent_keeps_its_parity():
    assert run(elementary.power, np.float32([-1, -1]), np.int64([2**40, 2**40 + 1])).tolist() == [1, -1]


@pytest.mark.parametrize("shapes", [((3, 1), (4,)), ((), (2, 2)), ((1, 1), ()), ((2, 0), (1,)), ((), ())])
def test_broadcasting(shapes):
    a, b = (normal(*shape) for shape in shapes)
    np.testing.assert_array_equal(run(lambda *xs: broadcasting.apply(Op.SUB, xs, STATIC), a, b), a - b)


@pytest.mark.parametrize(
    "shapes",
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((1, 4, 3), (1, 1, 3, 1)),
        ((2, 0), (0, 3)),
    ],
)
def test_matmul(shapes):
    a, b = (normal(*shape) for shape in shapes)
    np.testing.assert_allclose(run(lambda a, b: products.matmul(a, b, STATIC), a, b), a @ b)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ba", [(2, 3)]),
        ("aB, Bc", [(2, 3), (3, 4)]),
        ("iji->j", [(3, 2, 3)]),
        ("iii", [(3, 3, 3)]),
        ("i,j->ji", [(2,), (3,)]),
        ("ab,bcd->c", [(2, 3), (3, 4, 5)]),
        ("ab,ab->a", [(2, 1), (2, 3)]),
        ("...qd,...kd->...qk", [(2, 1, 3, 4), (5, 6, 4)]),
        ("a...b,b,,bc->c...a", [(2, 3, 4), (4,), (), (4, 5)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape) for shape in shapes]
    got = run(lambda *xs: products.einsum(equation, xs, STATIC), *arrays)
    np.testing.assert_allclose(got, np.einsum(equation, *arrays), strict=True)


@pytest.mark.parametrize("equation", ["a", "abc...", "ab,b", "ab->c", "ab->aa", "a1", "aa"])
def test_einsum_rejects_an_equation_that_does_not_fit(equation):
    with pytest.raises(ShapeError):
        products.einsum(equation, [ops.input_("x", DType.f32, (2, 3))], STATIC)


@pytest.mark.parametrize("border", ["edge", "reflect", "wrap"])
def test_padding_may_be_wider_than_the_tensor(border):
    x, widths = normal(1, 2, 4), [(2, 1), (0, 5), (9, 3)]
    got = run(lambda x: movement.pad_from_border(x, widths, border, STATIC), x)
    np.testing.assert_array_equal(got, np.pad(x, widths, border))


def test_take_along_axis_with_short_and_negative_indices():
    x, indices = normal(3, 4), np.int32([[-1, 0, 2, 2, 1], [3, -4, 1, 0, 0]])
    got = run(lambda x, i: indexing.take_along_axis(x, i, 1, STATIC), x, indices)
    np.testing.assert_array_equal(got, np.take_along_axis(x[:2], indices, 1))


def test_argmax_takes_the_first_tie_and_prefers_nan():
    x = np.float32([[1, 5, 5], [-np.inf] * 3, [9, np.nan, np.nan]])
    assert run(lambda x: reductions.arg_extreme(x, Op.MAX, 1, STATIC), x).tolist() == x.argmax(1).tolist()


def test_softmax_and_its_kin_survive_large_values_and_masks():
    x = np.float32([[900, 899, -np.inf], [-900, -900, -900], [0, -30, -30]])
    total = np.logaddexp.reduce(x.astype(np.float64), 1, keepdims=True)
    np.testing.assert_allclose(run(lambda x: reductions.softmax(x, [1]), x), np.exp(x - total), rtol=1e-6)
    np.testing.assert_allclose(run(lambda x: reductions.log_softmax(x, [1]), x), x - total, rtol=1e-6)
    np.testing.assert_allclose(run(lambda x: reductions.log_sum_exp(x, [1]), x), total[:, 0], 1e-6, 1e-12)


def test_log_sum_exp_keeps_infinities():
    x = np.float32([[-np.inf, -np.inf], [np.inf, 0]])
    assert run(lambda x: reductions.log_sum_exp(x, [1]), x).tolist() == [-np.inf, np.inf]


def test_a_mean_does_not_overflow_where_its_sum_would():
    for x in (np.full(50, 60000, np.float16), np.full(50, 2**31 - 1, np.int32)):
        assert run(lambda x: reductions.mean(x, [0]), x) == x[0]


@pytest.mark.parametrize(
    ("dtype", "centre", "spread", "tolerance"),
    [(np.float32, 5000, 1, 1e-3), (np.float16, 0, 1000, 1e-3), (ml_dtypes.bfloat16, 30, 1, 8e-3)],
)
def test_layer_norm_neither_cancels_nor_overflows(dtype, centre, spread, tolerance):
    x, scale = (normal(3, 96) * spread + centre).astype(dtype), np.ones(96, dtype)
    got = run(lambda x, scale: norms.layer_norm(x, scale, None, [1], 0, STATIC), x, scale)
    wide = x.astype(np.float64)
    want = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    assert got.dtype == dtype
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=tolerance, atol=1e-3)
