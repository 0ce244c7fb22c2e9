"""A model's structure: layer names, weights and literals, functions, and what is refused."""

import re

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper

from glasswork.errors import DTypeError, ModelError, ShapeError, UnsupportedError
from glasswork.ir.op import Op
from glasswork.onnx.operators import BY_FUNCTION_BODY, OPERATORS
from glasswork.onnx.source import open_model
from tests.support.onnx_models import (
    ModelBuilder,
    assert_close,
    imported,
    ints,
    normal,
    one_node,
    run_reference,
    value_info,
)
from tools import operator_table

X = normal(2, 3)


def test_layers_are_named_by_module_and_node_and_are_distinct():
    builder = ModelBuilder()
    y = builder.node("Exp", builder.input(X), name="act")
    y = builder.node("Softmax", builder.node("Sin", builder.node("Cos", y, name="act")), name="node_7")
    helper.set_metadata_props(
        builder.nodes[-1], {"pkg.torch.onnx.name_scopes": "['', 'net', 'net.head', 'softmax']"}
    )
    graph = imported(builder.model(y), builder.feeds).graph
    layers = [graph.layers[node] for node in graph.nodes]
    assert list(dict.fromkeys(layers)) == [("x0",), ("act",), ("act#2",), ("Sin_v2",), ("net.head/node_7",)]


def test_equal_nodes_keep_both_names():
    builder = ModelBuilder()
    x = builder.input(X)
    model = builder.model(builder.node("Exp", x, name="one"), builder.node("Exp", x, name="two"))
    graph = imported(model, builder.feeds).graph
    assert graph.layers[graph.outputs["v1"]] == ("one", "two")


def test_only_scalars_and_small_integer_tensors_are_literals():
    operands = [np.float32(2), normal(1), ints(1, 2, 3), normal(3), np.arange(300).reshape(100, 1, 3)]
    builder = ModelBuilder()
    y = builder.input(X)
    for operand in operands:
        y = builder.node("Pow", y, operand)
    assert imported(builder.model(y), builder.feeds).data == {
        "w3": normal(3).tobytes(),
        "w4": operands[4].tobytes(),
    }


def test_inputs_keep_their_order_and_may_be_outputs_or_unused():
    builder = ModelBuilder()
    _, b, _ = builder.input(X), builder.input(-X), builder.input(ints(1))
    graph = imported(builder.model(b), dict(reversed(builder.feeds.items())))
    assert [node.attrs["name"] for node in graph.graph.inputs] == ["x0", "x1", "x2"]
    assert_close(graph.run(builder.feeds), [-X])


def test_a_long_chain_in_any_order():
    builder = ModelBuilder()
    y = builder.input(ints(0, 5))
    for _ in range(3000):
        y = builder.node("Neg", y)
    builder.nodes.reverse()
    assert_close(run_reference(builder.model(y, dtype=np.int64), builder.feeds), [ints(0, 5)])


def function(name, inputs, outputs, nodes, **more):
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, outputs, nodes, opsets, **more)


def test_functions_are_inlined_with_their_attributes():
    leaky = helper.make_node("LeakyRelu", ["a"], ["t"], name="leak")
    leaky.attribute.append(AttributeProto(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT))
    body = [leaky, helper.make_node("Clip", ["t", "low"], ["r"])]
    inner = function(
        "Inner", ["a", "low"], ["r"], body, attribute_protos=[helper.make_attribute("slope", 0.5)]
    )
    calls = [
        helper.make_node("Inner", ["a"], ["t"], name="first", domain="local"),
        helper.make_node("Inner", ["t"], ["r"], name="second", domain="local", slope=0.25),
    ]
    builder = ModelBuilder()
    made = builder.node("Outer", builder.input(X), domain="local", name="block", outputs=2)
    model = builder.model(
        *made, dtype=np.float32, functions=[inner, function("Outer", ["a"], ["r", "a"], calls)]
    )
    graph = imported(model, builder.feeds)
    assert_close(graph.run(builder.feeds), [np.where(X < 0, X / 8, X), X])
    selects = [node for node in graph.graph.nodes if node.op is Op.SELECT]
    assert list(map(graph.graph.layer, selects)) == ["block/first/leak", "block/second/leak"]


@pytest.mark.parametrize("in_branch", [False, True])
def test_functions_that_expand_too_far_are_refused_before_any_is_inlined(in_branch, monkeypatch):
    def twice(name):
        nodes = [helper.make_node(name, [a], [b], domain="local") for a, b in ("at", "tr")]
        branch = helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info("r")])
        return (
            [helper.make_node("If", ["a"], ["r"], then_branch=branch, else_branch=branch)]
            if in_branch
            else nodes
        )

    functions = [function(f"F{k + 1}", ["a"], ["r"], twice(f"F{k}")) for k in range(20)]
    functions.append(function("F0", ["a"], ["r"], [helper.make_node("Tanh", ["a"], ["r"])]))
    builder = ModelBuilder()
    y = builder.node("F20", builder.input(X), domain="local")
    monkeypatch.delattr("glasswork.onnx.calls.inline")
    with pytest.raises(ModelError, match="expand to too many nodes"):
        open_model(builder.model(y, dtype=np.float32, functions=functions)).signature()


def test_a_function_may_not_call_itself():
    endless = function("F", ["a"], ["r"], [helper.make_node("F", ["a"], ["r"], domain="local")])
    builder = ModelBuilder()
    model = builder.model(
        builder.node("F", builder.input(X), domain="local"), dtype=np.float32, functions=[endless]
    )
    with pytest.raises(ModelError, match="'F' calls itself"):
        open_model(model).signature()


