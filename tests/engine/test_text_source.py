import numpy as np
import pytest

import glasswork as gw
from glasswork.engine.text_source import TextSource
from glasswork.errors import ModelError, ShapeError, UnsupportedError

DENSE = """# glasswork-ir 1
symbol(b, first=1, last=32)
x: f32[b, 16] = input(name="x")
w: f32[16, 8] = weight(name="w")
y = contract(x, w, spec="mk,kn->mn") @ "dense"
outputs = {"y": y, "w": w}
"""


@pytest.fixture(params=["cpu", "reference"])
def load(request, tmp_path):
    def load(text, encoding="utf-8", newline="\n"):
        (tmp_path / "m.ir").write_text(text, encoding, newline=newline)
        return gw.load(tmp_path / "m.ir", device=request.param)

    return load


def over_x(*lines):
    head = ["# glasswork-ir 1", "symbol(n, first=1, last=None)", 'x: f32[n] = input(name="x")']
    return "\n".join([*head, *lines, 'outputs = {"y": y}'])


def counting(n):
    return np.arange(n, dtype=np.float32)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_text_runs_with_seeded_weights_at_any_size(load, encoding, newline):
    model = load(DENSE, encoding, newline)
    assert model.inputs == (("x", np.float32, ("b", 16)),)
    for batch in (1, 5, 32):
        x = np.random.default_rng(batch).standard_normal((batch, 16), np.float32)
        y, w = model.run({"x": x}).values()
        assert w.std() > 0.1
        np.testing.assert_allclose(y, x @ w, atol=1e-5)


def test_a_symbol_keeps_to_its_declared_range(load):
    model = load(DENSE)
    for batch in (1, 2):
        model.run({"x": np.ones((batch, 16), np.float32)})
    for batch in (0, 33):
        with pytest.raises(
            ShapeError, match=rf"m\.ir: input 'x' has b = {batch}, but the model takes 1\.\.32"
        ):
            model.run({"x": np.ones((batch, 16), np.float32)})


@pytest.mark.parametrize(
    ("line", "want", "bad"),
    [
        ("y = slice(x, starts=(2,), sizes=(3,), steps=(1,))", lambda x: x[2:5], 4),
        ("y = slice(x, starts=(n - 6,), sizes=(2,), steps=(1,))", lambda x: x[-6:-4], 5),
        ("y = reshape(x, shape=(n // 2, 2))", lambda x: x.reshape(-1, 2), 7),
        (
            "y = window(x, axes=(0,), sizes=(5,), strides=(1,), dilations=(1,))",
            lambda x: np.lib.stride_tricks.sliding_window_view(x, 5),
            4,
        ),
        ("y = iota(size=n - 5)", lambda x: np.arange(len(x) - 5), 4),
        ("y = index(value=12 // (n - 3))", lambda x: 12 // (len(x) - 3), 3),
    ],
)
def test_a_plan_with_symbols_never_serves_a_size_that_does_not_fit(load, line, want, bad):
    model = load(over_x(line + ' @ "op"'))
    for x in map(counting, (6, 8, 10)):
        np.testing.assert_array_equal(model.run({"x": x})["y"], want(x))
    with pytest.raises(ShapeError, match=r"m\.ir: layer 'op'"):
        model.run({"x": counting(bad)})


def test_an_input_may_have_a_dimension_that_follows_from_another(load):
    model = load(over_x('z: f32[2*n] = input(name="z")', "both = concat(x, x, axis=0)", "y = add(both, z)"))
    for n in (2, 3, 4):
        got = model.run({"x": counting(n), "z": counting(2 * n)})["y"]
        np.testing.assert_array_equal(got, np.tile(counting(n), 2) + counting(2 * n))
    with pytest.raises(ShapeError, match=r"layer 'z': expected the shape \(6,\), but found \(7,\)"):
        model.run({"x": counting(3), "z": counting(7)})


def test_bad_text_is_refused_at_load(load):
    with pytest.raises(ModelError, match=r"m\.ir, line 4"):
        load(over_x("y = nonsense(x)"))
    with pytest.raises(ModelError, match=r"m\.ir: expected text"):
        load(over_x("# größe"), "latin-1")
    with pytest.raises(UnsupportedError, match="'n' must be a whole dimension"):
        load(over_x("y = neg(x)").replace("f32[n]", "f32[2*n]"))


def test_a_symbol_needs_an_input_to_give_its_value():
    text = '# glasswork-ir 1\nsymbol(m, first=0, last=9)\ny = index(value=m)\noutputs = {"y": y}'
    with pytest.raises(ModelError, match="text: the symbol 'm' is in no input's shape"):
        TextSource("text", text.encode()).signature()
