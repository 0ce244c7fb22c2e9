"""Reads a file of IR text as a model. The text holds no weights, so they are seeded by their names.

Building puts the given dimensions in place of the text's symbols. The text comes from anyone, so
`build` also guards what typing cannot decide about symbols, such as that a slice stays inside its axis.
"""

from __future__ import annotations

import codecs
import hashlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from glasswork.engine.seeded import Tables, find_tables, seeded_array
from glasswork.errors import ModelError, ShapeError, UnsupportedError
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph, Provenance
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, Division, Expr, Shape, Var, as_var, evaluate, substitute
from glasswork.ir.node import Node, make, variables_in
from glasswork.ir.op import Op
from glasswork.ir.ops import index, input_, reshape
from glasswork.ir.parse import parse_graph
from glasswork.ir.text import FORMAT
from glasswork.ir.types import Type
from glasswork.program.segments import Entry
from glasswork.program.source import Port, Segment, Signature, Span

HEAD_BYTES = 64  # enough for `is_ir_text`


def is_ir_text(head: bytes) -> bool:
    return head.decode(_encoding(head), "ignore").lstrip().startswith(f"# {FORMAT}")


def _encoding(data: bytes) -> str:
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


class TextSource:
    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.key, self.libraries = hashlib.sha256(data).hexdigest(), ""
        self._data = data

    def signature(self) -> Signature:
        graph = self._graph
        alone = {as_var(dim) for node in graph.inputs for dim in node.shape}
        for name in sorted(var.name for var in variables_in(graph.inputs) - alone):
            raise UnsupportedError(
                f"{self.name}: the symbol {name!r} must be a whole dimension of some input."
            )
        inputs = tuple(_port(node.attrs["name"], node) for node in graph.inputs)
        return Signature(inputs, tuple(_port(name, node) for name, node in graph.outputs.items()))

    def segment(self, entry: Entry | None, shapes: Mapping[str, Shape], assume: Assumptions) -> Segment:
        graph = self._graph
        values = self._bind(shapes, assume)
        built: dict[Node, Node] = {}
        provenance = Provenance()
        for node in graph.nodes:
            try:
                built[node] = _Instance(values, assume).of(node, [built[x] for x in node.inputs], shapes)
            except ShapeError as error:
                raise ShapeError(f"{self.name}: layer {graph.layer(node)!r}: {error}.") from None
            provenance.add(built[node], graph.layers.get(node, ()))
        inputs = [input_(x.attrs["name"], x.dtype, shapes[x.attrs["name"]]) for x in graph.inputs]
        spans = {name: Span(name, 0, evaluate(node.type.nbytes, {})) for name, node in self._weights.items()}
        outputs = {name: built[x] for name, x in graph.outputs.items()}
        return Segment(provenance.graph(inputs, outputs), spans)

    def read(self, span: Span) -> Array:
        node = self._weights[span.file]
        shape = [evaluate(dim, {}) for dim in node.shape]
        # Every table holds at least one entry, and a weight has to fit a symbolic one at any size.
        extents = (n if isinstance(n, int) else 1 for n in self._tables.get(span.file, ()))
        array = seeded_array(span.file, node.dtype, shape, extents)
        if node.dtype.is_float and node.rank > 1:
            # For a square matrix this keeps the size of what it multiplies, so deep graphs stay finite.
            array = (array * max(1, prod(shape)) ** -0.25).astype(array.dtype, copy=False)
        return np.frombuffer(array.tobytes(), np.uint8)

    @cached_property
    def _graph(self) -> Graph:
        try:
            graph = parse_graph(self._data.decode(_encoding(self._data)), self.name)
        except UnicodeDecodeError as error:
            raise ModelError(
                f"{self.name}: expected text, but byte {error.start} is not {error.encoding}."
            ) from None
        # A model is called with arrays alone. Only a jitted function has integers for symbols of no shape.
        if loose := sorted(var.name for var in variables_in(graph.nodes) - variables_in(graph.inputs)):
            raise ModelError(
                f"{self.name}: the symbol {loose[0]!r} is in no input's shape, so nothing gives it a value."
            )
        return graph

    @cached_property
    def _weights(self) -> dict[str, Node]:
        return {node.attrs["name"]: node for node in self._graph.nodes if node.op is Op.WEIGHT}

    @cached_property
    def _tables(self) -> Tables:
        return find_tables(self._graph)

    def _bind(self, shapes: Mapping[str, Shape], assume: Assumptions) -> dict[Var, Dim]:
        """Returns the dimension that stands for each symbol.

        It has to keep within the symbol's declared range.
        """
        values: dict[Var, Dim] = {}
        for node in self._graph.inputs:
            name = node.attrs["name"]
            for var, dim in zip(map(as_var, node.shape), shapes[name], strict=True):
                if var is None:
                    continue
                if not assume.at_most(var.first, dim) or not (
                    var.last is None or assume.at_most(dim, var.last)
                ):
                    declared = f"{var.first}..{'' if var.last is None else var.last}"
                    raise ShapeError(
                        f"{self.name}: input {name!r} has {var.name} = {assume.hint(dim)}, "
                        f"but the model takes {declared}."
                    )
                if not assume.equal(values.setdefault(var, dim), dim):
                    raise ShapeError(f"{self.name}: its symbol {var.name} cannot have two sizes.")
        return values


