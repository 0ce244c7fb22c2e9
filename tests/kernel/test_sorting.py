import math

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from tests.support.compiled import compile_for, given, graph_of
from tests.support.guarded import run_guarded, run_guarded_at


def ranking(row, descending):
    """By Python's sort, which is stable in both directions."""
    keys = [(1, 0) if math.isnan(x) else (0, x) for x in row.tolist()]
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)


def numbers(dtype, shape):
    values = [0, 1, dtype.lowest, dtype.highest] + [2, 77] * (dtype is not DType.bool)
    values += [np.nan, -np.nan, -0.0, -1.5, 1e-7, -1e-7] * dtype.is_float
    return np.random.default_rng(0).choice(np.array(values, dtype.numpy), shape)


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.name)
def test_a_sort_is_stable_at_every_length_with_nan_greatest(dtype):
    x = given("x", 2, symbol("n", 0), dtype=dtype)
    program = compile_for(graph_of(up=ops.argsort(x, 1), down=ops.argsort(x, 1, descending=True)))
    calls = [({"x": numbers(dtype, (2, n))}, {"n": n}) for n in (*range(10), 31, 64, 65, 1000)]
    for (feeds, _), got in zip(calls, run_guarded_at(program, calls), strict=True):
        assert got["up"].tolist() == [ranking(row, False) for row in feeds["x"]]
        assert got["down"].tolist() == [ranking(row, True) for row in feeds["x"]]


@pytest.mark.parametrize("length", [1, 2, 3, 16, 17])
def test_a_sort_of_a_known_length_along_an_outer_axis(length):
    x = numbers(DType.f32, (length, 5))
    got = run_guarded(compile_for(graph_of(y=ops.argsort(given("x", length, 5), 0))), {"x": x})["y"]
    assert got.T.tolist() == [ranking(column, False) for column in x.T]
