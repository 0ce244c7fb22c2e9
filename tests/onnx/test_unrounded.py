"""16-bit values between nodes are kept in float32, and are rounded only where the model asks for it."""

import ml_dtypes
import numpy as np
import pytest

import glasswork as gw
from glasswork.ir.dtype import DType
from glasswork.ir.op import Op
from glasswork.program.slots import Home
from tests.support.compiled import compile_for
from tests.support.onnx_models import ModelBuilder, imported, ints, normal
from tests.support.onnx_text import parsed

X = np.float16([300, -2, 1000])  # Two of the squares overflow float16.
FEEDS = {"x": X, "c": np.True_, "n": np.array(3)}

# Each leads the squares `s` to `t` by another way.
WAYS = {
    "directly": "t = Identity(s)",
    "views": "r = Concat<axis=0>(s, x)  t, u = Split<num_outputs=2>(r)",
    "a cast to its own type": "t = Cast<to=10>(s)",
    "a branch": """t = If(c) <then_branch = a () => (float16[3] p) { p = Abs(s) },
                              else_branch = b () => (float16[3] q) { q = Neg(s) }>""",
    "a loop's state": """t = Loop(n, c, s) <body = b (int64 i, bool d, float16[3] p)
        => (bool d, float16[3] q) { q = Abs(p) }>""",
    "a loop's stack": """r = Loop(n, c) <body = b (int64 i, bool d) => (bool d, float16[3] q)
        { q = Abs(s) }>  t = Gather(r, last)""",
    "a stack that starts with an input": """e, r = Loop(n, c, x) <body = b (int64 i, bool d, float16[3] p)
        => (bool d, float16[3] q, float16[3] o) { q = Abs(s)  o = Identity(p) }>  t = Gather(r, last)""",
    "an unrolled scan": """t = Scan(x) <num_scan_inputs = 1, body = b (float16 p) => (float16 q)
        { q = Mul(p, p) }>""",
    "a scan that is too long to unroll": """many = Constant<value_ints=[40]>()  g = Tile(x, many)
        r = Scan(g) <num_scan_inputs = 1, scan_output_directions = [1], scan_input_directions = [1],
                     body = b (float16 p) => (float16 q) { q = Mul(p, p) }>
        three = Constant<value_ints=[3]>()  t = Slice(r, first, three)""",
    "a recurrent layer": """one = Constant<value_ints=[1, 3, 1]>()  cell = Constant<value_ints=[1, 1, 1]>()
        g = Reshape(s, one)  u = Div(w, w)  v = Reshape(u, cell)
        h = RNN<activations=["Relu"], hidden_size=1>(g, v, v)
        t = Squeeze(h)""",
    "a size from data": "k = Unsqueeze(n, first)  t = Reshape(s, k)",
    "a sequence": """q = SequenceConstruct(x, s)  r = If(c) <
        then_branch = a () => (seq(float16[3]) p) { p = Identity(q) },
        else_branch = b () => (seq(float16[3]) o) { o = SequenceErase(q) }>  t = SequenceAt(r, last)""",
    "a folded constant": "big = Mul(w, w)  r = Mul(s, big)  t = Div(r, big)",
    "a comparison": "big = Mul(w, w)  less = Less(s, big)  t = Where(less, s, x)",
}


def run(body, outputs="float16[3] y", device="reference"):
    graph = f"m (float16[3] x, bool c, int64 n) => ({outputs}) {{ s = Mul(x, x)  {body} }}"
    model = parsed(graph, first=ints(0), last=np.array(-1), w=np.array(2000, np.float16))
    return list(gw.load(model, device=device).run(FEEDS).values())


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("way", WAYS)
def test_a_value_beyond_float16_reaches_its_reader(way, device):
    (y,) = run(f"{WAYS[way]}  y = Sqrt(t)", device=device)
    np.testing.assert_array_equal(y, abs(X), strict=True)


def test_a_cast_rounds_and_leaves_the_value_that_it_came_from():
    body = "w32 = Cast<to=1>(s)  r = Cast<to=10>(w32)  y = Sqrt(r)  z = Sqrt(s)"
    y, z, wide = run(body, "float16[3] y, float16[3] z, float[3] w32")
    assert (y.tolist(), z.tolist(), wide.tolist()) == ([np.inf, 2, np.inf], [300, 2, 1000], [9e4, 4, 1e6])


def test_an_output_is_rounded_but_not_for_the_nodes_that_read_it():
    s, y = run("y = Sqrt(s)", "float16[3] s, float16[3] y")
    assert (s.tolist(), y.tolist()) == ([np.inf, 4, np.inf], [300, 2, 1000])


def test_bfloat16_keeps_a_small_term_between_nodes():
    builder = ModelBuilder()
    x, small = (builder.input(np.array([n], ml_dtypes.bfloat16)) for n in (1024, 1))
    model = builder.model(builder.node("Sub", builder.node("Add", x, small), x))
    assert gw.load(model, device="reference").run(builder.feeds)["v1"].tolist() == [1]


def test_weights_stay_in_16_bits():
    builder, half = ModelBuilder(), np.float16
    rows = builder.node("Gather", normal(500, 64, dtype=half), builder.input(ints(*range(16))))
    y = builder.node(
        "MatMul", builder.node("Tanh", rows), builder.node("Transpose", normal(256, 64, dtype=half))
    )
    y = builder.node("Reshape", y, ints(1, 64, 8, 8))
    y = builder.node("Conv", y, normal(64, 64, 3, 3, dtype=half), strides=[2, 2])
    graph = imported(builder.model(y), builder.feeds).graph
    assert [node.dtype for node in graph.nodes if node.op is Op.GATHER] == [DType.f16]
    assert Op.MARK not in {node.op for node in graph.nodes}
    main = compile_for(graph).main
    kept = sum(slot.nbytes for home in (Home.WEIGHT, Home.PREPARED) for slot in main.slots(home))
    assert 1 <= kept / (2 * 64 * (500 + 256 + 64 * 9)) < 1.1
