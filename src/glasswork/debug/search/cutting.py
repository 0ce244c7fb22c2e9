"""Cuts parts out of an ONNX model. Each part is a model of its own, for the shapes of one run.

An edge that is cut gets the value that it had in that run, on the reference device: as an input if it depends
on the model's inputs, and else as an initialiser, since an operator may need to know it while it is compiled.
Nodes are named after their layers, so the whole model's tactics apply to a part.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto, NodeProto, ValueInfoProto, helper
from onnx.external_data_helper import set_external_data

from glasswork.engine.arrays import write_arrays
from glasswork.engine.interpreted import view_weights
from glasswork.errors import UnsupportedError
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.onnx.calls import OnnxCall
from glasswork.onnx.importer import whole
from glasswork.onnx.script import Apply
from glasswork.onnx.source import OnnxSource
from glasswork.onnx.tensors import code_of
from glasswork.reference import interpret
from glasswork.support.lock import compiling
from glasswork.support.outputs import EXTERNAL_DATA, NPZ, ONNX, declare_output, writing
from glasswork.version import __version__

_MOST_INLINE_BYTES = 1_900_000_000  # A protobuf ends at 2 GiB.
_SMALLEST_EXTERNAL = 1 << 16
_LEAST_IR_VERSION = 4  # Before it, initialisers had to be inputs too.


class Submodel(NamedTuple):
    calls: Sequence[OnnxCall]
    inputs: Mapping[str, Array]
    constants: Mapping[str, Array]
    outputs: Mapping[str, Array]  # as they should be

    def save(self, path: Path) -> None:
        """Writes the model, with its inputs beside it, and its weights too if they do not fit in it."""
        model = self._model()
        if sum(array.nbytes for array in self.constants.values()) > _MOST_INLINE_BYTES:
            _move_weights(model, _data_beside(path))
        write_arrays(inputs_beside(path), self.inputs)
        with writing(path, ONNX) as file:
            file.write(model.SerializeToString())

    def _model(self) -> ModelProto:
        inputs, outputs = ([_port(*pair) for pair in side.items()] for side in (self.inputs, self.outputs))
        versions = {call.domain: call.opset for call in self.calls if call.opset}
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        model = helper.make_model(
            helper.make_graph(list(map(_node, self.calls)), "reduced", inputs, outputs),
            opset_imports=opsets,
            ir_version=max(_LEAST_IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True)),
            producer_name="glasswork",
            producer_version=__version__,
        )
        for name, array in self.constants.items():
            model.graph.initializer.add(
                name=name, data_type=code_of(array.dtype), dims=array.shape, raw_data=array.tobytes()
            )
        return model


def declare_part(path: Path) -> None:
    """Declares every file that `Submodel.save` may write."""
    declare_output(path, ONNX)
    declare_output(inputs_beside(path), NPZ)
    declare_output(_data_beside(path), EXTERNAL_DATA)


def _data_beside(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def inputs_beside(model: Path) -> Path:
    return model.with_name(f"{model.name.removesuffix('.onnx')}.inputs.npz")


class Cutter:
    def __init__(self, source: OnnxSource, feeds: Mapping[str, Array]) -> None:
        self._source, self._feeds = source, feeds
        instructions = source.model.script.instructions
        if other := next((x for x in instructions if not isinstance(x, Apply)), None):
            raise UnsupportedError(f"{source.name}: reduce cannot cut through {other.call.title}.")
        with compiling:
            shapes = {name: array.shape for name, array in feeds.items()}
            self._graph, self._data = whole(source.model, shapes, Assumptions(), every_value=True)
        self._outputs = {port.name for port in source.signature().outputs}
        self._varying = set(self._graph.inputs)
        for node in self._graph.nodes:
            if not self._varying.isdisjoint(node.inputs):
                self._varying.add(node)
        self.calls = _live_calls([x.call for x in instructions], self._outputs)
        self._read = {name for call in self.calls for name in call.inputs}
        self._values = self._run()

    def part(self, calls: Sequence[OnnxCall]) -> Submodel:
        """Returns a submodel whose outputs are the model's, and whatever only the other calls read."""
        made = dict.fromkeys(name for call in calls for name in call.outputs if name)
        read = dict.fromkeys(name for call in calls for name in call.inputs if name)
        cut = {name: self._values[name] for name in read if name not in made}
        inputs = {name: x for name, x in cut.items() if self._graph.outputs[name] in self._varying}
        outputs = [
            name for name in made if name in self._outputs or (name in self._read and name not in read)
        ]
        constants = {name: x for name, x in cut.items() if name not in inputs}
        return Submodel(calls, inputs, constants, {name: self._values[name] for name in outputs})

    def _run(self) -> dict[str, Array]:
        """Returns the value on every edge. Weights stay views of the model's file."""
        graph = self._graph
        weights = view_weights(self._source, graph, self._data)
        edges = (self._read | self._outputs) - weights.keys() - {""}
        computed = Graph(graph.inputs, {name: graph.outputs[name] for name in sorted(edges)}, graph.layers)
        return weights | interpret(computed, {**weights, **self._feeds})


def _live_calls(calls: Sequence[OnnxCall], outputs: set[str]) -> list[OnnxCall]:
    """Returns the calls that the outputs depend on."""
    needed, live = set(outputs), []
    for call in reversed(calls):
        if not needed.isdisjoint(call.outputs):
            needed.update(filter(None, call.inputs))
            live.append(call)
    return live[::-1]


def _node(call: OnnxCall) -> NodeProto:
    node = helper.make_node(call.op, call.inputs, call.outputs, call.layer, domain=call.domain)
    for name, attribute in call.attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name  # Inside a function it had the name of the function's attribute.
    return node


def _port(name: str, array: Array) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, code_of(array.dtype), array.shape)


def _move_weights(model: ModelProto, path: Path) -> None:
    with writing(path, EXTERNAL_DATA) as file:
        for tensor in model.graph.initializer:
            if len(data := tensor.raw_data) >= _SMALLEST_EXTERNAL:
                set_external_data(tensor, path.name, file.tell(), len(data))
                file.write(data)
                tensor.ClearField("raw_data")
