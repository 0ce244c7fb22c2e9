"""Ten times the graph costs about ten times as much. Work is counted in calls, and not timed."""

import cProfile
import pstats
import tracemalloc

import numpy as np
import pytest

import glasswork as gw
from tests.support.onnx_models import ModelBuilder, normal


def deep(op, x, count):
    for _ in range(count):
        hidden = op("Relu", op("MatMul", x, normal(16, 16)))
        x = op("LayerNormalization", op("Add", x, hidden), normal(16))
    return x


def wide(op, x, count):
    """Each branch's result stays alive until the end."""
    branches = [op("Softmax", op("MatMul", op("Add", x, normal(16)), normal(16, 16))) for _ in range(count)]
    for branch in reversed(branches):
        x = op("MatMul", op("Add", x, branch), normal(16, 16))
    return x


def shared(op, x, count):
    """Every product reads the one input, and one node reads them all."""
    return op("Concat", *(op("Tanh", op("MatMul", x, normal(16, 16))) for _ in range(count)), axis=0)


def cost(shape, count, cache):
    """The calls of functions, and the most bytes held, from loading to the first result."""
    builder = ModelBuilder()
    model = builder.model(shape(builder.node, builder.input(normal(4, 16)), count), dtype=np.float32)
    tracemalloc.start()
    try:
        with cProfile.Profile() as profile:
            gw.load(model, cache=cache).run(builder.feeds)
        return np.array([pstats.Stats(profile).total_calls, tracemalloc.get_traced_memory()[1]])
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("shape", [deep, wide, shared])
def test_ten_times_the_graph_takes_about_ten_times_the_work_and_memory(shape, tmp_path):
    cost(shape, 2, tmp_path / "imports")
    small, large = (cost(shape, count, tmp_path / str(count)) for count in (15, 150))
    assert (large < 12 * small).all()
