"""Weights are prepared once, shared by a model's plans, and read from their source one at a time."""

import weakref

import numpy as np

from glasswork.execute.executable import Executable
from glasswork.execute.launcher import Linked
from glasswork.execute.weights import WeightStore
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.program.slots import Home
from glasswork.program.source import Span
from tests.support.compiled import (
    assert_close,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    weight_data,
)


class Model:
    """A source that notes what is read and still held. Its weights lie at odd addresses, as a file's may."""

    def __init__(self, graph):
        self.graph, self.parameters = graph, parameters_for(graph)
        self.files = {name: b"?" + data for name, data in weight_data(graph, self.parameters).items()}
        self.data = {name: Span(name, 1, len(data) - 1) for name, data in self.files.items()}
        self.store, self.reads, self.held = WeightStore(self), [], weakref.WeakValueDictionary()

    def read(self, span):
        self.reads.append(span.file)
        array = self.held[span.file] = np.frombuffer(self.files[span.file], np.uint8, span.size, span.offset)
        return array

    def provide(self, program):
        return self.store.provide(program, Linked(program, {}), self.data, 1)

    def check(self, graph, choices=None, sizes=None):
        program = compile_for(graph, choices=choices)
        parameters = parameters_for(graph, sizes) | {name: self.parameters[name] for name in self.data}
        executable = Executable(program, self.data, self.store, 1)
        assert_close(executable.run(parameters, sizes or {}), graph, parameters, sizes)
        return self.provide(program)


def dense(rows):
    return graph_of(y=ops.contract(given("x", rows, 96), learned("w", 96, 192), "mk,kn->mn"))


def packing(lanes):
    stage = {"vector": "i0", "lanes": lanes, "pack": [1]}
    return Choices({"y": {"tactic": {"block": {"i0": "all"}, "stages": [stage]}}})


def test_plans_for_other_shapes_share_packed_weights():
    model = Model(dense(8))
    ((slot, array),) = model.check(dense(8), packing(8)).items()
    assert slot.home is Home.PREPARED
    assert model.check(dense(50), packing(8))[slot] is array
    assert model.check(dense(symbol("n", 1)), packing(8), {"n": 5})[slot] is array
    assert model.reads == ["w"]


def test_default_plans_for_a_fixed_and_for_any_height_share_them_too():
    model = Model(dense(128))
    held = model.check(dense(128))
    assert model.check(dense(symbol("n", 1)), sizes={"n": 5}).keys() == held.keys()
    assert model.reads == ["w"]


def test_plans_that_pack_differently_each_get_their_own():
    model = Model(dense(8))
    assert model.check(dense(8), packing(8)).keys().isdisjoint(model.check(dense(8), packing(4)))


def test_weights_as_they_were_read_and_steps_on_the_way_are_not_kept():
    weights = ops.exp(learned("w", 96, 192)) + ops.contract(
        learned("a", 96, 2), learned("b", 2, 192), "mk,kn->mn"
    )
    product = ops.contract(given("x", 8, 96), weights, "mk,kn->mn")
    model = Model(graph_of({"weights": weights}, y=product + learned("bias", 8, 192)))
    arrays = model.check(model.graph, packing(8))
    assert sum(array.size for array in arrays.values()) == 4 * (96 + 8) * 192
    assert sorted(model.reads) == ["a", "b", "bias", "w"]
    assert not model.held


def test_a_large_table_is_kept_as_its_source_gives_it():
    rows = ops.gather(learned("table", 1 << 16, 32), [given("ids", 5, dtype=DType.i64)], 0)
    model = Model(graph_of(y=rows))
    (array,) = model.check(model.graph).values()
    assert np.shares_memory(array, np.frombuffer(model.files["table"], np.uint8))
