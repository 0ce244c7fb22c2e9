"""The examples of docs/extending.md work as they stand."""

import re
from pathlib import Path

import numpy as np

from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import make
from glasswork.ir.op import Op
from glasswork.ir.rewrite import rewrite
from glasswork.onnx.operators import OPERATORS
from tests.support.onnx_models import assert_close, normal, one_node, run_onnxruntime, run_reference

MANUAL = Path(__file__).parents[1] / "docs" / "extending.md"
RULE, OPERATOR = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)


def test_the_rule():
    exec(RULE, names := {})
    x = ops.input_("x", DType.f32, (3,))
    graph = rewrite(Graph((x,), {"y": make(Op.ABS, -x)}), [names["drop_sign_under_abs"]], Choices())
    assert graph.outputs["y"] is make(Op.ABS, x)


def test_the_operator(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Shrink", None)  # so that it is put back as it was
    exec(OPERATOR, names := {})
    assert OPERATORS["Shrink"].build is names["shrink"]
    model, feeds = one_node("Shrink", normal(40), bias=0.25, dtype=np.float32)
    assert_close(run_reference(model, feeds), run_onnxruntime(model, feeds))
