"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import ShapeError, UnsupportedError
from tests.support.onnx_models import ModelBuilder, normal
from tests.support.onnx_text import check

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WIDTH, HIDDEN = 5, 6


def layer(op, *, is_plain=False, **attributes):
    """With every optional input, unless it `is_plain`."""
    ways, rows = 2 if attributes.get("direction") == "bidirectional" else 1, GATES[op] * HIDDEN
    builder = ModelBuilder()
    operands = [builder.input(normal(1), ("t", "b", WIDTH))]
    operands += [normal(ways, rows, WIDTH) / 2, normal(ways, rows, HIDDEN) / 3]
    states = 2 if op == "LSTM" else 1
    if not is_plain:
        operands += [normal(ways, 2 * rows) / 2, builder.input(np.int32([1]), ("b",))]
        operands += [builder.input(normal(1), (ways, "b", HIDDEN)) for _ in range(states)]
        operands += [normal(ways, 3 * HIDDEN)] * (op == "LSTM")
    outputs = builder.node(op, *operands, outputs=1 + states, hidden_size=HIDDEN, **attributes)

    def feeds(length, *lengths):
        state = normal(ways, len(lengths), HIDDEN)
        arrays = [normal(length, len(lengths), WIDTH), np.int32(lengths), state, state[:, ::-1] + 1]
        return dict(zip(builder.feeds, arrays, strict=False))

    return builder.model(*outputs, dtype=np.float32), feeds


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_each_direction_at_short_and_long_lengths(op, direction):
    model, feeds = layer(op, direction=direction)
    check(model, feeds(3, 3, 1), feeds(19, 19, 0, 7))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4}),
        ("LSTM", {"is_plain": True}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 0.4}),
        ("RNN", {"activations": ["ScaledTanh"], "activation_alpha": [0.7], "activation_beta": [1.5]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Softsign", "LeakyRelu"],
                "activation_alpha": [0.3, 0.1],
                "activation_beta": [0.4],
            },
        ),
    ],
)
def test_attributes(op, attributes):
    model, feeds = layer(op, **attributes)
    check(model, feeds(10, 10, 4))


def test_new_lengths_compile_nothing():
    model, feeds = layer("LSTM", is_plain=True)
    loaded = check(model, feeds(20, 1), feeds(35, 1), feeds(1, 1), feeds(2, 1), device="cpu")
    before = gw.compile_count()
    for length in (5, 27, 64, 301):
        assert loaded.run(feeds(length, 1))["v0"].shape == (length, 1, 1, HIDDEN)
    assert gw.compile_count() == before


@pytest.mark.slow
@pytest.mark.parametrize("op", GATES)
def test_compiled(op):
    model, feeds = layer(op, direction="bidirectional")
    check(model, feeds(3, 3, 1), feeds(19, 19, 0, 7), feeds(41, 5, 41), device="cpu")


@pytest.mark.slow
def test_on_a_gpu(gpu):
    model, feeds = layer("GRU")
    check(model, feeds(19, 19, 7), device=gpu)


def test_faults_are_named():
    with pytest.raises(UnsupportedError, match="the activation 'Swish'"):
        gw.load(layer("RNN", activations=["Swish"])[0])
    model, feeds = layer("GRU")
    model.graph.node[0].input[2] = model.graph.node[0].input[1]
    with pytest.raises(ShapeError, match=r"\(1, 18, 6\) for its recurrent weights, but found \(1, 18, 5\)"):
        gw.load(model, device="reference").run(feeds(3, 3))
