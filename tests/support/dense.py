"""A model of one dense layer, for tuning."""

import numpy as np

from tests.support.tiny_models import onnx_model

WIDTH = 128
W = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 11


def dense(name="product"):
    graph = (
        f"g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ {name} = MatMul(x, w) \n y = Add({name}, x) }}"
    )
    return onnx_model(graph, w=W)


def dense_feeds(rows=64):
    return {"x": np.random.default_rng(rows).standard_normal((rows, WIDTH), np.float32)}


def assert_dense(model, rows=64):
    x = dense_feeds(rows)["x"]
    np.testing.assert_allclose(model.run({"x": x})["y"], x @ W + x, rtol=1e-4, atol=1e-4)