def _port(name: str, node: Node) -> Port:
    return Port(name, node.dtype, tuple(dim if isinstance(dim, int) else str(dim) for dim in node.shape))


class _Instance:
    """Makes nodes again, with `values` in place of the symbols."""

    def __init__(self, values: Mapping[Var, Dim], assume: Assumptions) -> None:
        self._values, self._assume = values, assume

    def of(self, node: Node, inputs: list[Node], shapes: Mapping[str, Shape]) -> Node:
        shape = self._fill(node.shape)
        if node.op is Op.INPUT:
            made = input_(node.attrs["name"], node.dtype, shapes[node.attrs["name"]])
        elif node.op is Op.INDEX:
            made = index(self._fill(node.attrs["value"]))
        else:
            made = make(node.op, *inputs, **{key: self._fill(value) for key, value in node.attrs.items()})
        if not all(map(self._assume.equal, made.shape, shape)):
            raise ShapeError(f"expected the shape {self._hints(shape)}, but found {self._hints(made.shape)}")
        if not all(self._assume.at_most(0, slack) for slack in (*made.shape, *slacks(made))):
            operand = f" to an operand of shape {self._hints(inputs[0].shape)}" if inputs else ""
            raise ShapeError(f"at these sizes, {made.op} cannot be applied{operand}")
        return reshape(made, shape)  # Equal dimensions may be spelled differently.

    def _fill(self, value: Any) -> Any:
        if isinstance(value, Type):
            return Type(value.dtype, self._fill(value.shape))
        if isinstance(value, tuple):
            return tuple(map(self._fill, value))
        if not isinstance(value, Expr):
            return value
        for atom in value.atoms():
            if isinstance(atom, Division):
                self._fill(atom.top)
                if not self._assume.at_most(1, self._fill(atom.bottom)):
                    raise ShapeError(f"at these sizes, the divisor in {atom} is not positive")
        return substitute(value, self._values)

    def _hints(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self._assume.hint, shape))


def slacks(node: Node) -> Iterator[Dim]:
    """Yields quantities that must not be negative, or the node would reach outside its operand."""
    attrs = node.attrs
    if node.op is Op.RESHAPE:
        yield from (node.size - node.inputs[0].size, node.inputs[0].size - node.size)
    elif node.op is Op.PAD:
        yield from (width for pair in attrs["widths"] for width in pair)
    elif node.op is Op.SLICE:
        ranges = zip(node.inputs[0].shape, attrs["starts"], attrs["sizes"], attrs["steps"], strict=True)
        for extent, start, size, step in ranges:
            yield from (start, 0 if size == 0 else extent - 1 - start - (size - 1) * step)
    elif node.op is Op.WINDOW:
        for axis, size, dilation in zip(attrs["axes"], attrs["sizes"], attrs["dilations"], strict=True):
            yield from (size - 1, node.inputs[0].shape[axis] - (size - 1) * dilation - 1)
