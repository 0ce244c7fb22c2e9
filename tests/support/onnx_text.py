"""Models in ONNX's own text syntax, which suits subgraphs, and a check of one against ONNX Runtime."""

import numpy as np
from onnx import numpy_helper, parser

import glasswork as gw
from tests.support.onnx_models import assert_close, run_onnxruntime


def parsed(graph, opset=20, **initialisers):
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in initialisers.items())
    return model


def flat(values):
    """Sequences' items stand in their place, behind their count."""
    return [x for v in values for x in ([np.array(len(v)), *v] if isinstance(v, list) else [v])]


def check(model, *calls, device="reference", **tolerances):
    """Returns the loaded model."""
    loaded = gw.load(model, device=device)
    for feeds in calls:
        assert_close(flat(loaded.run(feeds).values()), flat(run_onnxruntime(model, feeds)), **tolerances)
    return loaded
