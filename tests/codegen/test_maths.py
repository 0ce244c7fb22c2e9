"""The maths functions as compiled for each target that runs here, against NumPy and mpmath."""

import itertools

import numpy as np
import pytest

from benchmarks.exact import FUNCTIONS, Truth, sample
from glasswork.devices.cpu.targets import can_run, find_target
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import make
from glasswork.ir.op import Op
from tests.support.compiled import compile_for, run_graph
from tests.support.emulated import Emulator

LEVELS = ["x86-64", "x86-64-v3", "x86-64-v4", "armv8-a"]
FLOATS = [DType.f32, DType.f64]
HALVES = [DType.f16, DType.bf16]

# In ulps, as docs/numbers.md promises.
LIMITS = {
    Op.EXP: 2,
    Op.EXPM1: 2,
    Op.LOG: 2,
    Op.LOG1P: 2,
    Op.SIN: 3,
    Op.COS: 3,
    Op.ATAN: 2,
    Op.TANH: 3,
    Op.ERF: 4,
    Op.POW: 2,
}

# NumPy's, about the NaNs and overflows that are asked of it.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=[name for name in LEVELS if can_run(find_target(name))])
def target(request):
    return request.param


def run(op, arguments, target, **attrs):
    inputs = tuple(ops.input_(f"x{n}", DType.of(x.dtype), x.shape) for n, x in enumerate(arguments))
    feeds = {f"x{n}": x for n, x in enumerate(arguments)}
    return run_graph(Graph(inputs, {"y": make(op, *inputs, **attrs)}), feeds, target=target)["y"]


def with_neighbours(values, dtype):
    """Each value, the floats beside it, and the negatives of them all."""
    x = np.array(values).astype(dtype.numpy)
    x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    return np.concatenate([x, -x])


def corners(dtype):
    limits = np.finfo(dtype.numpy)
    ends = [0, limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf, np.nan]
    whole = [2.0**limits.nmant, 2.0 ** (limits.nmant + 1)]
    return with_neighbours([*ends, *whole, limits.eps, 0.5, 1, 1.5, 2, 2.5, 3, 4, 6, 20, 1e4], dtype)


def every(half):
    return np.arange(1 << 16, dtype=np.uint16).view(half.numpy)


def assert_same(got, want):
    """Bit for bit, except that any NaN is as good as another."""
    assert got.dtype == want.dtype
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def assert_within_limit(op, arguments, target):
    errors = Truth(op, arguments).errors(run(op, arguments, target))
    assert errors.max() <= LIMITS[op], f"at {[x[errors.argmax()] for x in arguments]}"


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", FUNCTIONS)
def test_random_arguments(op, dtype, target):
    assert_within_limit(op, sample(op, dtype, 100_001 if dtype is DType.f32 else 2001), target)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", [op for op in FUNCTIONS if op is not Op.POW])
def test_corners(op, dtype, target):
    limits = np.finfo(dtype.numpy)
    ends_of_exp = np.log([limits.max, limits.smallest_normal, limits.smallest_subnormal], dtype=np.float64)
    quarter_turns = np.pi / 2 * np.array([1, 2, 3, 4, 29, 113 * 2, 10**6])
    # The float32 and the float64 that come closest to a whole number of quarter turns.
    closest = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
    hard = with_neighbours([*ends_of_exp, *quarter_turns, *closest], dtype)
    assert_within_limit(op, [np.concatenate([corners(dtype), hard])], target)


def test_exp_of_what_is_known_not_to_be_positive(target):
    (sampled,), steps = sample(Op.EXP, DType.f32, 100_001), np.linspace(-110, 0, 100_001, dtype=np.float32)
    x = np.concatenate([np.float32([0, 5, -104.7, -1e4, -np.inf]), sampled, steps, corners(DType.f32)])
    node = ops.input_("x", DType.f32, x.shape)
    got = run_graph(Graph((node,), {"y": ops.exp(ops.minimum(node, 0))}), {"x": x}, target)["y"]
    assert Truth(Op.EXP, [np.minimum(x, 0)]).errors(got).max() <= LIMITS[Op.EXP]
    assert_same(got[:5], np.float32([1, 1, 0, 0, 0]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_on_neon_under_emulation(dtype, tmp_path):
    inputs, outputs, feeds, truths = [], {}, {}, {}
    for op in FUNCTIONS:
        arguments = [np.concatenate([x, corners(dtype)]) for x in sample(op, dtype, 2000)]
        named = {f"{op}{n}": x for n, x in enumerate(arguments)}
        nodes = [ops.input_(name, dtype, x.shape) for name, x in named.items()]
        inputs += nodes
        feeds |= named
        outputs[str(op)], truths[op] = make(op, *nodes), Truth(op, arguments)
    got = Emulator(tmp_path).run(compile_for(Graph(tuple(inputs), outputs), "armv8-a"), feeds)
    for op, truth in truths.items():
        assert truth.errors(got[op]).max() <= LIMITS[op], op


@pytest.mark.parametrize("dtype", FLOATS)
def test_corners_of_pow(dtype, target):
    pairs = np.array(list(itertools.product(corners(dtype), repeat=2)))
    assert_within_limit(Op.POW, list(pairs.T.copy()), target)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        (Op.EXP, [0, -0.0, -800, -1e4, -3e38, -np.inf], [1, 1, 0, 0, 0, 0]),
        (Op.LOG, [1], [0]),
        (Op.COS, [0], [1]),
        (Op.TANH, [20, 1e30, -np.inf], [1, 1, -1]),
        (Op.ERF, [6, 1e30, -np.inf], [1, 1, -1]),
    ],
)
def test_results_that_are_exact(op, x, y, dtype, target):
    assert_same(run(op, [np.array(x, dtype.numpy)], target), np.array(y, dtype.numpy))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", [Op.TANH, Op.ERF, Op.SIN, Op.COS])
