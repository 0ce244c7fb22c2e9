import os
import subprocess
import sys

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import axis, symbol
from glasswork.ir.node import constant, make
from glasswork.ir.op import Op
from glasswork.ir.parse import parse_dim, parse_graph
from glasswork.ir.text import format_graph, format_nodes, hash_graph, hash_nodes
from glasswork.ir.types import Type

EXAMPLE = """\
# glasswork-ir 1
symbol(b, first=1, last=32)
v0: f32[b, 64] = input(name="x")
v1: bool = input(name="unused")
v2: f32[64, 128] = weight(name="w")
v3: f32[b, 128] = contract(v0, v2, spec="mk,kn->mn") @ "dense"
v4: f32 = constant(0.1)
v5: f32[b, 128] = max(v3, v4) @ ("floor", "floor#2")
v6: f32[b] = reduce(v5, axes=(1,), kind=add)
outputs = {"y": v6, "x": v0}
"""


def example():
    x = ops.input_("x", DType.f32, (symbol("b", 1, 32), 64))
    dense = ops.contract(x, ops.weight("w", DType.f32, (64, 128)), "mk,kn->mn")
    floor = ops.maximum(dense, 0.1)
    outputs = {"y": ops.reduce(floor, Op.ADD, [1]), "x": x}
    layers = {dense: ("dense",), floor: ("floor", "floor#2")}
    return Graph((x, ops.input_("unused", DType.bool, ())), outputs, layers)


def assert_round_trip(graph):
    back = parse_graph(format_graph(graph), "text")
    assert back.inputs == graph.inputs
    assert list(back.outputs.items()) == list(graph.outputs.items())
    assert back.layers == graph.layers


def test_the_text_of_a_graph():
    assert format_graph(example()) == EXAMPLE
    assert_round_trip(example())


@pytest.mark.parametrize(
    ("value", "dtype", "text"),
    [
        (
            [0.1, -0.0, 1e-45, 3, np.inf, -np.inf, np.nan],
            DType.f32,
            "[0.1, -0.0, 1e-45, 3.0, inf, -inf, nan]",
        ),
        (np.uint32(0xFFC00001).view(np.float32), DType.f32, "nan(0xffc00001)"),
        ([0.1, 65504], DType.f16, "[0.1, 65500.0]"),
        (1 / 3, DType.bf16, "0.334"),
        (1 / 3, DType.f64, "0.3333333333333333"),
        (-(2**63), DType.i64, "-9223372036854775808"),
        ([[True], [False]], DType.bool, "[True, False]"),
        ([], DType.u8, "[]"),
    ],
)
def test_constants_are_readable(value, dtype, text):
    node = constant(value, dtype)
    assert format_nodes([node])[0] == [f"v0: {node.type} = constant({text})"]
    assert_round_trip(Graph((), {"y": node}))


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype is not DType.bool])
def test_any_bits_come_back(dtype):
    bits = np.random.default_rng(0).bytes(1500 * dtype.itemsize) + b"\xff" * dtype.itemsize
    assert_round_trip(Graph((), {"y": make(Op.CONSTANT, bits=bits, type=Type(dtype, (1501,)))}))


@pytest.mark.parametrize("name", ["n + 1", "v0", "in", "None", "", "7", "a\"b'\\\n", "größe", "ﬁ\u2028😀"])
def test_any_name_comes_back(name):
    size = symbol(name, 0)
    x = ops.input_(name, DType.i8, (size, 2 * size + 1))
    assert_round_trip(Graph((x,), {name: ~x}, {~x: (name,)}))
    assert parse_dim(str(size), {name: size}) == size


def test_the_nodes_of_a_kernel():
    i = axis("i", 12)
    offset = make(Op.CHECK, ops.index(i // 4), extent=symbol("n"), code=3)
    load = make(Op.LOAD, offset, index=(i % 4, np.int64(0)), dtype=DType.f16, buffer="table")
    value = make(Op.VALUE, name="sum", type=Type(DType.f16, (2,)))
    lines, names = format_nodes([load, make(Op.SHUFFLE, value, value, picks=(0, 3))])
    assert lines == [
        "v0: i64 = index(value=(i // 4))",
        "v1: i64 = check(v0, code=3, extent=n)",
        'v2: f16 = load(v1, buffer="table", dtype=f16, index=((i % 4), 0))',
        'v3: f16[2] = value(name="sum")',
        "v4: f16[2] = shuffle(v3, v3, picks=(0, 3))",
    ]
    assert names[load] == "v2"


def test_an_attribute_that_would_print_its_address_is_refused():
    with pytest.raises(TypeError, match="every process"):
        format_nodes([make(Op.LOAD, buffer=object(), index=(), dtype=DType.f32)])


def test_hashes_tell_apart_what_differs():
    zero, minus_zero = constant(0.0), constant(-0.0)
    short, long = ops.index(axis("i", 4)), ops.index(axis("i", 5))
    roots = [[zero], [minus_zero], [short], [long], [zero, minus_zero, zero], [zero, minus_zero, minus_zero]]
    assert len({hash_nodes(each) for each in roots}) == len(roots)


@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_hash_is_the_same_in_another_process(seed):
    text = EXAMPLE.replace("symbol(b,", "symbol(n, first=0, last=None)\nsymbol(b,").replace(
        "bool", "bool[n*b + b + n, (n + b) // 2]"
    )
    script = (
        "import sys; from glasswork.ir import parse, text;"
        "print(text.hash_graph(parse.parse_graph(sys.stdin.read(), '')))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": seed}
    printed = subprocess.check_output([sys.executable, "-c", script], input=text, text=True, env=environment)
    assert printed.strip() == hash_graph(parse_graph(text, "text"))


def test_a_long_chain():
    node = x = ops.input_("x", DType.f32, ())
    for _ in range(5000):
        node = -node
    assert_round_trip(Graph((x,), {"y": node}))
