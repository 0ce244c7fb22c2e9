"""Traces of small models, for the tests of `diff` and `replay`."""

import json

import numpy as np

import glasswork as gw
from tests.support.tiny_models import onnx_model, saved

WIDTH, BLOCKS = 32, 3


def blocks(activations=("Tanh",) * BLOCKS, tail="y = Identity(soft2)", prefix="fc"):
    """Three equal blocks: a product with its activation, and then a softmax."""
    random, lines, last = np.random.default_rng(0), [], "x"
    for k, activation in enumerate(activations):
        lines += [f"{prefix}{k} = MatMul({last}, w{k})", f"act{k} = {activation}({prefix}{k})"]
        lines.append(f"soft{k} = Softmax(act{k})")
        last = f"soft{k}"
    weights = {f"w{k}": random.standard_normal((WIDTH, WIDTH), np.float32) for k in range(BLOCKS)}
    body = "\n".join([*lines, tail])
    return onnx_model(f"blocks (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ {body} }}", **weights)


def recorded(path, model=None, rows=8, forced=None, **options):
    """Compiles and never runs, so the model may be faulty."""
    file = saved(model or blocks(), path.with_suffix(".onnx"))
    if forced:
        options["tactics"] = path.with_suffix(".json")
        tactics = {"format": "glasswork-tactics", "version": 1, "layers": forced}
        options["tactics"].write_text(json.dumps(tactics))
    with gw.record(path):
        gw.load(file, shapes={"x": f"{rows}x{WIDTH}"}, **options)
    return path


def apart(**more):
    """Choices that keep each product out of the kernels round it, whatever the defaults are."""
    return {f"soft{k}": {"group": False} for k in range(BLOCKS - 1)} | more
