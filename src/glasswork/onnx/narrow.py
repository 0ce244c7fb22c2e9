"""Tracks the values whose type has 8 bits or fewer and is not in the IR, and adapts operators to them.

Such a value is held as a u8 of its code. Types do not depend on shapes, so this is settled when the model is
parsed: an operator that only moves elements takes the codes, and one that reads them gets a step before it.

    y = DequantizeLinear(w: int4, scale)   ->   unpack w, decode to i8, DequantizeLinear
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from onnx import GraphProto, TensorProto

from glasswork.errors import ModelError, UnsupportedError
from glasswork.graph import formats
from glasswork.graph.formats import Format
from glasswork.ir.node import Node
from glasswork.onnx.calls import OnnxCall
from glasswork.onnx.operators.elementwise import cast
from glasswork.onnx.operators.registry import Context
from glasswork.onnx.operators.writer import Writer
from glasswork.onnx.script import Apply
from glasswork.onnx.tensors import OnnxTensor, format_of, text

_MOVERS = frozenset({"Flatten", "Identity", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
_READERS = frozenset(
    {"Cast", "CastLike", "DequantizeLinear", "IsInf", "IsNaN", "QuantizeLinear", "Shape", "Size"}
)


class NarrowValues:
    def __init__(self) -> None:
        self._formats: dict[str, Format] = {}
        self._packed: dict[str, tuple[int, ...]] = {}  # the shapes of tensors with several codes in a byte

    def __contains__(self, name: str) -> bool:
        return name in self._formats

    def packed_shape(self, name: str) -> tuple[int, ...] | None:
        """Returns the declared shape of a tensor that has several codes in a byte."""
        return self._packed.get(name)

    def declare_graph(self, graph: GraphProto) -> None:
        for info in graph.input:
            if format := format_of(info.type.tensor_type.elem_type):
                self._formats[text(info.name)] = format
        for tensor in graph.initializer:
            self.declare_tensor(text(tensor.name), tensor)

    def declare_tensor(self, name: str, tensor: TensorProto) -> None:
        if format := format_of(tensor.data_type):
            self._formats[name] = format
            if format.bits < 8:
                self._packed[name] = tuple(tensor.dims)

    def check_output(self, name: str, declared: str | None) -> None:
        format = self._formats.get(name)
        if name in self._packed:
            raise UnsupportedError(f"its output {name!r} is a packed constant, which is not supported")
        if (found := format and format.name) != declared:
            wide = "a wider type"
            raise ModelError(f"its output {name!r} is declared {declared or wide}, but is {found or wide}")

    def check_absent(self, names: list[str]) -> None:
        for name in filter(self._formats.__contains__, names):
            raise UnsupportedError(f"a subgraph that gives {self._formats[name].name}")

    def concerns(self, call: OnnxCall, attributes: Mapping[str, Any]) -> bool:
        return any(name in self._formats for name in call.inputs) or _asked_for(attributes) is not None

    def adapt(self, w: Writer, function: Callable[..., Any], attributes: Mapping[str, Any]) -> Apply:
        """Returns the instruction for a call that this `concerns`, after writing its operands' steps."""
        call, made = w.call, _asked_for(attributes)
        given = [self._formats.get(name) for name in call.inputs]
        if call.name in _MOVERS:
            made, inputs = given[0], [self._codes(w, name) for name in call.inputs]
        elif call.op == "GatherBlockQuantized" and given[0]:  # It decodes only the rows that it picks.
            inputs = [call.inputs[0], *(self._numbers(w, name) for name in call.inputs[1:])]
            attributes = {**attributes, "format": given[0], "shape": self._packed.get(call.inputs[0])}
        elif call.op in _READERS:
            inputs = [self._numbers(w, name) for name in call.inputs]
        else:
            raise UnsupportedError(f"{call.name} with {next(filter(None, [*given, made])).name}")
        if call.name == "CastLike" and (made := given[1]):
            function, inputs, attributes = cast, inputs[:1], {**attributes, "to": made}
        elif call.op == "QuantizeLinear" and (made := next(filter(None, [*given[2:], made]), None)):
            attributes = {**attributes, "format": made}
        elif call.op == "DequantizeLinear" and made:
            raise ModelError(f"it cannot dequantise to {made.name}")
        if made:
            self._formats[call.outputs[0]] = made
        return Apply(call, inputs, call.outputs, function, attributes)

    def _codes(self, w: Writer, name: str) -> str:
        if name not in self._packed:
            return name
        return w.step(_unpack, name, bits=self._formats[name].bits, shape=self._packed[name])

    def _numbers(self, w: Writer, name: str) -> str:
        if name not in self._formats:
            return name
        return w.step(_decode, self._codes(w, name), format=self._formats[name])


def _asked_for(attributes: Mapping[str, Any]) -> Format | None:
    """Returns the format of the result, if an attribute names one."""
    to, value = attributes.get("to"), attributes.get("value")
    if isinstance(value, OnnxTensor):
        return value.format
    return to if isinstance(to, Format) else format_of(attributes.get("output_dtype", 0))


def _unpack(c: Context, packed: Node, *, bits: int, shape: tuple[int, ...]) -> Node:
    return formats.unpack(packed, bits, shape)


def _decode(c: Context, codes: Node, *, format: Format) -> Node:
    return format.decode(codes)
