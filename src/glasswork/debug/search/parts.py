"""Writes some calls of an ONNX model as a model of their own, for the shapes of one run.

Nodes are named after their layers, also inside branches and loops, so the whole model's tactics apply.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper
from onnx.external_data_helper import set_external_data

from glasswork.engine.arrays import write_arrays
from glasswork.ir.dtype import Array
from glasswork.onnx.calls import OnnxCall
from glasswork.onnx.model import ParsedModel
from glasswork.onnx.scripting import Subgraph
from glasswork.onnx.tensors import code_of
from glasswork.support.outputs import EXTERNAL_DATA, NPZ, ONNX, declare_output, writing
from glasswork.version import __version__

_MOST_INLINE_BYTES = 1_900_000_000  # A protobuf ends at 2 GiB.
_SMALLEST_EXTERNAL = 1 << 16
_LEAST_IR_VERSION = 4  # Before it, initialisers had to be inputs too.


class Submodel(NamedTuple):
    whole: ParsedModel
    calls: Sequence[OnnxCall]
    inputs: Mapping[str, Array]
    constants: Mapping[str, Array]
    outputs: Mapping[str, Array]  # as they should be
    untyped: Sequence[str] = ()  # further outputs, whose values are still to be found

    @property
    def layers(self) -> list[str]:
        return [call.layer for call in with_inner_calls(self.whole, self.calls)]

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
        outputs += [ValueInfoProto(name=name) for name in self.untyped]
        versions = {x.domain: x.opset for x in with_inner_calls(self.whole, self.calls) if x.opset}
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        model = helper.make_model(
            helper.make_graph(list(map(_node, self.calls)), "reduced", inputs, outputs),
            opset_imports=opsets,
            ir_version=max(_LEAST_IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True)),
            producer_name="glasswork",
            producer_version=__version__,
        )
        for name, array in self.constants.items():
            dims = self.whole.narrow.packed_shape(name) or array.shape
            model.graph.initializer.add(
                name=name, data_type=code_of(array.dtype), dims=dims, raw_data=array.tobytes()
            )
        return model


def declare_part(path: Path) -> None:
    """Declares every file that `Submodel.save` may write."""
    declare_output(path, ONNX)
    declare_output(inputs_beside(path), NPZ)
    declare_output(_data_beside(path), EXTERNAL_DATA)


def inputs_beside(model: Path) -> Path:
    return model.with_name(f"{model.name.removesuffix('.onnx')}.inputs.npz")


def portable(model: ParsedModel, calls: Iterable[OnnxCall]) -> list[OnnxCall]:
    """Returns the calls with subgraphs that use no function, and that read all their weights from outside."""

    def rebuilt(call: OnnxCall) -> OnnxCall:
        bodies = model.bodies.get(call.layer, {}).items()
        graphs = {name: helper.make_attribute(name, _graph(model, body)) for name, body in bodies}
        return replace(call, attributes={**call.attributes, **graphs})

    return [rebuilt(call) for call in _computing(calls)]


def with_inner_calls(model: ParsedModel, calls: Iterable[OnnxCall]) -> Iterator[OnnxCall]:
    for call in _computing(calls):
        yield call
        for body in model.bodies.get(call.layer, {}).values():
            yield from with_inner_calls(model, body.calls)


def _computing(calls: Iterable[OnnxCall]) -> Iterator[OnnxCall]:
    """Leaves out each Constant, whose value is among the model's tensors."""
    return (call for call in calls if call.name != "Constant")


def _graph(model: ParsedModel, body: Subgraph) -> GraphProto:
    nodes = list(map(_node, portable(model, body.calls)))
    inputs = [info for info in body.graph.input if info.name not in model.tensors]
    graph = helper.make_graph(nodes, "body", inputs, body.graph.output)
    own = {*(info.name for info in inputs), *(name for node in nodes for name in node.output)}
    for number, info in enumerate(graph.output):
        if info.name not in own:  # The standard does not let a subgraph give a value from outside.
            copy = f"{info.name}/result{number}"
            graph.node.append(helper.make_node("Identity", [info.name], [copy]))
            info.name = copy
    return graph


def _node(call: OnnxCall) -> NodeProto:
    node = helper.make_node(call.op, call.inputs, call.outputs, call.layer, domain=call.domain)
    for name, attribute in call.attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name  # Inside a function it had the name of the function's attribute.
    return node


def _port(name: str, array: Array) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, code_of(array.dtype), array.shape)


def _data_beside(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def _move_weights(model: ModelProto, path: Path) -> None:
    with writing(path, EXTERNAL_DATA) as file:
        for tensor in model.graph.initializer:
            if len(data := tensor.raw_data) >= _SMALLEST_EXTERNAL:
                set_external_data(tensor, path.name, file.tell(), len(data))
                file.write(data)
                tensor.ClearField("raw_data")
