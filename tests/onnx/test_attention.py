"""Attention is Glasswork's own operator, whatever the installed onnx package would make of it."""

import numpy as np
import onnx
import pytest
from onnx import defs

import glasswork as gw
from glasswork.errors import ModelError, ShapeError
from glasswork.onnx import source
from tests.support.compiled import compile_for
from tests.support.onnx_models import ModelBuilder, assert_close, imported, ints, normal, one_node

Q, K, V = normal(2, 4, 24, 16), normal(2, 2, 40, 16), -normal(2, 2, 40, 16)
PAST = normal(2, 2, 7, 16)
PADDING = (np.arange(40) >= ints(0, 9)[:, None])[:, None, None]  # With a causal mask, 9 queries see no key.
LEAD = np.arange(40) - np.arange(24)[:, None]
LENGTHS = ints(40, 20)

# Each has the operands after the values, the attributes, the opset, and which keys each query sees.
FORMS = {
    "grouped": ([], {}, 23, True),
    "capped and masked": ([PADDING], {"softcap": 1.5}, 23, PADDING),
    "blank rows": ([PADDING], {"is_causal": 1}, 23, PADDING & (LEAD <= 0)),
    "blank rows by floats": (
        [np.float32(np.where(PADDING, 0, -np.inf))],
        {"is_causal": 1},
        23,
        PADDING & (LEAD <= 0),
    ),
    "causal with a past": ([None, PAST, -PAST], {"is_causal": 1}, 23, np.tri(24, 47, 7, dtype=bool)),
    "lengths": (
        [None, None, None, LENGTHS],
        {"is_causal": 1},
        24,
        (LENGTHS - 24)[:, None, None, None] >= LEAD,
    ),
    "window": ([], {"left_window_size": 3, "right_window_size": 1}, 25, (LEAD >= -3) & (LEAD <= 1)),
}


def model_of(operands, attributes, opset=23):
    if not defs.has("Attention", opset) or defs.get_schema("Attention", opset).since_version != opset:
        pytest.skip(f"this onnx package does not have the Attention of opset {opset}")
    builder = ModelBuilder(opset)
    names = [None if x is None else builder.input(x) for x in operands]
    return builder.model(builder.node("Attention", *names, **attributes), dtype=np.float32), builder.feeds


def expected(k, v, seen, softcap):
    k, v = (np.repeat(np.float64(x), 2, 1) for x in (k, v))
    scores = Q @ k.swapaxes(2, 3) / 4
    powers = np.exp(softcap * np.tanh(scores / softcap) if softcap else scores) * seen
    return np.float32(powers / np.maximum(powers.sum(3, keepdims=True), 1e-300) @ v)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_right_and_is_one_kernel(form):
    operands, attributes, opset, seen = FORMS[form]
    model, feeds = model_of([Q, K, V, *operands], attributes, opset)
    has_past = len(operands) == 3
    k, v = (np.concatenate([past, x], 2) if has_past else x for past, x in ((PAST, K), (-PAST, V)))
    assert_close(list(gw.load(model).run(feeds).values()), [expected(k, v, seen, attributes.get("softcap"))])
    steps = compile_for(imported(model, feeds).graph).steps
    assert len([step for step in steps if step.flops >= Q.size * 40]) == 1


@pytest.mark.parametrize(
    ("operands", "attributes", "error", "words"),
    [
        ([Q[0], K[0], V[0]], {}, ModelError, "needs the attributes q_num_heads"),
        ([Q[0], K, V], {}, ShapeError, "must all have 3 axes or all 4"),
        ([Q[:, :3], K, V], {}, ShapeError, "must fit as"),
        ([Q[0], Q[0], Q[0]], {"q_num_heads": 3, "kv_num_heads": 3}, ShapeError, r"3 \* width"),
        ([Q, K, V, None, PAST], {}, ModelError, "go together"),
    ],
)
def test_what_does_not_fit_is_refused(operands, attributes, error, words):
    with pytest.raises(error, match=words):
        imported(*model_of(operands, attributes))


def test_dynamic_quantisation_of_zeros_has_the_scale_one():
    model, feeds = one_node("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs=3)
    assert [x.tolist() for x in gw.load(model, device="reference").run(feeds).values()] == [[0, 0, 0], 1, 0]


def test_a_plan_is_not_taken_from_another_version_of_onnx(tmp_path, monkeypatch):
    model, feeds = one_node("Shrink", normal(5))
    assert onnx.__version__ in source.open_model(model).libraries
    families = []
    for version in ("onnx-1", "onnx-1", "onnx-2"):
        monkeypatch.setattr(source, "_installed_onnx", lambda version=version: version)
        gw.load(model, cache=tmp_path).run(feeds)
        families.append(len(list(tmp_path.rglob("graphs/*"))))
    assert families == [1, 1, 2]
