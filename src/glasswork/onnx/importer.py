"""Builds the graph of a parsed model for given input shapes, one operator after another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from glasswork.errors import InputError, ModelError, UnsupportedError
from glasswork.ir import ops
from glasswork.ir.graph import Graph, Provenance, UniqueNames
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Shape
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.onnx.calls import Call, inline
from glasswork.onnx.folding import Folder
from glasswork.onnx.messages import about
from glasswork.onnx.model import Model
from glasswork.onnx.operators import OPERATORS
from glasswork.onnx.operators.registry import Context
from glasswork.onnx.schemas import attributes_of, constant_of, function_body
from glasswork.onnx.tensors import Tensor
from glasswork.runtime.source import Port, Span


def build(
    model: Model, shapes: Mapping[str, Shape], assume: Assumptions
) -> tuple[Graph, dict[str, Span | bytes]]:
    builder, inputs = _build_all(model, shapes, assume)
    outputs = {port.name: _output(port, builder.values[port.name]) for port in model.signature.outputs}
    graph = builder.provenance.graph(inputs, outputs)
    return graph, {node.attrs["name"]: builder.data[node] for node in graph.nodes if node.op is Op.WEIGHT}


def values_of(model: Model, shapes: Mapping[str, Shape]) -> tuple[Graph, dict[str, Span | bytes]]:
    """A graph whose outputs are all of the model's values, by their ONNX names."""
    builder, inputs = _build_all(model, shapes, Assumptions())
    data = {node.attrs["name"]: place for node, place in builder.data.items()}
    return builder.provenance.graph(inputs, builder.values), data


def _build_all(model: Model, shapes: Mapping[str, Shape], assume: Assumptions) -> tuple[_Builder, list[Node]]:
    made = (name for call, _ in model.calls for name in call.outputs)
    builder = _Builder(assume, UniqueNames([*model.layers, *made]))
    inputs = [_input(port, shapes) for port in model.signature.inputs]
    for port, node in zip(model.signature.inputs, inputs, strict=True):
        builder.define(port.name, node, model.layers[port.name])
    for name, tensor in model.tensors.items():
        builder.add_tensor(name, tensor, model.layers[name])
    for call, attributes in model.calls:
        with about(call.title):
            builder.add_call(call, attributes)
    return builder, inputs


class _Builder:
    def __init__(self, assume: Assumptions, names: UniqueNames) -> None:
        self.assume, self.names = assume, names
        self.values: dict[str, Node] = {}
        self.data: dict[Node, Span | bytes] = {}
        self.provenance = Provenance()
        self.folder = Folder(assume)

    def define(self, name: str, node: Node, layer: str) -> None:
        self.values[name] = node
        self.provenance.add(node, [layer])

    def add_tensor(self, name: str, tensor: Tensor, layer: str) -> None:
        array = tensor.array
        if array is not None and tensor.is_literal:
            node = constant(array)
        else:
            node = ops.weight(name, tensor.dtype, tensor.shape)
            self.data[node] = tensor.data
            if array is not None:
                self.folder.reveal(node, array)
        self.define(name, node, layer)

    def add_call(self, call: Call, attributes: Mapping[str, Any]) -> None:
        inputs = [self.values[name] if name else None for name in call.inputs]
        if call.op not in OPERATORS:
            self._add_body(call, inputs)
            return
        context = Context(call.opset or 0, len(call.outputs), self.assume, self.folder)
        results = OPERATORS[call.op].build(context, *inputs, **attributes)
        for name, node in zip(
            call.outputs, [results] if isinstance(results, Node) else results, strict=False
        ):
            if name:
                self.define(name, self.folder.simplest(node) if node.size == 1 else node, call.layer)

    def _add_body(self, call: Call, inputs: list[Node | None]) -> None:
        """All the nodes of a standard operator's body belong to the one layer."""
        for inner in inline(call, function_body(call, inputs), {"": call.opset or 0}, self.names):
            if inner.op == "Constant":
                self.add_tensor(inner.outputs[0], constant_of(inner), call.layer)
                continue
            try:
                attributes = attributes_of(inner)
            except UnsupportedError as error:
                raise UnsupportedError(f"in this form it needs {error}, which is not supported") from None
            self.add_call(replace(inner, layer=call.layer), attributes)


def _input(port: Port, shapes: Mapping[str, Shape]) -> Node:
    if port.name not in shapes:
        raise InputError(f"the input {port.name!r} has no shape")
    return ops.input_(port.name, port.dtype, shapes[port.name])


def _output(port: Port, node: Node) -> Node:
    if node.dtype is not port.dtype:
        raise ModelError(
            f"its output {port.name!r} is declared {port.dtype.value}, but is {node.dtype.value}"
        )
    return node
