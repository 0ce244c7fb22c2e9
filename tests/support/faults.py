"""A small network, and faults to plant in the compiler from outside, each in a layer that is known."""

from dataclasses import replace

import numpy as np

from glasswork.compiler import pipeline
from glasswork.ir.pattern import Mul, Scalar
from glasswork.ir.rewrite import rule
from glasswork.passes import rules
from tests.support.planted import FAULTS
from tests.support.tiny_models import onnx_model

# No two layers are alike, so none shares its kernel with another.
WIDTHS = (24, 40, 56, 32, 16)


def network(**changed):
    """Four dense layers. Only `gain2` multiplies by 2, and only `fc3` has weights too large for float16."""
    random = np.random.default_rng(0)
    weights = {}
    for k in range(1, 5):
        rows, columns = WIDTHS[k - 1 : k + 1]
        weights[f"w{k}"] = random.standard_normal((rows, columns), np.float32) / np.float32(rows**0.5)
        weights[f"b{k}"] = random.standard_normal(columns, np.float32) / 8
    weights["w3"] *= 1e6
    graph = """network (float[batch, 24] x) => (float[batch, 16] y) {
        fc1 = MatMul(x, w1)
        bias1 = Add(fc1, b1)
        gain1 = Mul(bias1, one)
        act1 = Tanh(gain1)
        fc2 = MatMul(act1, w2)
        bias2 = Add(fc2, b2)
        gain2 = Mul(bias2, two)
        act2 = Softmax(gain2)
        fc3 = MatMul(act2, w3)
        small3 = Mul(fc3, tiny)
        act3 = Add(small3, b3)
        fc4 = MatMul(act3, w4)
        bias4 = Add(fc4, b4)
        y = Mul(bias4, one)
    }"""
    numbers = {"one": np.float32(1), "two": np.float32(2), "tiny": np.float32(1e-5)}
    return onnx_model(graph, **weights | numbers | changed)


def network_feeds(batch=6):
    return {"x": np.random.default_rng(batch).standard_normal((batch, 24), np.float32)}


def plant_rule(monkeypatch):
    """`multiply_by_one` takes 2 for 1 as well. It is right in `gain1` and `y`, and wrong in `gain2`."""

    @rule(Mul(rules.x, Scalar(2)))
    def multiply_by_one(x):
        return x

    monkeypatch.setattr(rules, "RULES", (*rules.RULES, multiply_by_one))


def plant_negation(monkeypatch, applies):
    """Each step that `applies` to stores its result negated."""
    schedule = pipeline.schedule

    def spoiled(step):
        *stages, last = step.kernel.stages
        return replace(step, kernel=replace(step.kernel, stages=(*stages, replace(last, value=-last.value))))

    def faulty(*arguments):
        sound = schedule(*arguments)
        steps = tuple(spoiled(step) if applies(step) else step for step in sound.plan.steps)
        return replace(sound, plan=replace(sound.plan, steps=steps))

    monkeypatch.setattr(pipeline, "schedule", faulty)


def plant_in_code(monkeypatch, applies, fault):
    """Puts one of FAULTS in the kernel of each step that `applies` to."""
    lower, print_source = pipeline._lower, pipeline.print_source

    def faulty(step, *arguments):
        with monkeypatch.context() as patch:
            if applies(step):
                patch.setattr(pipeline, "print_source", lambda *loops: FAULTS[fault](print_source(*loops)))
            return lower(step, *arguments)

    monkeypatch.setattr(pipeline, "_lower", faulty)


def is_vectorised(layer):
    return lambda step: step.layers[0] == layer and any(stage.vector for stage in step.tactic.stages)


def fuses(*layers):
    return lambda step: set(layers) <= set(step.layers)
