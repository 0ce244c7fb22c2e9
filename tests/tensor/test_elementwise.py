import itertools
import operator

import numpy as np
import pytest

import glasswork as gw
from tests.support.tensors import FLOATS, INTEGERS, random_shape, same, sample

ON_FLOATS = """acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p log2 log10 reciprocal signbit
    sin sinh sqrt tan tanh atan2 copysign divide hypot logaddexp nextafter pow"""
ON_NUMBERS = """abs ceil conj floor isfinite isinf isnan negative positive round sign square trunc add equal
    floor_divide greater greater_equal less less_equal maximum minimum multiply not_equal remainder
    subtract"""
ON_BITS = "bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"
ON_TRUTHS = "logical_and logical_not logical_or logical_xor add multiply maximum less bitwise_invert"
OPERATORS = "add sub mul floordiv mod and_ or_ xor lshift rshift pow lt le gt ge eq ne"
CASES = [
    (name, dtypes)
    for names, dtypes in [
        (ON_FLOATS, FLOATS),
        (ON_NUMBERS, FLOATS + INTEGERS),
        (ON_BITS, INTEGERS),
        (ON_TRUTHS, ["bool"]),
    ]
    for name in names.split()
]


@pytest.mark.parametrize(("name", "dtypes"), CASES)
def test_each_function_agrees_with_numpy(name, dtypes, sweep):
    rng, theirs = np.random.default_rng(1), getattr(np, name)
    for dtype in dtypes:
        shape = random_shape(rng)
        shapes = [shape, tuple(n if rng.random() < 0.6 else 1 for n in shape[1:])][
            : getattr(theirs, "nin", 1)
        ]
        arrays = [sample(rng, each, dtype) for each in shapes]
        if dtype in FLOATS and arrays[0].size > 4:
            arrays[0].flat[:4] = [np.nan, -0.0, np.inf, -np.inf] if name != "floor_divide" else 1
        with np.errstate(all="ignore"):
            want = np.asarray(theirs(*arrays))
        same(
            getattr(gw, name)(*map(gw.asarray, arrays)),
            want.astype(dtype) if name in "floor ceil trunc" else want,
        )


def test_promotion_within_a_kind_is_numpys():
    for a, b in [*itertools.product(INTEGERS, repeat=2), *itertools.product(FLOATS, repeat=2)]:
        x, y, want = gw.ones(2, dtype=a), gw.ones(2, dtype=b), np.result_type(a, b)
        if a in INTEGERS and want.kind == "f":
            with pytest.raises(TypeError, match="no type holds both"):
                x + y
        else:
            assert (x + y).dtype == gw.result_type(x, b) == want
            assert gw.can_cast(a, b) == np.can_cast(a, b)


@pytest.mark.parametrize(
    ("dtype", "other", "want"),
    [
        ("int8", 3, "int8"),
        ("int8", 0.5, "float32"),
        ("bool", 1, "int64"),
        ("float16", 1e9, "float16"),
        ("float32", np.float64(2), "float32"),
        ("float32", np.ones(2, np.int64), "float32"),
        ("bfloat16", np.ones(2, np.float16), "float32"),
    ],
)
def test_promotion_across_kinds_and_with_numbers(dtype, other, want):
    x = gw.ones(2, dtype=dtype)
    assert (x * other).dtype == (other * x).dtype == want


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_forward_backward_and_in_place(name, sweep):
    a, b, function = np.array([1, 5, 7], np.int32), np.array([2, 5, 3], np.int32), getattr(operator, name)
    for left, right in [(gw.asarray(a), b), (a, gw.asarray(b))]:
        same(function(left, right), function(a, b))
    same(function(3, gw.asarray(b)), function(3, b))
    if in_place := getattr(operator, f"i{name.rstrip('_')}", None):
        x = gw.asarray(a)
        assert in_place(x, b) is x
        same(x, function(a, b))


def test_a_sample_of_types_on_each_device(device):
    rng = np.random.default_rng(2)
    arrays = [sample(rng, (3, 5), dtype) for dtype in ("float16", gw.bfloat16, "float64", "int8", "uint16")]
    results = gw.realize([gw.where(x > 0, x * x, gw.clip(x, None, 3)) for x in map(gw.asarray, arrays)])
    same(results, [np.where(a > 0, a * a, a) for a in arrays])


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: gw.ones((2, 3)) + gw.ones(4), ValueError, r"test_elementwise.py:\d+: .*\(2, 3\) and \(4,\)"),
        (lambda: gw.ones(2) & gw.ones(2), TypeError, "does not take float32"),
        (lambda: gw.ones(2, dtype=gw.uint8) + 256, TypeError, "256 does not fit in uint8"),
        (lambda: gw.sin("text"), TypeError, "found str"),
        (lambda: operator.iadd(gw.ones(2, dtype=gw.int32), 0.5), TypeError, "in place gives float32"),
        (
            lambda: operator.iadd(gw.ones(2), gw.ones((3, 2))),
            ValueError,
            r"in place gives the shape \(3, 2\)",
        ),
        (lambda: gw.ones(2, device="cpu") + gw.ones(2, device="reference"), ValueError, "one device"),
        (lambda: gw.ones(2).to_device("abacus"), ValueError, "no device 'abacus'"),
    ],
)
def test_mistakes_are_errors_at_once(mistake, kind, message):
    with pytest.raises(gw.Error, match=message) as caught:
        mistake()
    assert isinstance(caught.value, kind)
