"""Builds, compiles and runs a graph without a model round it."""

import numpy as np

from glasswork.compiler.pipeline import compile_graph, schedule_graph
from glasswork.devices.cpu.targets import can_run, find_target
from glasswork.devices.gpus import find_gpu
from glasswork.execute.executable import Executable
from glasswork.execute.weights import WeightStore
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.devices import gpu_name
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Provenance
from glasswork.ir.index import evaluate
from glasswork.ir.node import walk
from glasswork.ir.op import PARAMETERS, Op
from glasswork.reference import interpret
from glasswork.support.cache import Cache

LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "armv8-a")
WITH_DOTS = ("x86-64-v3-vnni", "x86-64-v4-vnni", "x86-64-v4-bf16", "armv8-a-dotprod")
RUNNABLE = ("native", *(name for name in LEVELS if can_run(find_target(name))))


class _Remembered(Cache):
    """Object code in memory. Compiling the driver anew would take most of a small test's time."""

    def __init__(self):
        super().__init__(None)
        self._entries = {}

    def get(self, kind, key):
        return self._entries.get((kind, key))

    def put(self, kind, key, data):
        self._entries[kind, key] = data


_CODE = _Remembered()


def given(name, *shape, dtype=DType.f32):
    return ops.input_(name, dtype, shape)


def learned(name, *shape, dtype=DType.f32):
    return ops.weight(name, dtype, shape)


def graph_of(layers=None, /, **outputs):
    """A node belongs to the first of `layers`, or else of the outputs, that needs it."""
    provenance = Provenance()
    for name, node in (layers or {}).items():
        provenance.add(node, [name])
    for name, node in outputs.items():
        if not provenance.of(node):
            provenance.add(node, [name])
    return provenance.graph([node for node in walk(outputs.values()) if node.op is Op.INPUT], outputs)


def parameters_for(graph, sizes=None, seed=0):
    """Random inputs and weights. Weights are scaled so that a deep network keeps values near 1."""
    random, arrays = np.random.default_rng(seed), {}
    for node in graph.nodes:
        if node.op in PARAMETERS:
            shape = [evaluate(extent, sizes or {}) for extent in node.shape]
            array = random.standard_normal(shape) if node.dtype.is_float else random.integers(0, 2, shape)
            if node.op is Op.WEIGHT and node.dtype.is_float and node.rank > 1:
                array = array / np.sqrt(array.size / shape[0])
            arrays[node.attrs["name"]] = np.asarray(array).astype(node.dtype.numpy)
    return arrays


def target_of(name):
    """Wherever this module takes the name of a CPU's target, it takes that of a GPU too."""
    return find_gpu(name).target if gpu_name(name) else find_target(name)


def schedule_for(graph, target="native", choices=None):
    return schedule_graph(graph, target_of(target), choices or Choices())


def compile_for(graph, target="native", choices=None, **options):
    return compile_graph(graph, target_of(target), choices or Choices(), _CODE, keep_text=True, **options)


def weight_data(graph, parameters):
    names = [node.attrs["name"] for node in graph.nodes if node.op is Op.WEIGHT]
    return {name: np.asarray(parameters[name]).tobytes() for name in names}


def run_program(program, graph, parameters, sizes=None, threads=2, target="native"):
    """`parameters` holds the inputs and the weights."""
    arrays = {name: np.asarray(array, order="C") for name, array in parameters.items()}
    store = WeightStore(None, find_gpu(target) if gpu_name(target) else None)
    executable = Executable(program, weight_data(graph, arrays), store, threads)
    return executable.run(arrays, sizes or {})


def run_graph(graph, feeds, target="native", *, sizes=None, choices=None):
    return run_program(compile_for(graph, target, choices), graph, feeds, sizes, target=target)


def assert_close(got, graph, parameters, sizes=None):
    """To the reference, for well-conditioned graphs in float32."""
    expected = interpret(graph, parameters, sizes)
    assert got.keys() == expected.keys()
    for name, want in expected.items():
        margin = 2e-5 * np.abs(want.astype(np.float64)).max(initial=0)
        np.testing.assert_allclose(got[name], want, rtol=0, atol=margin, strict=True, err_msg=name)


def checked(graph, target="native", choices=None, sizes=None):
    """The graph's program, once it has given the reference's results."""
    program, parameters = compile_for(graph, target, choices), parameters_for(graph, sizes)
    assert_close(run_program(program, graph, parameters, sizes, 1, target), graph, parameters, sizes)
    return program


def assert_same_bits(got, want):
    assert got.keys() == want.keys()
    for name, array in want.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), name
        assert got[name].tobytes() == array.tobytes(), f"output {name!r} has other bits"
