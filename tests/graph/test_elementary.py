"""The elementary functions against NumPy's, at ordinary and at special arguments."""

import itertools

import numpy as np
import pytest

from glasswork.graph import elementary
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.reference import interpret
from tests.support.compiled import run_graph

UNARY = ["asin", "acos", "tan", "sinh", "cosh", "asinh", "acosh", "atanh", "log2", "log10"]
ULPS = dict.fromkeys([*UNARY, "atan2", "hypot"], 5) | dict.fromkeys(["copysign", "nextafter", "remainder"], 0)
OURS = {"remainder": "modulo"}  # where the name is not NumPy's
FLOATS = [DType.f16, DType.f32, DType.f64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about the NaNs asked of it


def run(name, *arrays, device=interpret):
    inputs = tuple(ops.input_(str(k), DType.of(a.dtype), a.shape) for k, a in enumerate(arrays))
    graph = Graph(inputs, {"y": getattr(elementary, OURS.get(name, name))(*inputs)})
    return device(graph, {str(k): a for k, a in enumerate(arrays)})["y"]


def arguments(dtype, count):
    rng, limits = np.random.default_rng(0), np.finfo(dtype.numpy)
    sizes = [
        0,
        limits.smallest_subnormal,
        limits.smallest_normal,
        0.1,
        1 - limits.epsneg,
        1,
        3,
        limits.max,
        np.inf,
    ]
    corners = np.array(
        list(itertools.product([*sizes, *(-x for x in sizes[1:]), -0.0, np.nan], repeat=count))
    )
    any_bits = np.frombuffer(rng.bytes(3000 * count * dtype.itemsize), dtype.numpy).reshape(-1, count)
    ordinary = [rng.uniform(-reach, reach, (3000, count)) for reach in (1, 30)]
    return list(np.concatenate([corners, any_bits, *ordinary]).astype(dtype.numpy).T.copy())


def assert_within(got, want, ulps):
    is_plain = np.isfinite(want) & (want != 0)
    np.testing.assert_array_equal(got[~np.isfinite(want)], want[~np.isfinite(want)], strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    assert not got[want == 0].any()
    np.testing.assert_array_max_ulp(got[is_plain], want[is_plain], ulps)


@pytest.mark.parametrize("name", ULPS)
@pytest.mark.parametrize(("dtype", "device"), [*((t, interpret) for t in FLOATS), (DType.f32, run_graph)])
def test_against_numpy(name, dtype, device):
    arrays = arguments(dtype, getattr(np, name).nin)
    wide = [x.astype(np.float64) for x in arrays] if ULPS[name] else arrays
    want = getattr(np, name)(*wide).astype(dtype.numpy)
    if (
        name == "nextafter"
    ):  # NumPy's float16 returns the first of two zeros, and the standard asks for the second
        want = np.where(arrays[0] == arrays[1], arrays[1], want)
    assert_within(run(name, *arrays, device=device), want, ULPS[name])


@pytest.mark.parametrize("dtype", FLOATS)
def test_logaddexp_and_signbit(dtype):
    a, b = arguments(dtype, 2)
    tolerance = 4 * np.finfo(dtype.numpy).eps  # absolute too, since the result crosses 0
    np.testing.assert_allclose(run("logaddexp", a, b), np.logaddexp(a, b), tolerance, tolerance)
    np.testing.assert_array_equal(run("signbit", a), np.signbit(a))


@pytest.mark.parametrize("dtype", FLOATS)
def test_floor_divide_on_floats(dtype):
    a, b = arguments(dtype, 2)
    want = np.where(
        np.isinf(a) | np.isinf(b), a / b, a // b
    )  # the standard's choice, where NumPy has Python's
    got, is_countable = run("floor_divide", a, b), abs(want) < 1000
    assert_within(got, want, 2)
    assert_within(got[is_countable], want[is_countable], 0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_division_of_every_pair_of_bytes(name, dtype):
    a, b = np.indices((256, 256)).astype(dtype)
    np.testing.assert_array_equal(run(name, a, b), getattr(np, name)(a, b), strict=True)


@pytest.mark.parametrize("device", [interpret, run_graph])
@pytest.mark.parametrize(("base", "powers"), [(2, np.arange(-149, 128)), (10, np.arange(11))])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logarithms_of_powers_are_exact(base, powers, dtype, device):
    got = run(f"log{base}", (float(base) ** powers).astype(dtype), device=device)
    np.testing.assert_array_equal(got, powers)