def test_bounded_functions_never_pass_one(op, dtype, target):
    assert abs(run(op, [np.linspace(-21, 21, 200_001, dtype=dtype.numpy)], target)).max() <= 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_small_whole_powers_are_exact(dtype, target):
    pairs = [(x, y) for x in range(-12, 13) for y in range(7)] + [(2, y) for y in range(-126, 128)]
    want = np.array([x**y for x, y in pairs], dtype.numpy)
    assert_same(run(Op.POW, list(np.array(pairs, dtype.numpy).T.copy()), target), want)


@pytest.mark.parametrize("dtype", [DType.i8, DType.u8, DType.i32, DType.i64, DType.u64])
def test_integer_powers_wrap(dtype, target):
    def power(x, y):
        return pow(x, abs(y), 1 << 64) if y >= 0 or abs(x) == 1 else 0

    values = [0, 1, 2, 3, 7, 64, dtype.highest, *([-1, -2, -3, dtype.lowest] if dtype.is_signed else [])]
    pairs = list(itertools.product(values, repeat=2))
    want = np.array([power(x, y) for x, y in pairs], np.uint64).astype(dtype.numpy)
    np.testing.assert_array_equal(run(Op.POW, list(np.array(pairs, dtype.numpy).T.copy()), target), want)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "function"), [(Op.FLOOR, np.floor), (Op.CEIL, np.ceil), (Op.TRUNC, np.trunc), (Op.ROUND, np.rint)]
)
def test_rounding(op, function, dtype, target):
    x = np.concatenate([corners(dtype), *sample(op, dtype, 4000)])
    assert_same(run(op, [x], target), function(x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("half", HALVES)
def test_every_half_widens(half, dtype, target):
    assert_same(run(Op.CAST, [every(half)], target, dtype=dtype), every(half).astype(dtype.numpy))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("half", HALVES)
def test_narrowing_at_every_half_and_every_tie(half, dtype, target):
    values = every(half)[: 1 << 15].astype(np.float64)
    values = values[np.isfinite(values)]
    ties = (values + np.append(values[1:], 2 * values[-1] - values[-2])) / 2
    x = np.concatenate([with_neighbours([*values, *ties], dtype), corners(dtype)])
    want = (x.astype(np.float32) if half is DType.bf16 else x).astype(half.numpy)
    assert_same(run(Op.CAST, [x], target, dtype=half), want)


@pytest.mark.parametrize("half", HALVES)
def test_halves_to_and_from_integers_and_each_other(half, target):
    other = DType.f16 if half is DType.bf16 else DType.bf16
    wide, whole = every(half).astype(np.float32), np.arange(-70_000, 70_000, dtype=np.int32)
    saturated = np.nan_to_num(wide).clip(-128, 127).astype(np.int8)
    assert_same(run(Op.CAST, [every(half)], target, dtype=DType.i8), saturated)
    assert_same(run(Op.CAST, [every(half)], target, dtype=DType.bool), wide != 0)
    assert_same(run(Op.CAST, [every(half)], target, dtype=other), wide.astype(other.numpy))
    assert_same(run(Op.CAST, [whole], target, dtype=half), whole.astype(np.float32).astype(half.numpy))


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize(
    ("op", "function"), [(Op.ADD, np.add), (Op.MUL, np.multiply), (Op.DIV, np.divide), (Op.LT, np.less)]
)
def test_half_arithmetic(op, function, half, target):
    a, b = every(half), np.random.default_rng(0).permutation(every(half))
    assert_same(run(op, [a, b], target), function(a, b))
