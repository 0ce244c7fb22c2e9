"""A malformed tactic is an error, one that does not fit is stale, and any other is followed."""

import re

import pytest

from glasswork.errors import TacticsError
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.op import Op
from tests.support.compiled import checked, compile_for, given, graph_of, learned

GRAPHS = {
    "matmul": graph_of(y=ops.contract(given("x", 13, 21), learned("w", 21, 37), "mk,kn->mn")),
    "map": graph_of(y=given("x", 50) + 1),
    "sum": graph_of(y=ops.reduce(given("x", 5, 50), Op.ADD, [1])),
    "scan": graph_of(y=ops.scan(given("x", 5, 50), Op.ADD, 1)),
}


def stage(**parts):
    return {"stages": [parts]}


@pytest.mark.parametrize(
    ("tactic", "complaint"),
    [
        (None, "expected an object"),
        ([], "expected an object"),
        ({"stage": []}, "there is no part 'stage'"),
        ({"stages": {}}, "'stages' must be a list"),
        ({"stages": [3]}, "expected an object"),
        (stage() | {"block": {"i0": 0}}, "'block' must be"),
        (stage() | {"block": {"i0": "most"}}, "'block' must be"),
        (stage() | {"block": {"i0": 2**70}}, "'block' must be"),
        (stage() | {"order": ["i0", "i0"]}, "'order' must be a list of distinct axes"),
        (stage(unroll=2), "there is no part 'unroll'"),
        (stage(vector=0), "'vector' must be"),
        (stage(vector="", lanes=4), "'vector' must be"),
        (stage(vector="i0", lanes=3), "'lanes' must be"),
        (stage(vector="i0", lanes=4.0), "'lanes' must be"),
        (stage(lanes=True), "'lanes' must be"),
        (stage(tile={"i0": -1}), "'tile' must be"),
        (stage(tile=[2]), "'tile' must be"),
        (stage(order=[["i0"]]), "'order' must be"),
        (stage(split={"r0": "all"}), "'split' must be"),
        (stage(pack=[2]), "'pack' must be"),
        (stage(pack=[1, 1]), "'pack' must be"),
        (stage(prefetch=1), "'prefetch' must be"),
        (stage(defer="yes"), "'defer' must be"),
    ],
)
def test_a_malformed_tactic_is_an_error_that_names_its_layer(tactic, complaint):
    with pytest.raises(TacticsError, match=f"layer 'y', choice 'tactic': .*{re.escape(complaint)}"):
        compile_for(GRAPHS["matmul"], choices=Choices({"y": {"tactic": tactic}}))


@pytest.mark.parametrize(
    ("graph", "tactic", "reason"),
    [
        ("matmul", {}, "stages, not 0"),
        ("matmul", {"stages": [{}, {}]}, "stages, not 2"),
        ("matmul", stage() | {"block": {"r0": 2}}, "no shared axis 'r0'"),
        ("matmul", stage(vector="i7", lanes=4), "no axis 'i7'"),
        ("matmul", stage(order=["r0"]), "no axis to order 'r0'"),
        ("matmul", stage(split={"i0": 4}), "no reduced axis 'i0'"),
        ("matmul", stage(lanes=4), "go together"),
        ("matmul", stage(vector="r0"), "go together"),
        ("matmul", stage(tile={"r0": 100_000}), "at most"),
        ("matmul", stage(tile={"i1": 4}) | {"block": {"i1": 6}}, "do not fill the block of i1"),
        ("matmul", stage(tile={"r0": 4}, split={"r0": 6}), "do not fill a chunk of r0"),
        ("sum", stage(pack=[0]), "no operand 0 to pack"),
        ("sum", stage(stream=True), "only an elementwise output"),
        ("map", stage(defer=True), "only a reduction"),
        ("scan", stage(vector="r0", lanes=4), "in order"),
        ("scan", stage(split={"r0": 4}), "in order"),
    ],
)
def test_a_tactic_that_does_not_fit_is_reported_and_the_default_is_used(graph, tactic, reason):
    choices = Choices({"y": {"tactic": tactic}})
    program = compile_for(GRAPHS[graph], choices=choices)
    (line,) = choices.stale()
    assert line.startswith("y: tactic: ")
    assert reason in line
    assert program.kernels == compile_for(GRAPHS[graph]).kernels


def test_each_part_of_a_tactic_changes_the_code_and_not_the_result():
    block, base = {"i0": 16, "i1": 6}, {"vector": "i0", "lanes": 4, "tile": {"i1": 2}}
    changes = [{}, {"lanes": 8}, {"vector": "r0"}, {"tile": {"i1": 3}}, {"order": ["i0", "i1"]}]
    changes += [{"split": {"r0": 8}}, {"defer": True}, {"pack": [0]}, {"pack": [1]}]
    changes += [{"pack": [1], "prefetch": True}, {"claim": True}]
    tactics = [{"block": block, "stages": [base | change]} for change in changes]
    tactics += [tactics[0] | {"order": ["i0", "i1"]}, tactics[0] | {"block": {"i0": "all", "i1": 6}}]
    codes = set()
    for tactic in tactics:
        choices = Choices({"y": {"tactic": tactic}})
        program = checked(GRAPHS["matmul"], choices=choices)
        assert (choices.stale(), choices.made["y"]["tactic"]) == ([], tactic)
        codes.add(program.kernels[program.steps[0].kernel])
    assert len(codes) == len(tactics)
