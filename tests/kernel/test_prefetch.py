"""Prefetching changes no result, whichever axes a product is left with."""

from itertools import product

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from tests.support.compiled import compile_for, run_program


@pytest.mark.parametrize("pack", [[], [0]])
@pytest.mark.parametrize(("m", "k", "n"), list(product([1, 3], repeat=3)))
def test_a_product_with_axes_of_one(m, k, n, pack):
    arrays = {"a": np.arange(m * k, dtype="f").reshape(m, k) + 2, "b": np.full((k, n), 3, "f")}
    a, b = (ops.input_(name, DType.f32, array.shape) for name, array in arrays.items())
    graph = Graph((a, b), {"y": ops.contract(a, b, "mk,kn->mn")})
    forced = {"stages": [{"pack": pack, "prefetch": True}]}
    choices = Choices({"graph": {"tactic": forced}})
    got = run_program(compile_for(graph, "native", choices), graph, arrays, {})
    assert choices.made["graph"]["tactic"]["stages"][0]["prefetch"]
    np.testing.assert_array_equal(got["y"], arrays["a"] @ arrays["b"])
