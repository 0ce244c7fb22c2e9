"""Compiles and runs a graph without a model round it."""

import numpy as np

from glasswork.devices.cpu.targets import find_target
from glasswork.ir.choices import Choices
from glasswork.ir.op import Op
from glasswork.runtime.cache import Cache
from glasswork.runtime.executable import Executable
from glasswork.runtime.pipeline import compile_graph
from glasswork.runtime.weights import WeightStore


def compile_for(graph, target="native", choices=None):
    return compile_graph(graph, find_target(target), choices or Choices(), Cache(None), keep_text=True)


def run_program(program, graph, parameters, sizes=None, threads=2):
    """`parameters` holds the inputs and the weights."""
    arrays = {name: np.asarray(array, order="C") for name, array in parameters.items()}
    names = [node.attrs["name"] for node in graph.nodes if node.op is Op.WEIGHT]
    data = {name: arrays[name].tobytes() for name in names}
    return Executable(program, data, WeightStore(None), threads).run(arrays, sizes or {})


def run_graph(graph, feeds, target="native", *, sizes=None, choices=None):
    return run_program(compile_for(graph, target, choices), graph, feeds, sizes)
