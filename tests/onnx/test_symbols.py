"""A graph built once for symbolic shapes is right at every size that its guards admit, and has few guards."""

import numpy as np
import pytest
from onnx import TensorProto

from glasswork.errors import ShapeError
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from tests.support.onnx_models import (
    Imported,
    ModelBuilder,
    assert_close,
    floats,
    ints,
    normal,
    run_onnxruntime,
)

N = symbol("n")
SIZES = range(1, 14)


def admitted(build, shape=(3, "n"), hint=6):
    """The sizes that the graph built at `hint` serves. At each of them it must agree with ONNX Runtime."""
    builder = ModelBuilder()
    x = builder.input(np.float32(0), shape)
    model = builder.model(build(builder.node, x))
    graph = Imported(model, {x: tuple(N if d == "n" else d for d in shape)}, {"n": hint})
    sizes = [n for n in SIZES if all(guard.holds({"n": n}) for guard in graph.guards)]
    for n in sizes:
        feeds = {x: normal(*(n if d == "n" else d for d in shape))}
        assert_close(graph.run(feeds, {"n": n}), run_onnxruntime(model, feeds))
    return sizes


def length(op, x):
    return op("Gather", op("Shape", x), np.int64(1))


def as_float(op, x):
    return op("Cast", x, to=TensorProto.FLOAT)


def split_heads(op, x):
    shape = op("Concat", op("Unsqueeze", length(op, x), ints(0)), ints(-1, 3), axis=0)
    return op("Reshape", op("Concat", x, x, axis=0), shape)


def expand_as_pytorch_does(op, x):
    shape = op("Concat", ints(2, -1), op("Shape", x, start=1), axis=0)
    ones = op("Add", op("Mul", shape, ints(0)), ints(1))
    return op("Expand", x, op("Where", op("Equal", shape, op("Neg", ones)), ones, shape))


def causal_mask(op, x):
    places = op("Range", np.int64(0), length(op, x), np.int64(1))
    return op("LessOrEqual", places, op("Unsqueeze", places, ints(1)))


UNGUARDED = {
    "split heads": split_heads,
    "expand": expand_as_pytorch_does,
    "causal mask": causal_mask,
    "reshape with 0": lambda op, x: op("Reshape", x, ints(0, 1, -1)),
    "size by product": lambda op, x: op("Reshape", x, op("ReduceProd", op("Shape", x))),
    "all but the first": lambda op, x: op("Slice", x, ints(1), ints(2**63 - 1), ints(1)),
    "all but the last": lambda op, x: op("Slice", x, ints(0), ints(-1), ints(1), ints(2)),
    "backwards": lambda op, x: op("Slice", x, ints(-1), ints(-(2**63)), ints(1), ints(-2)),
    "the last": lambda op, x: op("Gather", x, np.int64(-1), axis=1),
    "the last by length": lambda op, x: op("Gather", x, op("Sub", length(op, x), np.int64(1)), axis=1),
    "filled": lambda op, x: op("Add", x, op("ConstantOfShape", op("Shape", x))),
    "scaled by length": lambda op, x: op("Div", x, op("Sqrt", as_float(op, length(op, x)))),
    "count in floats": lambda op, x: op("Range", np.float32(0), as_float(op, length(op, x)), np.float32(2)),
    "count down": lambda op, x: op("Range", length(op, x), np.int64(0), np.int64(-3)),
    "shape as output": lambda op, x: op("Shape", op("Tile", x, ints(2, 3))),
    "gram matrix": lambda op, x: op("Softmax", op("MatMul", op("Transpose", x), x)),
    "mean": lambda op, x: op("ReduceMean", x, ints(1)),
    "argmax": lambda op, x: op("ArgMax", x, axis=1),
    "running sum": lambda op, x: op("CumSum", x, np.int64(1), exclusive=1, reverse=1),
    "triangle": lambda op, x: op("Trilu", x, op("Sub", length(op, x), np.int64(3))),
    "edge padding": lambda op, x: op("Pad", x, ints(0, 2, 0, 1), mode="edge"),
}
ON_IMAGES = {
    "padded conv": lambda op, x: op("Conv", x, normal(4, 2, 3, 3), pads=[1] * 4, strides=[2, 2]),
    "same conv": lambda op, x: op("Conv", x, normal(4, 2, 3, 3), auto_pad="SAME_LOWER", strides=[2, 2]),
    "transposed": lambda op, x: op("ConvTranspose", x, normal(2, 3, 4, 4), pads=[1] * 4, strides=[2, 2]),
    "ceil pool": lambda op, x: op(
        "AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2], ceil_mode=1
    ),
    "global pool": lambda op, x: op("GlobalAveragePool", x),
    "nearest": lambda op, x: op("Resize", x, None, floats(1, 1, 2, 2)),
    "linear": lambda op, x: op("Resize", x, None, floats(1, 1, 1.5, 2), mode="linear"),
    "to a size": lambda op, x: op("Resize", x, None, None, ints(1, 2, 8, 8), mode="linear"),
}


