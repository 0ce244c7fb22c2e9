"""Binding a routine to sizes, and what becomes of an index that is outside its table."""

import numpy as np
import pytest

from glasswork.errors import BoundsError
from glasswork.execute.executable import Executable
from glasswork.execute.launcher import Launcher, Linked
from glasswork.execute.weights import WeightStore
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.program.slots import Home
from tests.support.compiled import compile_for, given, graph_of, learned, parameters_for, run_graph

N, ROWS = symbol("n", 1), symbol("rows", 0)


def test_the_arena_of_a_deep_network_holds_two_layers_at_the_size_of_the_call():
    x = given("x", N, 64)
    for k in range(10):
        x = ops.contract(x, given(f"w{k}", 64, 64), "mk,kn->mn")
    program = compile_for(graph_of(y=x), choices=Choices(disabled=["group"]))
    launcher = Launcher(program.main, Linked(program, {}), program.main.slots(Home.INPUT, Home.OUTPUT), {}, 1)
    assert len(program.main.slots(Home.ARENA)) == 9
    for n in (16, 1024):
        assert launcher.bind({"n": n}).arena_bytes == 2 * n * 64 * 4
    assert launcher.bind({"n": 1000}).runs is launcher.bind({"n": 1001}).runs


@pytest.mark.parametrize("seed", [None, *range(8)])
@pytest.mark.parametrize("threads", [1, 3])
def test_an_index_outside_its_table_is_an_error_and_the_next_call_works(seed, threads):
    rows = ops.gather(given("table", ROWS, 3), [given("ids", N, dtype=DType.i64)], 0)
    program = compile_for(graph_of({"embed": rows}, y=rows + 1), choices=Choices(seed=seed))
    executable = Executable(program, {}, WeightStore(None), threads)
    table, sizes = np.arange(30, dtype=np.float32).reshape(10, 3), {"n": 37, "rows": 10}
    ids = np.arange(37) % 20 - 10
    for place, index in [(0, 10), (36, -11), (17, 2**32), (5, 2**63 - 1), (33, -(2**63))]:
        bad = np.where(np.arange(37) == place, index, ids)
        with pytest.raises(BoundsError) as error:
            executable.run({"table": table, "ids": bad}, sizes)
        assert str(error.value) == f"layer 'embed': index {index} is out of range for a table of 10."
    with pytest.raises(BoundsError, match="a table of 0"):
        executable.run({"table": table[:0], "ids": ids}, sizes | {"rows": 0})
    np.testing.assert_array_equal(executable.run({"table": table, "ids": ids}, sizes)["y"], table[ids] + 1)


@pytest.mark.parametrize(("layer", "extent"), [("words", 10), ("places", 6)])
def test_of_two_gathers_in_one_step_the_one_that_fails_is_named(layer, extent):
    layers = {
        name: ops.gather(learned(f"{name}.table", size, 16), [given(name, 5, dtype=DType.i64)], 0)
        for name, size in [("words", 10), ("places", 6)]
    }
    graph = graph_of(layers, y=layers["words"] + layers["places"])
    assert len(compile_for(graph).steps) == 1
    with pytest.raises(BoundsError, match=f"layer '{layer}': index 12 .* table of {extent}"):
        run_graph(graph, parameters_for(graph) | {layer: np.array([0, 1, 12, 1, 0])})


def test_a_bad_index_among_the_weights_is_an_error_at_load():
    rows = ops.gather(learned("table", 4, 8), [learned("ids", 3, dtype=DType.i64)], 0)
    graph = graph_of({"embed": rows}, y=rows + given("x", 3, 8))
    data = {"table": bytes(4 * 8 * 4), "ids": np.array([0, 4, 1]).tobytes()}
    with pytest.raises(BoundsError, match="layer 'embed': index 4"):
        Executable(compile_for(graph), data, WeightStore(None), 1)


def test_lanes_past_the_end_cannot_fail():
    # They read 0, which is then no index of the table.
    graph = graph_of(y=ops.gather(given("table", 4), [given("ids", N, dtype=DType.i64) - 100], 0))
    tactic = {"block": {"i0": "all"}, "stages": [{"vector": "i0", "lanes": 8}]}
    feeds = {"table": np.float32([5, 6, 7, 8]), "ids": np.array([103, 100, 99])}
    choices = Choices({"y": {"tactic": tactic}})
    assert run_graph(graph, feeds, sizes={"n": 3}, choices=choices)["y"].tolist() == [8, 5, 8]
    assert choices.stale() == []
