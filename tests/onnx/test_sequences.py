"""Sequences whose length varies, which the runner holds, against ONNX Runtime."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import BoundsError, ShapeError
from tests.support.onnx_models import assert_close, ints, normal, run_onnxruntime
from tests.support.onnx_text import check, flat, parsed

# A recurrent layer as TorchScript writes it: it unbinds its input, and appends each state to a list.
RECURRENT = """m (float[n, 3] x) => (float[3, n] y) {
    rows = SplitToSequence<keepdims=0>(x)
    count = SequenceLength(rows)
    none = SequenceEmpty()
    last, states = Loop(count, "", start, none) <body = b (int64 i, bool c, float[3] h, seq(float[3]) s)
        => (bool same, float[3] next, seq(float[3]) longer) {
        same = Identity(c)
        row = SequenceAt(rows, i)
        total = Add(h, row)
        next = Tanh(total)
        longer = SequenceInsert(s, next)
    }>
    y = ConcatFromSequence<axis=-1, new_axis=1>(states)
}"""

# Its items differ in length, and it reads, erases and inserts at positions.
RAGGED = """m (float[n] x, int64 most, int64 place) => (seq(float[]) items, float[] y, seq(float[]) negated) {
    two = SequenceConstruct(x, x)
    items = Loop(most, "", two) <body = b (int64 i, bool c, seq(float[]) s) => (bool same, seq(float[]) r) {
        same = Identity(c)
        item = SequenceAt(s, place)
        longer = Concat<axis=0>(item, x)
        shorter = SequenceErase(s, i)
        front = SequenceInsert(shorter, x, i)
        r = SequenceInsert(front, longer)
    }>
    y = ConcatFromSequence<axis=0>(items)
    negated = SequenceMap(items) <body = each (float[] a) => (float[] minus) { minus = Neg(a) }>
}"""


def ragged(most, place=-1):
    return {"x": normal(2), "most": np.array(most), "place": np.array(place)}


def test_a_list_of_a_new_length_compiles_nothing():
    proto = parsed(RECURRENT, start=normal(3))
    model = check(proto, *({"x": normal(n, 3)} for n in (2, 30, 31, 32)), device="cpu")
    before, feeds = gw.compile_count(), {"x": normal(200, 3)}
    assert_close(flat(model.run(feeds).values()), run_onnxruntime(proto, feeds))
    assert gw.compile_count() == before


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_items_may_differ_in_shape(device):
    check(parsed(RAGGED), *map(ragged, (3, 0, 6)), ragged(4, 0), device=device)


def test_each_item_of_a_result_is_the_callers_own():
    feeds = ragged(3)
    items = gw.load(parsed(RAGGED), device="reference").run(feeds)["items"]
    arrays = [feeds["x"], *items]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


def test_a_split_of_any_length_may_be_the_result():
    proto = parsed(
        "m (float[2, n] x) => (seq(float[]) y) { y = SplitToSequence<axis=1>(x, k) }", k=ints(3)[0]
    )
    check(proto, *({"x": normal(2, n)} for n in (4, 7, 9, 1)), device="cpu")


@pytest.mark.parametrize("size", [1, 2])
def test_only_a_split_into_ones_can_drop_its_axis(size):
    text = "m (float[n, 2] x) => (seq(float[]) y) { y = SplitToSequence<keepdims=0>(x, k) }"
    model = gw.load(parsed(text, k=ints(size)[0]), device="reference")
    for n in (2, 4):  # The first is split while the graph is built, and the second by the runner.
        x = normal(n, 2)
        assert_close(model.run({"x": x})["y"], list(x) if size == 1 else np.split(x, n // 2))


def test_an_error_names_its_layer():
    with pytest.raises(BoundsError, match=r"\(SequenceAt\): position 5 is out of range for a sequence of 2"):
        gw.load(parsed(RAGGED), device="reference").run(ragged(3, 5))
    stacking = parsed(RAGGED.replace("<axis=0>(items)", "<axis=0, new_axis=1>(items)"))
    with pytest.raises(ShapeError, match=r"\(ConcatFromSequence\): cannot join \(2,\) and \(4,\)"):
        gw.load(stacking, device="reference").run(ragged(1))
