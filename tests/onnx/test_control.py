"""Branches, loops and sequences, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import glasswork as gw
from glasswork.errors import BoundsError, DTypeError, InputError, ModelError, ShapeError, UnsupportedError
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.onnx.source import open_model
from tests.support.onnx_models import floats, normal
from tests.support.onnx_text import check, parsed

BRANCHES = """m (float[n, 40] x) => (float[] y, float[n, 40] z) {
    z = Relu(x)
    total = ReduceSum<keepdims=0>(x)
    zero = Constant<value=float{0}>()
    positive = Greater(total, zero)
    turned = Transpose(w)
    picked = If(positive) <
        then_branch = a () => (float[] r) { r = MatMul(z, turned) },
        else_branch = b () => (float[] r) { r = NonZero(z) s = Cast<to=1>(r) }
    >
    y = Neg(picked)
}""".replace("b () => (float[] r)", "b () => (float[] s)")

# Halves x until its sum is small, and gives each sum on the way.
WHILE = """m (float[n] x, int64 most, bool starts) => (float[n] y, float[t] sums, int64[t] trips) {
    half = Constant<value=float{0.5}>()
    y, sums, trips = Loop(most, starts, x) <body = b (int64 i, bool c, float[n] v)
        => (bool more, float[n] next, float total, int64 trip) {
        next = Mul(v, half)
        total = ReduceSum<keepdims=0>(next)
        more = Greater(total, half)
        trip = Identity(i)
    }>
}"""

# The state grows, a slice depends on the trip's number, and the inner loop's count on the outer's.
NESTED = """m (float[n] x, int64 most) => (float[k] y, float[t] sums) {
    one = Constant<value=int64[1]{1}>()
    first = Constant<value=int64[1]{0}>()
    seed = Slice(x, first, one)
    y, sums = Loop(most, "", seed) <body = outer (int64 i, bool c, float[a] grown)
        => (bool same, float[b] longer, float total) {
        same = Identity(c)
        start = Unsqueeze(i, first)
        end = Add(start, one)
        item = Slice(x, start, end)
        doubled = Loop(i, c, item) <body = inner (int64 j, bool d, float[1] v) => (bool e, float[1] u) {
            e = Identity(d)
            u = Add(v, item)
        }>
        longer = Concat<axis=0>(grown, doubled)
        total = ReduceSum<keepdims=0>(longer)
    }>
}"""

SWAP = """m (float a, float b, int64 most) => (float c, float d) {
    c, d = Loop(most, "", a, b) <body = g (int64 i, bool k, float p, float q) => (bool l, float r, float s) {
        l = Identity(k)
        r = Identity(q)
        s = Add(p, q)
    }>
}"""

VECTORS = """m (int64 most, bool[1] starts) => (int64[t, 2] y, bool[t, 1] z) {
    y, z = Loop(most, starts) <body = b (int64[1] i, bool[1] c) => (bool[1] d, int64[2] pair, bool[1] e) {
        d = Identity(c)
        pair = Concat<axis=0>(i, i)
        e = Not(c)
    }>
}"""

SCAN = """m (float[3] start, float[3, t] x, float[t, 3] z) => (float[3] last, float[3, t] y, float[t, 3] u) {
    last, y, u = Scan(start, x, z) <
        num_scan_inputs=2, scan_input_axes=[-1, 0], scan_input_directions=[0, 1],
        scan_output_axes=[1, 0], scan_output_directions=[1, 0],
        body = b (float[3] s, float[3] p, float[3] q) => (float[3] next, float[3] a, float[3] b) {
            scaled = Mul(s, p)
            next = Add(scaled, q)
            a = Tanh(next)
            b = Neg(s)
        }>
}"""

IN_FUNCTION = """m (float[n] x, bool c) => (float[n] y) {
    h = local.Choose<slope=0.25>(x, c)
    other = Not(c)
    y = local.Choose<slope=3.0>(h, other)
}
<domain: "local", opset_import: ["": 20]>
Choose <slope> (v, flag) => (result) {
    twice = Add(v, v)
    result = If(flag) <
        then_branch = a () => (float[n] r) { r = LeakyRelu<alpha: float = @slope>(twice) },
        else_branch = b () => (float[n] r) { r = Identity(v) }
    >
}"""

SEQUENCES = """m (float[n, 2] x, int64 place, seq(float[]) given) => (seq(float[]) s, float[k, 2] y) {
    rows = SplitToSequence(x)
    row = SequenceAt(rows, place)
    count = SequenceLength(rows)
    longer = Loop(count, "", given) <body = b (int64 i, bool c, seq(float[]) old)
        => (bool d, seq(float[]) new) {
        d = Identity(c)
        item = SequenceAt(rows, i)
        more = Add(item, row)
        new = SequenceInsert(old, more)
    }>
    s = SequenceErase(longer, place)
    y = ConcatFromSequence<axis=0>(longer)
}"""


def scalar(value):
    return np.array(value, np.float32 if isinstance(value, float) else None)


def halving(size, most, starts=True):
    return {"x": np.abs(normal(size)) * 1e3, "most": scalar(most), "starts": scalar(starts)}


CASES = {
    "branches": (
        parsed(BRANCHES, w=normal(30, 40)),
        [{"x": normal(n, 40) + s} for n, s in ((3, 1), (2, -1))],
    ),
    "while": (parsed(WHILE), [halving(3, 99), halving(3, 2), halving(3, 0), halving(3, 5, False)]),
    "nested": (parsed(NESTED), [{"x": normal(5), "most": scalar(4)}]),
    "swap": (parsed(SWAP), [{"a": scalar(0.0), "b": scalar(1.0), "most": scalar(n)} for n in (0, 20)]),
    "vectors": (parsed(VECTORS), [{"most": scalar(n), "starts": np.array([True])} for n in (2, 30)]),
    "scan": (parsed(SCAN), [{"start": normal(3), "x": normal(3, t) / 2, "z": normal(t, 3)} for t in (2, 40)]),
    "function": (parsed(IN_FUNCTION), [{"x": normal(5), "c": scalar(c)} for c in (True, False)]),
    "sequences": (parsed(SEQUENCES), [{"x": normal(2, 2), "place": scalar(-1), "given": [normal(4, 2)]}]),
}


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnxruntime(name, device):
    model, calls = CASES[name]
    check(model, *calls, device=device)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnxruntime_on_a_gpu(name, gpu):
    model, calls = CASES[name]
    check(model, *calls, device=gpu)


def test_a_branch_that_follows_from_shapes_is_taken_at_once_under_a_guard():
    model = parsed("""m (float[n] x) => (float[n] y) {
        size = Size(x)
        one = Constant<value=int64{1}>()
        is_one = Equal(size, one)
        y = If(is_one) <
            then_branch = a () => (float[n] r) { r = Exp(x) },
            else_branch = b () => (float[n] r) { r = Neg(x) }
        >
    }""")
    assume = Assumptions({"n": 4})
    graph, *_ = open_model(model).segment(None, {"x": (symbol("n"),)}, assume)
    assert ([node.op for node in graph.nodes], list(map(str, assume.guards))) == (
        ["input", "neg"],
        ["-n + 1 != 0"],
    )
    check(model, *({"x": normal(n)} for n in (4, 5, 1)), device="cpu")


def test_a_short_loop_is_one_graph_and_a_long_one_is_not():
    source = open_model(parsed(SCAN))
    short, long = ({"start": (3,), "x": (3, n), "z": (n, 3)} for n in (4, 400))
    assert source.segment(None, short, Assumptions()).handover is None
    assert source.segment(None, long, Assumptions()).handover is not None


def test_weights_in_a_subgraph_stay_in_the_file():
    model = parsed(BRANCHES.replace("turned = Transpose(w)", ""))
    branch = next(a.g for a in model.graph.node[-2].attribute if a.name == "then_branch")
    branch.initializer.append(helper.make_tensor("turned", TensorProto.FLOAT, (40, 500), normal(40, 500)))
    assert len(open_model(model)._files.skeleton) < 2000
    check(model, {"x": normal(3, 40) + 1})


def test_an_optional_may_be_left_out():
    model = gw.load(
        parsed("""m (optional(float[2]) x, float[2] usual) => (float[2] y) {
        has = OptionalHasElement(x)
        y = If(has) <
            then_branch = a () => (float[2] r) { r = OptionalGetElement(x) },
            else_branch = b () => (float[2] r) { r = Identity(usual) }
        >
    }""")
    )
    given, usual = floats(1, 2), floats(3, 4)
    results = [model.run(feeds | {"usual": usual})["y"] for feeds in ({"x": given}, {"x": None}, {})]
    assert [y.tolist() for y in results] == [[1, 2], [3, 4], [3, 4]]
    assert not any(np.shares_memory(y, x) for y in results for x in (given, usual))


def nested_ifs(depth):
    graph = "r = Identity(x)"
    for _ in range(depth):
        other = "else_branch = b () => (float r) { r = Neg(x) }"
        graph = f"r = If(c) <then_branch = a () => (float r) {{ {graph} }}, {other}>"
    return parsed(f"m (float x, bool c) => (float r) {{ {graph} }}")


def test_nesting_has_a_limit():
    assert gw.load(nested_ifs(24), device="reference").run({"x": 2.0, "c": True})["r"] == 2
    with pytest.raises(ModelError, match="nested more than 24 deep"):
        gw.load(nested_ifs(25))
    with pytest.raises(ModelError, match="'Choose' calls itself"):
        gw.load(parsed(IN_FUNCTION.replace("Identity(v)", "local.Choose<slope=1.0>(v, flag)")))


@pytest.mark.parametrize(
    ("case", "old", "new", "error", "message"),
    [
        ("while", "Mul(v", "Frobnicate(v", UnsupportedError, "Frobnicate: layer 'Frobnicate_next'"),
        ("while", "Mul(v", "Mul(absent", ModelError, "reads 'absent', which nothing in the model makes"),
        ("while", "int64 i, bool c,", "int64 i,", ModelError, r"expected 3 input\(s\) of its subgraph"),
        ("while", "Greater(total,", "Greater(next,", ShapeError, "expected one value for its condition"),
        ("while", "Greater(total,", "Add(total,", DTypeError, "expected a bool for its condition"),
        ("nested", "ReduceSum<keepdims=0>(longer)", "Neg(longer)", ShapeError, "cannot be stacked"),
        ("scan", "[-1, 0]", "[0, 0]", ShapeError, r"differ in length: \(3, 2\)"),
        ("sequences", "Add(item,", "Add(rows,", DTypeError, "expected a tensor, but found a sequence"),
        ("sequences", "At(rows, i)", "At(given, i)", BoundsError, "position 1 is out of range"),
    ],
)
def test_faults_are_named(case, old, new, error, message):
    text = {"while": WHILE, "nested": NESTED, "scan": SCAN, "sequences": SEQUENCES}[case]
    with pytest.raises(error, match=message):
        gw.load(parsed(text.replace(old, new)), device="reference").run(CASES[case][1][0])


def test_a_sequence_is_a_list():
    model, (feeds,) = CASES["sequences"]
    with pytest.raises(InputError, match="list of arrays"):
        gw.load(model, device="reference").run(feeds | {"given": normal(4, 2)})


@pytest.mark.parametrize("declared", ["float[width]", "float[]"])
def test_the_rows_of_a_loop_that_makes_no_trip_can_be_joined(declared):
    body = (
        f"<body = b (int64 i, bool c) => (bool same, {declared} row) {{ same = Identity(c) row = Neg(x) }}>"
    )
    text = f"""m (float[n] x, int64 a, int64 b) => (float[] y) {{
        first = Loop(a, "") {body}
        second = Loop(b, "") {body}
        y = Concat<axis=0>(first, second)
    }}"""
    counts = [(2, 3), (0, 3), (2, 0)]
    check(parsed(text), *({"x": normal(4), "a": np.array(a), "b": np.array(b)} for a, b in counts))
