import ml_dtypes
import numpy as np
import pytest

from glasswork.errors import DTypeError, OutOfMemoryError, ShapeError
from glasswork.ir import index, ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import make
from glasswork.ir.op import KERNEL_ONLY, Op
from glasswork.ir.types import signature
from tests.support.random_graphs import random_case

N = index.symbol("n")
X = ops.input_("x", DType.f32, (4, 6))
ROWS = ops.input_("rows", DType.f32, (N, 6))
INTS, MASK = ops.cast(X, DType.i32), X < 0


@pytest.mark.parametrize("dtype", list(DType))
def test_element_types_agree_with_numpy(dtype):
    assert DType.of(dtype.numpy) is dtype
    assert dtype.itemsize == dtype.numpy.itemsize
    assert dtype.is_integer == (dtype.numpy.kind in "iu")
    if dtype.is_integer:
        assert (dtype.lowest, dtype.highest) == (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
    if dtype.is_float:
        assert dtype.bits == ml_dtypes.finfo(dtype.numpy).bits


def test_a_foreign_element_type():
    with pytest.raises(DTypeError, match="complex64"):
        DType.of(np.complex64)


def test_inferred_types_are_those_that_numpy_gives():
    for seed in range(100):
        case = random_case(seed)
        for value in case.expected.values():
            shape = tuple(index.evaluate(n, case.sizes) for n in value.node.shape)
            assert (value.node.dtype.numpy, shape) == (value.array.dtype, value.array.shape)


def test_signatures():
    assert str(signature(Op.GATHER)) == "2 or more operand(s) and axis"
    assert [signature(Op.PAD).accepts(count) for count in (1, 2, 3)] == [False, True, False]
    assert {op for op in set(Op) - KERNEL_ONLY if signature(op).accepts(0)} == {
        Op.CUSTOM,
        Op.INPUT,
        Op.WEIGHT,
        Op.CONSTANT,
        Op.INDEX,
        Op.IOTA,
    }


@pytest.mark.parametrize(
    "build",
    [
        lambda: X + ROWS,
        lambda: ops.input_("x", DType.f32, (-1,)),
        lambda: ops.iota(-N),
        lambda: ops.reshape(X, (5, 5)),
        lambda: ops.reshape(X, (-4, -6)),
        lambda: ops.reshape(ROWS, (N, 7)),
        lambda: ops.permute(X, (1, 1)),
        lambda: ops.expand(X, (8, 6)),
        lambda: ops.expand(X, (1, 4, 6)),
        lambda: ops.slice_(X, (0, 1), (4, 6)),
        lambda: ops.slice_(X, (0, 0), (3, 6), (2, 1)),
        lambda: ops.slice_(X, (0, 0), (1, 1), (0, 1)),
        lambda: ops.slice_(ROWS, (1, 0), (N, 6)),
        lambda: ops.flip(X, (2,)),
        lambda: ops.window(X, (0,), (3,), (1,), (2,)),
        lambda: ops.window(X, (0,), (0,), (1,), (1,)),
        lambda: ops.pad(X, [(0, -1), (0, 0)]),
        lambda: ops.pad(X, [(1, 1), (0, 0)], X),
        lambda: ops.concat([X, ROWS], 1),
        lambda: ops.gather(X, [ops.iota(2), ops.iota(3)], 0),
        lambda: ops.gather(X, [ops.iota(2), ops.iota(2)], 1),
        lambda: ops.reduce(X, Op.ADD, (0, 0)),
        lambda: ops.scan(X, Op.ADD, -1),
        lambda: ops.contract(X, X, "mk,kn->mn"),
        lambda: ops.contract(X, X, "mk,nk->mz"),
        lambda: ops.contract(X, X, "mk,nk"),
    ],
)
def test_shapes_that_do_not_fit(build):
    with pytest.raises(ShapeError):
        build()


@pytest.mark.parametrize(
    "build",
    [
        lambda: X + INTS,
        lambda: MASK + MASK,
        lambda: X & X,
        lambda: MASK << MASK,
        lambda: ops.exp(INTS),
        lambda: ops.select(X, X, X),
        lambda: ops.bitcast(X, DType.i64),
        lambda: ops.bitcast(MASK, DType.u8),
        lambda: ops.concat([X, INTS], 0),
        lambda: ops.gather(X, [INTS], 0),
        lambda: ops.reduce(MASK, Op.ADD, (0,)),
        lambda: ops.contract(X, INTS, "mk,nk->mn"),
    ],
)
def test_element_types_that_do_not_fit(build):
    with pytest.raises(DTypeError):
        build()


def test_the_wrong_number_of_operands():
    with pytest.raises(TypeError, match="add takes 2 operand"):
        make(Op.ADD, X)


def test_a_tensor_has_limits_on_its_axes_and_elements():
    x = ops.input_("x", DType.f32, [1, 1, 1])
    assert ops.reshape(x, [1] * 64).rank == 64
    with pytest.raises(ShapeError, match="at most 64 axes, but this would have 65"):
        ops.reshape(x, [1] * 65)
    with pytest.raises(OutOfMemoryError, match="larger than any memory"):
        ops.expand(x, [0, 2**62, 2**62])
