"""The operators of the domain com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import ModelError, UnsupportedError
from glasswork.onnx.operators import OPERATORS
from tests.support.onnx_models import ModelBuilder, contrib_model, normal
from tests.support.onnx_text import check

X, WIDE = normal(2, 5, 8), normal(8, 24) / 3
FLAGS = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
IDS, TABLES = np.int32([[3, 0, 6, 2, 2], [1, 5, 4, 4, 0]]), [normal(n, 8) for n in (7, 9, 2)]
NORM = [normal(8), normal(8)[::-1]]
PLAIN_ACTIVATIONS = "Relu Sigmoid Softplus Softsign Tanh"
ACTIVATIONS_WITH_PARAMETERS = "Celu Elu HardSigmoid ParametricSoftplus ScaledTanh Selu ThresholdedRelu"
PARAMETERS = {"activation_alpha": 0.7, "activation_beta": 0.3, "activation_gamma": 1.5}

# Each is an operator, its operands, how many outputs to ask for, and its attributes.
CASES = [
    ("Gelu", [X], 1, {}),
    ("BiasGelu", [X, normal(8)], 1, {}),
    ("FastGelu", [X, normal(8)], 1, {}),
    ("QuickGelu", [X], 1, {"alpha": 1.5}),
    ("FusedMatMul", [X, normal(2, 3, 8)], 1, {"alpha": 0.5, "transB": 1}),
    ("FusedMatMul", [normal(4, 2, 3), normal(4, 2, 5)], 1, {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("FusedGemm", [X[0], WIDE, normal(24)], 1, {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    *(
        ("FusedGemm", [X[0], WIDE], 1, {"activation": name, **PARAMETERS})
        for name in f"{PLAIN_ACTIVATIONS} {ACTIVATIONS_WITH_PARAMETERS}".split()
    ),
    ("FusedConv", [normal(1, 2, 5, 5), normal(3, 2, 1, 1), normal(3), normal(1, 3, 5, 5)], 1, {}),
    (
        "FusedConv",
        [normal(1, 2, 5, 5), normal(3, 2, 3, 3), normal(3), normal(1, 3, 5, 5)],
        1,
        {"activation": "Clip", "activation_params": [-1.0, 2.0], "pads": [1] * 4},
    ),
    ("SkipLayerNormalization", [X, normal(1, 5, 8), *NORM, normal(8) * 2], 1, {"epsilon": 0.1}),
    ("EmbedLayerNormalization", [IDS, IDS % 2, *TABLES, *NORM, FLAGS], 3, {}),
    ("EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, *NORM, None, IDS[::-1]], 2, {}),
    ("SimplifiedLayerNormalization", [X, normal(8)], 2, {"epsilon": 0.1}),
    ("SimplifiedLayerNormalization", [X, normal(5, 8)], 1, {"axis": 1, "stash_type": 1}),
    ("SkipSimplifiedLayerNormalization", [X, normal(1, 5, 8), *NORM], 4, {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X[0], X[1], normal(8)], 1, {}),
]


@pytest.mark.parametrize("device", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_it_agrees_with_onnxruntime(case, device):
    check(*contrib_model(*case), device=device)


def test_an_activation_needs_its_parameters():
    model, feeds = contrib_model("FusedGemm", [X[0], WIDE], 1, {"activation": "Elu"})
    with pytest.raises(ModelError, match="attribute 'activation_alpha' is missing"):
        gw.load(model, device="reference").run(feeds)


def test_every_operator_has_a_case():
    own = {name for name, x in OPERATORS.items() if x.build.__module__.endswith(".microsoft")}
    assert {case[0] for case in CASES} == {name.removeprefix("com.microsoft.") for name in own}


def test_layer_normalization_may_stand_in_an_older_opset():
    builder = ModelBuilder(opset=11)
    y = builder.node("LayerNormalization", builder.input(X), *NORM, epsilon=0.1)
    check(builder.model(y, dtype=np.float32), builder.feeds)


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (("Gelu", [X, X], 1, {}), UnsupportedError, "more than 1 input"),
        (("FusedGemm", [X[0], WIDE], 1, {}), ModelError, "attribute 'activation' is missing"),
        (("BiasGelu", [None, X], 1, {}), ModelError, "input 'x' is missing"),
        (("SparseAttention", [X], 1, {}), UnsupportedError, "com.microsoft.SparseAttention"),
    ],
)
def test_what_is_lacking_or_wrong_is_named(case, error, message):
    with pytest.raises(error, match=message):
        gw.load(contrib_model(*case)[0])