@pytest.mark.parametrize("hint", [1, 6])
@pytest.mark.parametrize("name", UNGUARDED)
def test_one_graph_serves_every_length(name, hint):
    assert admitted(UNGUARDED[name], hint=hint) == list(SIZES)


@pytest.mark.parametrize("name", ON_IMAGES)
def test_one_graph_serves_every_image_size(name):
    assert admitted(ON_IMAGES[name], (1, 2, "n", 5)) == list(SIZES)


def add_positions(op, x):
    return op("Add", x, op("Slice", normal(1, 8), ints(0), op("Shape", x, start=1), ints(1)))


def test_a_table_of_positions_bounds_the_length():
    assert admitted(add_positions) == list(range(1, 9))


def test_a_length_past_the_table_is_a_shape_error_in_numbers():
    with pytest.raises(ShapeError, match=r"layer 'Add_v2' \(Add\).*\(3, 9\) and \(1, 8\)"):
        admitted(add_positions, hint=9)


@pytest.mark.parametrize(
    ("build", "hint", "sizes"),
    [
        (lambda op, x: op("Add", x, normal(6)), 6, [6]),
        (lambda op, x: op("Add", x, normal(6)), 1, [1]),
        (lambda op, x: op("MatMul", x, normal(6, 2)), 6, [6]),
        (lambda op, x: op("Reshape", x, ints(-1, 2)), 6, [2, 4, 6, 8, 10, 12]),
        (lambda op, x: op("Squeeze", x), 6, list(SIZES[1:])),
        (lambda op, x: op("Slice", x, ints(-4), ints(99), ints(1)), 2, [1, 2, 3]),
        (lambda op, x: op("Tile", x, op("Min", op("Shape", x), ints(4))), 6, list(SIZES[4:])),
    ],
)
def test_guards_admit_just_the_sizes_with_the_same_answers(build, hint, sizes):
    assert admitted(build, hint=hint) == sizes


def test_a_shape_worked_out_in_floats_stays_symbolic():
    def build(op, x):
        halved = op("Ceil", op("Mul", as_float(op, op("Shape", x)), np.float32(0.5)))
        return op("ConstantOfShape", op("Cast", halved, to=TensorProto.INT64))

    assert admitted(build) == list(SIZES)


def test_two_symbols_that_must_be_equal_are_guarded():
    builder = ModelBuilder()
    a, b = builder.input(normal(4), ["n"]), builder.input(normal(4), ["m"])
    graph = Imported(builder.model(builder.node("Mul", a, b)), {a: (N,), b: (symbol("m"),)}, {"n": 2, "m": 2})
    assert all(guard.holds({"n": 4, "m": 4}) for guard in graph.guards)
    assert not all(guard.holds({"n": 4, "m": 1}) for guard in graph.guards)
    assert_close(graph.run(builder.feeds, {"n": 4, "m": 4}), [normal(4) ** 2])


def test_shape_arithmetic_leaves_no_nodes():
    builder = ModelBuilder()
    model = builder.model(split_heads(builder.node, builder.input(normal(3, 5), [3, "n"])))
    assert Imported(model, {"x0": (3, N)}, {"n": 5}).ops() == [Op.INPUT, Op.CONCAT, Op.RESHAPE]
