import gzip

import numpy as np
import pytest

import glasswork as gw
from benchmarks.models import prepare
from glasswork.devices.cpu.targets import find_target
from glasswork.engine.options import Options
from glasswork.engine.recording.switch import open_journal
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import constant
from glasswork.ir.text import format_graph
from glasswork.passes.rules import simplify
from glasswork.program.observing import Origin
from glasswork.reference import interpret
from glasswork.trace.graphs import MERGE
from glasswork.trace.reader import read_trace
from tests.support.random_graphs import assert_matches, random_case
from tests.support.traces import assert_rewrites_lead_to, scheduled_graphs

X = ops.input_("x", DType.f32, (100,))


def simplified(graph, path, passes=(simplify,)):
    """The recorded history of some passes, and their real result."""
    with gw.record(path):
        journal, choices = open_journal(Options(), Origin("graph")), Choices()
        with journal.compiling(graph, find_target("native"), choices, ()):
            for each in passes:
                with journal.graph_pass("pass", (__file__, 1), ""):
                    graph = each(graph, choices)
                    journal.settled(graph)
    return read_trace(path).compilations[0], graph


@pytest.mark.parametrize("seeds", [range(k, k + 25) for k in range(0, 100, 25)], ids=str)
def test_every_step_of_a_random_graph_computes_the_same_and_the_last_is_the_result(seeds, tmp_path):
    for case in map(random_case, seeds):
        compilation, result = simplified(case.graph, tmp_path / "t.gwtrace")
        history = compilation.history
        assert_rewrites_lead_to(history, result)
        if not any(node.omitted for node in history.nodes):
            assert compilation.graph.text() == format_graph(case.graph)
            for count in range(len(history.rewrites) + 1):
                assert_matches(case, interpret(history.graph(count).to_ir(), case.parameters, case.sizes))


def test_a_rewrite_changes_only_its_own_lines_and_names_its_rule(tmp_path):
    twice = ops.reshape(ops.reshape(X, (4, 25)), (10, 10))
    graph = Graph((X,), {"y": abs(-abs(twice))}, {twice: ("fold",)})
    compilation, _ = simplified(graph, tmp_path / "t.gwtrace")
    history, rewrite = compilation.history, compilation.history.rewrites[0]
    before, after = (set(history.graph(k).text().splitlines()) for k in (0, 1))
    assert after - before == {
        'v6: f32[10, 10] = reshape(v0, shape=(10, 10)) @ "fold"',
        "v3: f32[10, 10] = abs(v6)",
    }
    assert (rewrite.layer, rewrite.old, rewrite.new, rewrite.added) == ("fold", 2, 6, (6,))
    assert history.rewrites[0].layer == "fold"
    assert f"def {rewrite.rule}(" in compilation.rules[rewrite.rule].text
    assert compilation.rules[rewrite.rule].file == "glasswork/passes/rules.py"


def test_nodes_that_become_equal_are_merged_even_into_one_that_is_already_gone(tmp_path):
    direct, flat = ops.reshape(X, (10, 10)), ops.reshape(X, (4, 25))
    roundabout = ops.reshape(ops.reshape(X, (50, 2)), (4, 25))
    outputs = [ops.reshape(flat, (10, 10)), ops.reshape(roundabout, (10, 10)), abs(direct)]
    graph = Graph((X,), {"a": outputs[0], "b": abs(outputs[1]), "c": outputs[2]})
    compilation, result = simplified(graph, tmp_path / "t.gwtrace")
    assert MERGE in {rewrite.rule for rewrite in compilation.history.rewrites}
    assert_rewrites_lead_to(compilation.history, result)


def test_a_later_pass_may_bring_back_a_node_and_need_not_use_rules(tmp_path):
    graph = Graph((X,), {"y": ops.reshape(ops.reshape(X, (4, 25)), (10, 10))})
    compilation, _ = simplified(graph, tmp_path / "t.gwtrace", (simplify, lambda *_: graph))
    assert [len(each.rewrites) for each in compilation.passes] == [1, 1]
    assert_rewrites_lead_to(compilation.history, graph)


def test_what_a_pass_does_without_rules_is_one_local_step_and_rules_may_follow(tmp_path):
    def chain(x):
        return Graph((X,), {"y": abs(abs(x + X) * x)})

    def detour(_, choices):
        return simplify(chain(ops.reshape(ops.reshape(-X, (4, 25)), (100,))), choices)

    compilation, result = simplified(chain(-X), tmp_path / "t.gwtrace", (detour,))
    history = compilation.history
    before, after = (history.graph(k).nodes for k in (0, 1))
    assert (history.rewrites[0].rule, history.rewrites[1].rule) == ("pass", "merge_reshapes")
    assert [node.op for k, node in after.items() if before.get(k) != node] == [
        "reshape",
        "reshape",
        "add",
        "mul",
    ]
    assert_rewrites_lead_to(history, result)


def test_a_long_chain_is_written_in_parts_and_rebuilt_without_recursion(tmp_path):
    y = X
    for _ in range(1500):
        y = ops.reshape(ops.reshape(y, (4, 25)), (100,)) + X
    compilation, result = simplified(Graph((X,), {"y": y}), tmp_path / "t.gwtrace")
    assert len(compilation.history.rewrites) >= 1500
    assert compilation.history.graph().to_ir().outputs == result.outputs


def test_large_literals_are_left_out_and_get_stand_ins_of_their_kind(tmp_path):
    secret, rows = np.arange(100, dtype=np.float32) + 0.53125, np.arange(100) % 7 + 3
    outputs = {"a": constant(secret), "b": constant(rows), "c": constant(np.full(100, 2.5, np.float32))}
    compilation, _ = simplified(Graph((), outputs), tmp_path / "t.gwtrace", ())
    assert b".53125" not in gzip.decompress((tmp_path / "t.gwtrace").read_bytes())
    a, b, c = compilation.graph.to_ir().outputs.values()
    assert a.type == outputs["a"].type and len(set(a.array)) > 1
    assert set(b.array) <= set(rows)
    assert c is outputs["c"]


@pytest.mark.slow
def test_every_step_of_a_real_model_is_rebuilt_up_to_the_graph_that_was_compiled(tmp_path):
    with scheduled_graphs() as graphs, gw.record(tmp_path / "t.gwtrace"):
        gw.load(prepare("minilm").onnx_file, shapes={"input_ids": "1x128"}, weights="float16", cache=tmp_path)
    (compilation,) = read_trace(tmp_path / "t.gwtrace").compilations
    assert compilation.history.rewrites
    assert_rewrites_lead_to(compilation.history, *graphs)