def test_all_that_is_unsupported_is_listed_at_once():
    builder = ModelBuilder()
    x = builder.input(X)
    for k in range(7):
        builder.node("ImageDecoder", x, name=f"img{k}")
    builder.node("Fused", x, domain="com.example", name="custom")
    builder.node("Resize", x, None, np.float32([1, 2]), mode="lanczos", name="zoom")
    builder.node("Cast", x, to=TensorProto.COMPLEX64, name="widen")
    builder.inputs.append(helper.make_tensor_value_info("words", TensorProto.STRING, [1]))
    with pytest.raises(UnsupportedError) as caught:
        open_model(builder.model(x, dtype=np.float32)).signature()
    assert str(caught.value).splitlines() == [
        "<model in memory>: it needs what Glasswork does not support:",
        "  ImageDecoder: layer 'img0', layer 'img1', layer 'img2', layer 'img3', layer 'img4' and 2 more",
        "  com.example.Fused: layer 'custom'",
        "  Resize with mode='lanczos': layer 'zoom'",
        "  the element type complex64: layer 'widen'",
        "  the element type string: input 'words'",
    ]


@pytest.mark.parametrize("opset", [5, 1000])
def test_an_opset_out_of_range_is_refused(opset):
    model, _ = one_node("Relu", X, opset=opset, dtype=np.float32)
    with pytest.raises(UnsupportedError, match=f"opset {opset}"):
        open_model(model).signature()


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Add", [], {}, "expected at least 2 input"),
        ("Relu", [X], {}, "expected at most 1 input"),
        ("Where", [None, X], {}, "its input 'X' is missing"),
        ("Relu", ["ghost"], {}, "reads 'ghost', which nothing"),
        ("Add", ["v0"], {}, "depends on its own result"),
        ("Concat", [X], {}, "its attribute 'axis' is missing"),
        ("Softmax", [], {"axis": 1.5}, "expected INT for the attribute 'axis', but found FLOAT"),
        ("Softmax", [], {"axes": [1]}, "the attribute 'axes'"),
        ("Cast", [], {"to": 999}, "999 is not an element type"),
        ("RMSNormalization", [X], {}, "opset 20 has no such operator"),
    ],
)
def test_a_malformed_node_is_named_by_the_signature(op, operands, attributes, message):
    model, _ = one_node(op, X, *operands, dtype=np.float32, name="bad", **attributes)
    with pytest.raises(ModelError, match=rf"layer 'bad' \({op}\).*{message}"):
        open_model(model).signature()


def test_a_malformed_graph():
    short, unmade, twice = (one_node("Add", X, X)[0] for _ in range(3))
    short.graph.initializer[0].raw_data = bytes(8)
    unmade.graph.output.append(value_info("ghost", np.float32, None))
    twice.graph.node.append(twice.graph.node[0])
    for model, message in (
        (short, "'w0'.* does not fill"),
        (unmade, "output 'ghost'"),
        (twice, "defined twice"),
    ):
        with pytest.raises(ModelError, match=message):
            open_model(model).signature()


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "error", "message"),
    [
        ("Add", [normal(4)], {}, ShapeError, "cannot broadcast the shapes (2, 3) and (4,)"),
        ("Add", [ints(1)], {}, DTypeError, "float32 and int64"),
        ("MatMul", [X], {}, ShapeError, "cannot multiply the shapes (2, 3) and (2, 3)"),
        ("Reshape", [ints(4, -1)], {}, ShapeError, "cannot reshape (2, 3) to (4, -1)"),
        ("Concat", [normal(3, 3)], {"axis": 1}, ShapeError, "cannot join (2, 3) and (3, 3)"),
        ("Softmax", [], {"axis": 2}, ShapeError, "no axis 2"),
        ("Squeeze", [ints(0)], {}, ShapeError, "do not all have size 1"),
        ("Conv", [normal(1, 3, 1)], {}, ShapeError, "does not fit an input of rank 2"),
        ("Pad", [ints(1, 1)], {}, ShapeError, "expected 4 value(s) for its pads, but found 2"),
        ("Slice", [ints(0), ints(1), ints(0), ints(0)], {}, ModelError, "step is 0"),
        ("Gather", [normal(2)], {}, DTypeError, "indices must be integers"),
    ],
)
def test_operands_that_do_not_fit_name_the_layer(op, operands, attributes, error, message):
    model, feeds = one_node(op, X, *operands, dtype=np.float32, name="bad", **attributes)
    with pytest.raises(error, match=rf"<model in memory>: layer 'bad' \({op}\): .*{re.escape(message)}"):
        imported(model, feeds)


@pytest.mark.parametrize(
    ("op", "x", "operands", "bits", "reason"),
    [
        ("Pack", np.zeros((2, 4), np.uint8), [], -2, "bits must be between 1 and 8"),
        ("Unpack", np.array(3), [np.zeros((2, 2), np.uint8)], 2, "Packed storage type must be"),
    ],
)
def test_the_standard_may_refuse_to_define_a_node(op, x, operands, bits, reason):
    with pytest.raises(ModelError, match=rf"\({op}\): the standard does not define it .*inputs: {reason}"):
        run_reference(*one_node(op, x, *operands, opset=29, dtype=np.uint8, bits=bits))


def test_an_output_must_have_its_declared_type():
    with pytest.raises(ModelError, match="'v0' is declared int64, but is float32"):
        imported(*one_node("Relu", X, dtype=np.int64))


def test_the_manual_lists_exactly_the_supported_operators():
    manual = operator_table.MANUAL.read_text()
    assert manual == operator_table.current_manual(), "run `python -m tools.operator_table`"
    assert all(name in manual for name in {*OPERATORS, *BY_FUNCTION_BODY})
