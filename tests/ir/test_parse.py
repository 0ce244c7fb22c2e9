import random
import re

import pytest

from glasswork.errors import ModelError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.ir.parse import parse_dim, parse_graph
from glasswork.ir.text import format_graph

START = '# glasswork-ir 1\nsymbol(n, first=1, last=None)\nx: f32[n, 4] = input(name="x")\n'
END = 'outputs = {"y": y}\n'


def test_text_written_by_hand():
    text = START + '\n# twice\ntwo: f32 = constant(2)\ny = mul(x, two) @ "a"\nz = mul(x, two) @ "b"\n' + END
    graph = parse_graph(text.replace("\n", "\r\n"), "model.gw")
    want = ops.input_("x", DType.f32, (symbol("n"), 4)) * 2
    assert graph.outputs == {"y": want}
    assert graph.layers == {want: ("a", "b")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = neg(", "never closed"),
        ("y = neg(x)\0", "null bytes"),
        ("import os", "expected a symbol, a node or the outputs, but found import os"),
        ("y = x", "expected a call of a primitive"),
        ("y = print(x)", "primitives, but found print"),
        ("y = check(x, code=1, extent=2)", "primitives, but found check"),
        ("y = neg(z)", "an earlier node, but found z"),
        ("x = neg(x)", "x is defined twice"),
        ("y = add(x)", "expected add with 2 operand(s) and no attributes"),
        ("y = reshape(x, order=(0,))", "expected reshape with 1 operand(s) and shape"),
        ("y = reshape(x, colour=1)", "no attribute 'colour'"),
        ("y = reshape(x, shape=4)", "expected a tuple"),
        ("y = reshape(x, shape=(m, 4))", "a declared symbol or arithmetic on them, but found m"),
        ("y = reshape(x, shape=(n // 0,))", "a positive divisor"),
        ("y = reshape(x, shape=(n ** 2,))", "but found n ** 2"),
        ("y = reshape(x, shape=(" + "n + " * 20_000 + "1,))", "nested too deeply"),
        ("y = permute(x, order=(n, 0))", "expected an integer"),
        ("y = permute(x, order=(0, 0))", "not an order of the axes"),
        ("y = flip(x, axes=(0,), axes=(1,))", "given twice"),
        ("y = pad(x, x, widths=((1,), (1, 1)))", "expected a pair"),
        ("y = reduce(x, axes=(0,), kind=sub)", "cannot reduce float32 by sub"),
        ("y = not_(x)", "does not take float32"),
        ("y = neg(x) @ 3", "expected a string"),
        ("y: f64[n, 4] = neg(x)", "declared as f64[n, 4], but is f32[n, 4]"),
        ("y: f128 = neg(x)", "an element type, but found f128"),
        ('y = weight(name="w")', "weight needs a type"),
        ("y: u8 = constant(256)", "a value of type u8, but found 256"),
        ("y: i8 = constant(1.5)", "a value of type i8"),
        ("y: f32 = constant(nan(0x1))", "a value of type f32"),
        ("y: f32 = constant(1, 2)", "one flat list"),
        ("y: f32[3] = constant([1, 2])", "do not make a constant f32[3]"),
        ("y: f32 = constant(1" + "0" * 400 + ")", "too large"),
        ("y = argsort(x, axis=0, descending=1)", "expected True or False, but found 1"),
        ("y = update(x, x, starts=(0, 1))", "does not fit in"),
        ("symbol(n, first=1, last=2)", "declared twice"),
        ("symbol(m, first=3, last=2)", "cannot range from 3 to 2"),
        ("symbol(m, first=3)", "needs 'first' and 'last'"),
        ('outputs = {"y": x, "y": x}', "two outputs have one name"),
        ("outputs = {}", "no outputs"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(ModelError, match=r"^model\.gw, line 4: .*" + re.escape(message)):
        parse_graph(f"{START}{line}\n{END}", "model.gw")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected '# glasswork-ir 1'"),
        ("# glasswork-ir 2\n", "line 1: this is version 2"),
        (START, "line 4: expected a last line"),
        (START + "y = neg(x)\n" + END + "z = neg(y)", "line 6: expected nothing after the outputs"),
    ],
)
def test_a_bad_start_or_end(text, message):
    with pytest.raises(ModelError, match=message):
        parse_graph(text, "model.gw")


def test_damaged_text_gives_a_model_error_or_a_graph():
    body = """\
k: f32 = constant(-1.5)
p = pad(x, k, widths=((0, n % 2), (1, 1))) @ ("a", "b")
w = window(p, axes=(1,), sizes=(3,), strides=(2,), dilations=(1,))
s = slice(w, starts=(0, 0, 1), sizes=(n, 2, 2), steps=(1, 1, 1))
i = iota(size=2)
g = gather(s, i, axis=1)
c = contract(g, x, spec="abc,ad->ad")
y = cast(c, dtype=i8)
"""
    tokens = re.findall(r"\w+|\W", START + body + END)
    rng, refused = random.Random(0), 0
    for _ in range(1500):
        damaged = list(tokens)
        damaged[rng.randrange(len(tokens))] = rng.choice([*tokens, "", "-1", "None", "*x", "1.5"])
        try:
            graph = parse_graph("".join(damaged), "text")
        except ModelError:
            refused += 1
        else:
            assert parse_graph(format_graph(graph), "text").outputs == graph.outputs
    assert 750 < refused < 1500


@pytest.mark.parametrize("text", ["", "m", "n +", "1.5", "n / 2", "n % -2", "f(n)"])
def test_a_bad_dimension(text):
    with pytest.raises(ModelError, match="cannot read the dimension"):
        parse_dim(text, {"n": symbol("n")})
