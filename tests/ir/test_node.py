import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Provenance, UniqueNames
from glasswork.ir.index import as_var, symbol
from glasswork.ir.node import constant, make, transform, variables_in, walk
from glasswork.ir.op import Op

X = ops.input_("x", DType.f32, (3, 3))


def chain(node, length):
    for _ in range(length):
        node = -node
    return node


def test_equal_nodes_are_one_object():
    assert X + 1 is ops.input_("x", DType.f32, [3, 3]) + constant(1, DType.f32)
    assert make(Op.SCAN, X, kind=Op.ADD, axis=0) is make(Op.SCAN, X, axis=0, kind=Op.ADD)
    assert X - 1 is not 1 - X
    assert ops.weight("x", DType.f32, (3, 3)) is not X


def test_constants_are_told_apart_by_type_and_bits():
    assert constant(np.nan) is constant(np.nan)
    assert len({constant(0.0), constant(-0.0), constant(0), constant([0]), constant(0, DType.u64)}) == 5


def test_threads_get_the_same_node():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(chain, [X] * 4, [3000] * 4))) == 1


def test_a_long_chain_is_walked_and_then_freed():
    first = abs(X * 12345)
    last, alive = chain(first, 30_000), weakref.ref(first)
    assert len(walk([last])) == 30_004
    del first, last
    gc.collect()
    assert alive() is None


def test_walk_gives_each_node_once_after_its_inputs():
    top = -X + abs(-X)
    assert walk([top, X]) == [X, -X, abs(-X), top]
    assert walk([top], known={-X}) == [abs(-X), top]


def test_transform_sees_inputs_already_replaced():
    done = transform([-(-X + X)], lambda node: abs(node.inputs[0]) if node.op is Op.NEG else node)
    assert done[-(-X + X)] is abs(abs(X) + X)


def test_variables_are_found_in_shapes_and_attributes():
    n, m = symbol("n"), symbol("m")
    assert variables_in([-ops.iota(n), ops.index(m // 2), X]) == {as_var(n), as_var(m)}


def test_a_node_has_no_truth_value():
    with pytest.raises(TypeError, match="no truth value"):
        bool(X < 0)


def test_a_layers_name_goes_to_its_contraction_or_else_its_result():
    product = ops.contract(X, X, "mk,kn->mn")
    dense = abs(product)
    result = ops.exp(ops.exp(ops.exp(dense)))
    provenance = Provenance()
    provenance.add(X, [])
    provenance.add(dense, ["dense"])
    provenance.add(result, ["grow"])
    provenance.add(result, ["again"])
    graph = provenance.graph([X], {"y": result})
    assert [graph.names[node] for node in graph.nodes] == [
        "x",
        "dense",
        "dense/abs",
        "grow/exp",
        "grow/exp#2",
        "grow",
    ]
    assert graph.layers[result] == ("grow", "again")


def test_unique_names_avoid_those_taken():
    names = UniqueNames(["a#2"])
    assert [names.claim(name) for name in ["a", "a", "b", "a#3"]] == ["a", "a#3", "b", "a#3#2"]
