import pytest

from glasswork.debug.names import fold, fold_loosely
from glasswork.debug.traces.hunks import differing_lines, differing_parts


@pytest.mark.parametrize(
    ("names", "patterns"),
    [
        ([f"/layer.{k}/fc1" for k in range(12)], ["/layer.{0..11}/fc1"]),
        (["a1", "a2", "a3", "a7", "a8", "b"], ["a{1..3,7,8}", "b"]),
        (["/l.0/q/Mul", "/l.0/k/Mul", "/l.1/q/Mul", "/l.1/k/Mul"], ["/l.{0,1}/{q,k}/Mul"]),
        (["s1.b0", "s1.b1", "s1.b2", "s2.b0"], ["s1.b{0..2}", "s2.b0"]),
        (["a01", "a02", "a", "a"], ["a01", "a02", "a"]),
    ],
)
def test_names_fold_into_patterns(names, patterns):
    assert fold(names) == patterns


def test_serial_numbers_do_not_keep_repeats_apart():
    assert fold_loosely(["l.0/node_add", "l.1/node_add_7", "l.2/node_add_14"]) == ["l.{0..2}/node_add*"]
    assert fold_loosely(["l.0/Add_1", "l.1/Add_1"]) == ["l.{0,1}/Add_1"]


def test_one_more_instruction_is_one_more_line():
    a = ["v0 = load()", "v1 = exp(v0)", "out = v1"]
    b = ["v0 = load()", "v1 = neg(v0)", "v2 = exp(v1)", "out = v2"]
    assert [line for line in differing_lines(a, b) if line[0] != " "] == ["+ v1 = neg(v0)"]
    assert "- out = v1" in differing_lines(a, b, exact=True)


def test_swapped_operands_are_not_taken_for_renumbering():
    assert differing_lines(["v2 = sub(v0, v1)"], ["v2 = sub(v1, v0)"]) == [
        "- v2 = sub(v0, v1)",
        "+ v2 = sub(v1, v0)",
    ]
    assert differing_lines(["same"], ["same"]) == []


def test_only_the_parts_of_a_tactic_that_differ_are_named():
    a = {"stages": [{"vector": "i0", "tile": {"i0": 3, "i1": 8}}], "block": {"i0": 48}}
    b = {"stages": [{"vector": "i0", "tile": {"i0": 2, "i1": 8}, "pack": [1]}], "block": {"i0": 48}}
    assert differing_parts(a, b) == ["tile.i0 3 -> 2", "pack none -> [1]"]
    assert differing_parts(True, False) == ["on -> off"]
