"""The operators of the domain com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import ModelError, UnsupportedError
from glasswork.onnx.operators import OPERATORS
from tests.support.onnx_models import ModelBuilder, normal
from tests.support.onnx_text import check

X, WIDE = normal(2, 5, 8), normal(8, 24) / 3
FLAGS = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
IDS, TABLES = np.int32([[3, 0, 6, 2, 2], [1, 5, 4, 4, 0]]), [normal(n, 8) for n in (7, 9, 2)]
NORM = [normal(8), normal(8)[::-1]]

# Each is an operator, its operands, how many outputs to ask for, and its attributes.
CASES = [
    ("Gelu", [X], 1, {}),
    ("BiasGelu", [X, normal(8)], 1, {}),
    ("FastGelu", [X, normal(8)], 1, {}),
    ("QuickGelu", [X], 1, {"alpha": 1.5}),
    ("FusedMatMul", [X, normal(2, 3, 8)], 1, {"alpha": 0.5, "transB": 1}),
    ("FusedMatMul", [normal(4, 2, 3), normal(4, 2, 5)], 1, {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("FusedGemm", [X[0], WIDE, normal(24)], 1, {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    (
        "FusedConv",
        [normal(1, 2, 5, 5), normal(3, 2, 3, 3), normal(3), normal(1, 3, 5, 5)],
        1,
        {"activation": "Clip", "activation_params": [-1.0, 2.0], "pads": [1] * 4},
    ),
    ("SkipLayerNormalization", [X, normal(1, 5, 8), *NORM, normal(8) * 2], 1, {"epsilon": 0.1}),
    ("EmbedLayerNormalization", [IDS, IDS % 2, *TABLES, *NORM, FLAGS], 3, {}),
    ("EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, *NORM, None, IDS[::-1]], 2, {}),
    ("Attention", [X, WIDE, normal(24), FLAGS], 1, {"num_heads": 2}),
    ("Attention", [X, WIDE, normal(24), np.int32([3, 5])], 1, {"num_heads": 4, "scale": 0.3}),
    ("Attention", [X, WIDE, normal(24), np.int32([4, 5, 0, 2])], 1, {"num_heads": 2}),
    ("Attention", [X, WIDE, normal(24), np.int32(normal(2, 5, 5) > -1)], 1, {"num_heads": 2}),
    (
        "Attention",
        [X, WIDE, normal(24), None, None, normal(1, 2, 5, 5)],
        1,
        {"num_heads": 2, "qkv_hidden_sizes": [6, 6, 12]},
    ),
    (
        "Attention",
        [X, WIDE, normal(24), None, normal(2, 2, 2, 3, 4)],
        2,
        {"num_heads": 2, "unidirectional": 1},
    ),
    ("MultiHeadAttention", [normal(2, 3, 8), X, X * 2, normal(24), FLAGS], 1, {"num_heads": 2}),
    ("MultiHeadAttention", [X, normal(2, 2, 3, 4), normal(2, 2, 3, 4) + 1, normal(24)], 1, {"num_heads": 2}),
    (
        "MultiHeadAttention",
        [X, -X, X * 2, None, None, None, normal(2, 2, 3, 4), -normal(2, 2, 3, 4)],
        3,
        {"num_heads": 2, "unidirectional": 1},
    ),
    *(
        (
            "MultiHeadAttention",
            [normal(2, queries, 8), X, -X, *past],
            3,
            {"num_heads": 2, "unidirectional": 1},
        )
        for queries in (1, 3, 7)
        for past in ([], [None, None, None, normal(2, 2, 3, 4), -normal(2, 2, 3, 4)])
    ),
]


def model_of(op, operands, outputs, attributes):
    builder = ModelBuilder()
    names = [None if x is None else builder.input(np.ascontiguousarray(x)) for x in operands]
    made = builder.node(op, *names, outputs=outputs, domain="com.microsoft", **attributes)
    model = builder.model(*([made] if outputs == 1 else made), dtype=np.float32)
    if op == "EmbedLayerNormalization":
        model.graph.output[1].type.tensor_type.elem_type = 6  # int32
    return model, builder.feeds


@pytest.mark.parametrize("device", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_it_agrees_with_onnxruntime(case, device):
    check(*model_of(*case), device=device)


def test_every_operator_has_a_case():
    own = {name for name, x in OPERATORS.items() if x.build.__module__.endswith(".microsoft")}
    assert {f"com.microsoft.{case[0]}" for case in CASES} == own


def test_layer_normalization_may_stand_in_an_older_opset():
    builder = ModelBuilder(opset=11)
    y = builder.node("LayerNormalization", builder.input(X), *NORM, epsilon=0.1)
    check(builder.model(y, dtype=np.float32), builder.feeds)


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (("Attention", [X, WIDE], 1, {"num_heads": 2, "do_rotary": 1}), UnsupportedError, "do_rotary=1"),
        (
            ("Attention", [X, WIDE, *[None] * 4, IDS], 1, {"num_heads": 2}),
            UnsupportedError,
            "more than 6 input",
        ),
        (("Attention", [X, WIDE], 1, {}), ModelError, "attribute 'num_heads' is missing"),
        (("BiasGelu", [None, X], 1, {}), ModelError, "input 'x' is missing"),
        (("GroupQueryAttention", [X], 1, {}), UnsupportedError, "com.microsoft.GroupQueryAttention"),
    ],
)
def test_what_is_lacking_or_wrong_is_named(case, error, message):
    with pytest.raises(error, match=message):
        gw.load(model_of(*case)[0])
