"""Index arithmetic against plain integers, at every point of small ranges."""

import itertools
import operator
import random

import numpy as np
import pytest

from glasswork.ir import index
from glasswork.ir.index import as_var, axis, evaluate, symbol
from glasswork.ir.parse import parse_dim

N, M, Z = symbol("n"), symbol("m", 2, 4), symbol("z", 0)
VARIABLES = {"n": N, "m": M, "z": Z, "i": axis("i", 6), "j": axis("j", N), "k": axis("k", M + 1)}
POINTS = [
    {"n": n, "m": m, "z": z, "i": i, "j": j, "k": k}
    for n, m, z, i in itertools.product([1, 2, 3, 8, 1000], [2, 3, 4], [0, 1, 50], range(6))
    for j in {0, n // 2, n - 1}
    for k in range(m + 1)
]
COLUMNS = {name: np.array([point[name] for point in POINTS]) for name in VARIABLES}
SEEDS = pytest.mark.parametrize(
    "seeds", [range(500), pytest.param(range(500, 6000), marks=pytest.mark.slow)], ids=str
)


def everywhere(dim):
    return np.broadcast_to(evaluate(dim, COLUMNS), len(POINTS))


def random_dim(rng, depth=3):
    """An expression, and its values as NumPy computes them."""
    if depth == 0 or rng.random() < 0.1:
        name, number = rng.choice(list(VARIABLES)), rng.randint(-4, 8)
        return (VARIABLES[name], COLUMNS[name]) if rng.random() < 0.8 else (number, everywhere(number))
    op = rng.choice([operator.add, operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
    left = random_dim(rng, depth - 1)
    if op in (operator.add, operator.sub) or (op is operator.mul and rng.random() < 0.3):
        right = random_dim(rng, depth - 1 if op is not operator.mul else 0)
    else:
        divisors = [2, 3, 4, 6, 12, N, M, N, M, 2 * N, N * M, N + 1, Z + 1, 5 - M, N // 2 + 1, (N + 1) // 2]
        divisor = rng.choice([*divisors, VARIABLES["i"] + 1, N - VARIABLES["j"]])
        right = divisor, everywhere(divisor)
    return op(left[0], right[0]), op(left[1], right[1])


@SEEDS
def test_values_bounds_and_text(seeds):
    for seed in seeds:
        dim, want = random_dim(random.Random(seed), 4)
        np.testing.assert_array_equal(everywhere(dim), want, str(dim))
        low, high = index.bounds(dim)
        assert low <= want.min() <= want.max() <= high, dim
        assert parse_dim(str(dim), VARIABLES) == dim


@SEEDS
def test_nothing_false_is_proven(seeds):
    for seed in seeds:
        rng = random.Random(seed)
        (a, small), (b, large) = random_dim(rng), random_dim(rng, 2)
        # Shifted so that the claim is false by just one, at its worst point.
        assert not index.proves_at_most(a + int((large - small).min()) + 1, b), (a, b)


@SEEDS
def test_substitution_and_strides(seeds):
    i = as_var(VARIABLES["i"])
    for seed in seeds:
        rng = random.Random(seed)
        dim, values = random_dim(rng)
        digit = random_dim(rng, 2)[0] % 6
        want = evaluate(dim, COLUMNS | {"i": everywhere(digit)})
        np.testing.assert_array_equal(everywhere(index.substitute(dim, {i: digit})), want)
        if (step := index.stride(dim, i)) is not None:
            np.testing.assert_array_equal(
                evaluate(dim, COLUMNS | {"i": COLUMNS["i"] + 1}) - values, everywhere(step)
            )


@SEEDS
def test_offsets_through_reshapes_and_permutes(seeds):
    for seed in seeds:
        rng = random.Random(seed)
        shape, position = (6, N, M + 1), tuple(VARIABLES[name] for name in "ijk")
        want = [COLUMNS[name] for name in "ijk"]
        for _ in range(rng.randint(1, 2)):
            order = rng.sample(range(3), 3)
            shape, position, want = ([each[a] for a in order] for each in (shape, position, want))
            offset = index.flatten(position, index.row_major(shape))
            _, middle, inner = map(everywhere, shape)
            flat = (want[0] * middle + want[1]) * inner + want[2]
            shape = [1, 1, 1]
            for factor in (2, 3, N, M + 1):
                shape[rng.randrange(3)] *= factor
            position = index.unflatten(offset, shape)
            _, middle, inner = map(everywhere, shape)
            want = [flat // (middle * inner), flat // inner % middle, flat % inner]
            np.testing.assert_array_equal([everywhere(digit) for digit in position], want)
            np.testing.assert_array_equal(everywhere(index.flatten(position, index.row_major(shape))), flat)


def test_divisions_that_must_cancel():
    i, j, k = (VARIABLES[name] for name in "ijk")
    assert ((6 * j + i) // 6, (6 * j + i) % 6) == (j, i)
    assert ((N * i + j) // N, (N * i + j) % N) == (i, j)
    assert (((M + 1) * i + k) // (M + 1), ((M + 1) * i + k) % (M + 1)) == (i, k)
    assert (6 * j + i) // 12 == j // 2
    assert (j // 2 // 3, j % 12 % 4) == (j // 6, j % 4)
    assert (5 - i) // 6 == 0
    assert (N * N - 1) // (N + 1) == N - 1
    assert (12 * Z * N // (4 * Z), 12 * Z * N % (4 * Z)) == (3 * N, 0)


@pytest.mark.parametrize("shape", [(4, 5, 6), (N, 12, 64), (3, N, M), (M, N + 2, 7), (N, 1, M, 2)], ids=str)
def test_a_flat_index_comes_back_whole(shape):
    offset = axis("t", index.product(shape))
    assert index.flatten(index.unflatten(offset, shape), index.row_major(shape)) == offset
    position = tuple(axis(f"a{k}", n) for k, n in enumerate(shape))
    assert index.unflatten(index.flatten(position, index.row_major(shape)), shape) == position


def test_what_must_be_proven():
    i, j = VARIABLES["i"], VARIABLES["j"]
    assert index.proves_within(6 * j + i, 6 * N)
    assert index.proves_within(N - 1 - j, N)
    assert index.proves_within(j + i, N + 5)
    assert index.proves_at_most(N, N * M)
    assert index.proves_within(axis("t", 4 * N) // 4, N)
    assert index.proves_within(N // 2, N)
    assert index.proves_within(2 * axis("row", (N - 1) // 2 + 1) + axis("tap", 3), N + 2)
    assert index.proves_at_most(N, 8 * index.ceil_div(N, 8))


def test_the_result_does_not_depend_on_the_order_of_terms():
    results = set()
    for terms in itertools.permutations([N * N * M, N * M, 2 * N * N, N, M]):
        index._divide.cache_clear()
        results.add(str(index.total(terms) // (N + 1)))
    assert len(results) == 1


def test_constants_are_plain_integers():
    assert (N + 2) - N == 2
    assert (axis("i", 1), N * 0, index.ceil_div(7, 2)) == (0, 0, 4)
    assert index.split_constant(2 * N - 3) == (2 * N, -3)


def test_misuse():
    with pytest.raises(TypeError, match="depends on its symbols"):
        bool(N)
    with pytest.raises(ZeroDivisionError, match="not positive"):
        N // 0


def test_a_symbol_that_starts_at_zero_still_cancels_against_its_axis():
    position = symbol("position", 0, 63)
    seen = axis("i", position + 1)
    assert index.proves_at_most(seen, position)
    assert not index.proves_at_most(seen, position - 1)


def test_the_size_after_several_strided_layers_is_one_quotient():
    size = h = symbol("h")
    for _ in range(5):
        size = (size - 1) // 2 + 1
    assert size == (h + 31) // 32
    assert index.proves_at_most((h + 15) // 16, 2 * size)
    for n in range(1, 70):
        assert evaluate(((h + 2) // 3 - 5) // 4, {"h": n}) == ((n + 2) // 3 - 5) // 4
