"""Small ONNX models with what NumPy says they compute, for tests of loading, running and the command line."""

import os
import subprocess
import sys

import numpy as np
import onnx
from onnx import numpy_helper

WORDS, POSITIONS, WIDTH = 50, 40, 24

_rng = np.random.default_rng(0)
_WEIGHTS = {
    "words": _rng.standard_normal((WORDS, WIDTH), np.float32),
    "positions": _rng.standard_normal((POSITIONS, WIDTH), np.float32),
    "w": _rng.standard_normal((WIDTH, WIDTH), np.float32) / 4,
}


def onnx_model(graph, **weights):
    """From a graph in ONNX's own text. Each node is named after its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "acme": 1]> {graph}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items()
    )
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def encoder(**weights):
    """A language model in miniature. It takes up to POSITIONS tokens."""
    graph = f"""encoder (int64[batch, length] ids, int64[batch, length] mask)
        => (float[batch, length, {WIDTH}] tokens, float[batch, {WIDTH}] pooled) {{
        embedded = Gather(words, ids)
        length = Shape<start = 1>(ids)
        placed = Slice(positions, zero, length, zero)
        summed = Add(embedded, placed)
        dense = MatMul(summed, w)
        squashed = Tanh(dense)
        kept = Cast<to = 1>(mask)
        column = Unsqueeze(kept, two)
        tokens = Mul(squashed, column)
        pooled = ReduceSum<keepdims = 0>(tokens, one)
    }}"""
    return onnx_model(graph, **_WEIGHTS | weights, zero=[0], one=[1], two=[2])


def encoder_feeds(batch, length):
    rng = np.random.default_rng([batch, length])
    return {"ids": rng.integers(WORDS, size=(batch, length)), "mask": rng.integers(2, size=(batch, length))}


def encoder_outputs(feeds, **weights):
    words, positions, w = (array.astype(np.float64) for array in (_WEIGHTS | weights).values())
    ids, mask = np.asarray(feeds["ids"]), np.asarray(feeds["mask"])
    tokens = np.tanh((words[ids] + positions[: ids.shape[1]]) @ w) * mask[..., None]
    return {"tokens": tokens.astype(np.float32), "pooled": tokens.sum(1).astype(np.float32)}


def assert_encodes(got, feeds, **weights):
    want = encoder_outputs(feeds, **weights)
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-4, strict=True)


def head():
    """`-x[:8]`, which needs one plan for short inputs and one for long ones."""
    graph = "head (float[n] x) => (float[m] y) { part = Slice(x, zero, eight) \n y = Neg(part) }"
    return onnx_model(graph, zero=[0], eight=[8])


def saved(model, path):
    onnx.save(model, path)
    return path


def python(*arguments, env=None, **options):
    """A new process. In `env`, None removes a variable."""
    variables = {k: str(v) for k, v in (os.environ | (env or {})).items() if v is not None}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=variables, timeout=120, **options)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
