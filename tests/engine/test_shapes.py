import keyword

import numpy as np
import pytest

from glasswork.engine.shapes import Inputs, parse_shape
from glasswork.errors import ShapeError
from glasswork.ir.dtype import DType
from glasswork.program.source import Port


def inputs(**shapes):
    return Inputs("m.onnx", [Port(name, DType.f32, shape) for name, shape in shapes.items()])


@pytest.mark.parametrize(
    "spec", ["1..32x128", "1..32X128", " 1 .. 32, 128", ("1..32", 128), ["1..32", np.int8(64) * np.int64(2)]]
)
def test_a_shape_has_several_spellings(spec):
    assert parse_shape("x", spec) == ((1, 32), (128, 128))


@pytest.mark.parametrize(
    "spec", ["1x", "x1", "-1x3", "8..2", "1..", "1.5", "²", "9" * 30, 128, (1.0,), (-1,), None]
)
def test_a_bad_shape_is_refused(spec):
    with pytest.raises(ShapeError, match="the shape of 'x' should be sizes"):
        parse_shape("x", spec)


def test_inputs_that_share_a_name_follow():
    model = inputs(a=("batch", "n", 3), b=("n", "batch"), c=())
    assert model.describe(model.declare({"a": "2x1..9x3"})) == "a=2x1..9x3, b=1..9x2 and c=scalar"


def test_any_declared_names_become_distinct_identifiers():
    names = ("a + 1", "a - 1", "a_1", "1", "", "if", "größe", "input0_axis8", None, None)
    symbols = inputs(x=names).axes("x")
    assert len(set(symbols)) == len(names)
    assert all(s.isidentifier() and s.isascii() and not keyword.iskeyword(s) for s in symbols)


@pytest.mark.parametrize("shape", [(), (4,), (4, 0, 2)])
def test_an_input_may_declare_no_rank(shape):
    model = inputs(x=None, y=(None,))
    assert model.shapes(model.sizes({"x": shape, "y": (7,)})) == {"x": shape, "y": (7,)}


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ({"a": "3x8x8"}, r"'a' has shape \(3, 8, 8\), but the model takes \(n, 3, 8, 8\).\nAdd a batch axis"),
        ({"a": "1x8x8x3"}, "Put the channels first"),
        ({"a": "1x3x8x1..8"}, r"has shape \(1, 3, 8, 1..8\)"),
        ({"a": "1x3x8x8"}, r"leaves the shape of 'b' \(n, \?\) open"),
    ],
)
def test_shapes_that_do_not_fit_are_explained(specs, message):
    with pytest.raises(ShapeError, match=f"(?s)^m.onnx: .*{message}"):
        inputs(a=("n", 3, 8, 8), b=("n", None)).declare(specs)
