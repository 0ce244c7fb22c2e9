"""A small model with something for each of the viewer's views, and ways to edit its trace."""

import numpy as np

import glasswork as gw
from glasswork.engine.options import resolve
from glasswork.engine.recording.switch import record_search
from glasswork.trace.file import pack, unpack
from glasswork.view.documents import encode
from tests.support.tiny_models import onnx_model

MARKUP = '<script>alert("[bold]")</script><img src=x>'  # the name of the first product

_TRIALS = [  # parent, decision, seconds, best, visits, pruned, on_best_path
    (None, "start", 4e-3, 1e-3, 5, None, True),
    (0, "tile wide", 6e-3, 6e-3, 1, "too slow", False),
    (0, "tile narrow", 2e-3, 1e-3, 3, None, True),
    (2, "pack nothing", None, None, 1, "failed", False),
    (2, "pack both", 1e-3, 1e-3, 1, "complete", True),
]


def viewed_model():
    graph = """viewed (float[32, 64] x) => (float[64, 48] y) {
        flat = Reshape(x, line)
        square = Reshape(flat, rows)
        dense = MatMul(square, a)
        squared = Pow(dense, two)
        turned = Transpose(squared)
        back = Transpose(turned)
        scores = MatMul(back, b)
        y = Softmax(scores)
    }"""
    random = np.random.default_rng(0)
    a, b = random.standard_normal((32, 96), np.float32), random.standard_normal((96, 48), np.float32)
    model = onnx_model(graph, line=[2048], rows=[64, 32], two=np.float32(2), a=a, b=b)
    model.graph.node[2].name = MARKUP
    return model


def record_model(path, **options):
    with gw.record(path):
        model = gw.load(viewed_model(), **options)
        for _ in range(3):
            model.run({"x": np.ones((32, 64), np.float32)})
        fields = "parent", "decision", "seconds", "best", "visits", "pruned", "on_best_path"
        record_search(resolve({}), MARKUP, [dict(zip(fields, trial, strict=True)) for trial in _TRIALS])
    return path


def box(page, title):
    return page.get_by_role("region", name=title, exact=True)


def edited(source, path, edit):
    """A copy of a trace. `edit` takes the list of its records, and returns those to write."""
    path.write_bytes(b"".join(pack(encode(x).decode()) for x in edit(list(unpack(source.read_bytes())))))
    return path


def on_two_devices(records):
    """An edit: the plan's first step runs on the CPU, its second is a copy, and the rest run on a GPU."""
    steps = next(x["compiled"]["plan"]["steps"] for x in records if "compiled" in x)
    steps[1] |= {"kind": "copy", "kernel": "cpu to cuda:0"}
    for step in steps[1:]:
        step["device"] = "cuda:0"
    return records


TRIPS = 200


def looping_model():
    """A product, a branch, a loop of many trips, and a product."""
    graph = """looping (float[16, 64] x) => (float[16, 64] y) {
        flat = Reshape(x, line)
        square = Reshape(flat, rows)
        stem = MatMul(square, a)
        total = ReduceSum<keepdims = 0>(stem)
        is_up = Greater(total, zero)
        gate = If(is_up) <
            then_branch = up () => (float[16, 64] raised) { raised = Sigmoid(stem) },
            else_branch = down () => (float[16, 64] lowered) { lowered = Tanh(stem) }
        >
        repeat = Loop(trips, "", gate) <
            body = trip (int64 i, bool c, float[16, 64] v) => (bool d, float[16, 64] u) {
                d = Identity(c)
                mixed = MatMul(v, b)
                squared = Pow(mixed, two)
                u = Tanh(squared)
            }
        >
        y = MatMul(repeat, e)
    }"""
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal((64, 64), np.float32) / 8 for name in "abe"}
    numbers = {"zero": np.float32(0), "two": np.float32(2), "trips": np.int64(TRIPS)}
    return onnx_model(graph, line=[1024], rows=[16, 64], **numbers, **weights)
