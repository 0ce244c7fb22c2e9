"""Turns calls into the instructions of a script, and finds on the way all that is unsupported in them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from onnx import FunctionProto, GraphProto, TensorProto

from glasswork.errors import ModelError, UnsupportedError
from glasswork.ir.graph import UniqueNames
from glasswork.onnx.calls import MOST_INLINED, OnnxCall, calls_of
from glasswork.onnx.messages import about
from glasswork.onnx.narrow import NarrowValues
from glasswork.onnx.operators import OPERATORS
from glasswork.onnx.operators.noise import draws
from glasswork.onnx.operators.writer import SCRIPTED, Writer
from glasswork.onnx.schemas import attributes_of, constant_of
from glasswork.onnx.script import Apply, Instruction, Script
from glasswork.onnx.subgraphs import captured_in, defined_in, rewritten
from glasswork.onnx.tensors import OnnxTensor, tensor_of, text
from glasswork.onnx.wire import check_nesting
from glasswork.program.source import SEED

# How many of the places that need one missing thing a message names.
_PLACES_SHOWN = 5


class Subgraph(NamedTuple):
    """Holds a subgraph, with the names that its values have in the script."""

    graph: GraphProto
    calls: Sequence[OnnxCall]


class MissingFeatures:
    """Collects the features that a model needs and Glasswork lacks, and where it needs each."""

    def __init__(self) -> None:
        self.places: dict[str, list[str]] = {}

    def add(self, what: str, place: str) -> None:
        self.places.setdefault(what, []).append(place)

    @contextmanager
    def at(self, place: str, title: str | None = None) -> Iterator[None]:
        with about(title or place):
            try:
                yield
            except UnsupportedError as error:
                self.add(str(error), place)

    def report(self) -> None:
        lines = []
        for what, places in self.places.items():
            more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
            lines.append(f"\n  {what}: {', '.join(places[:_PLACES_SHOWN])}{more}")
        if lines:
            raise UnsupportedError("it needs what Glasswork does not support:" + "".join(lines))


class ScriptBuilder:
    """Writes one script. A subgraph's values get new names from `values`, and so share the one scope."""

    def __init__(
        self, values: UniqueNames, opsets: Mapping[str, int], functions: Sequence[FunctionProto] = ()
    ) -> None:
        self.values, self.layers, self.missing = values, UniqueNames(), MissingFeatures()
        self.tensors: dict[str, OnnxTensor] = {}  # the used initialisers, and the results of Constants
        self.given_layers: dict[str, str] = {}  # of the tensors, and of the model's inputs
        self.bodies: dict[str, dict[str, Subgraph]] = {}  # by their call's layer, and their attribute
        self.narrow = NarrowValues()
        self._opsets, self._functions = opsets, functions
        self._initialisers: dict[str, TensorProto] = {}
        self._instructions: list[Instruction] = []
        self._trips: list[str] = []
        self._depth = 0

    def calls_in(self, graph: GraphProto, given: Sequence[str], opsets: Mapping[str, int]) -> list[OnnxCall]:
        """Returns the graph's calls, and notes its initialisers. `given` names values that no node makes."""
        self._initialisers |= {text(tensor.name): tensor for tensor in graph.initializer}
        self.narrow.declare_graph(graph)
        for sparse in graph.sparse_initializer:
            self.missing.add("a sparse tensor", f"initialiser {text(sparse.values.name)!r}")
        return calls_of(graph, self._functions, opsets, given, self.layers, self.values)

    def name_layers(self, values: Sequence[str]) -> None:
        self.given_layers |= {name: self.layers.claim(name) for name in values}

    def write(self, calls: Sequence[OnnxCall]) -> None:
        for call in calls:
            with self.missing.at(f"layer {call.layer!r}", call.title):
                if call.name == "Constant":
                    name = call.outputs[0]
                    self.tensors[name], self.given_layers[name] = constant_of(call), call.layer
                    if "value" in call.attributes:
                        self.narrow.declare_tensor(name, call.attributes["value"].t)
                else:
                    self._write_call(call, attributes_of(call))

    def finish(self, results: Sequence[str]) -> Script:
        used = {*results, *(name for instruction in self._instructions for name in instruction.reads)}
        for name in filter(used.__contains__, self._initialisers):
            with self.missing.at(f"initialiser {name!r}"):
                self.tensors[name] = tensor_of(self._initialisers[name])
        return Script(self._instructions, results)

    def _write_call(self, call: OnnxCall, attributes: Mapping[str, Any]) -> None:
        function: Any = OPERATORS[call.name].build if call.name in OPERATORS else None
        is_narrow = self.narrow.concerns(call, attributes)
        if call.name not in SCRIPTED and not is_narrow:
            seeds = [SEED.name, *self._trips] if draws(call) else []
            reads = [*seeds, *call.inputs]
            self._instructions.append(Apply(call, reads, call.outputs, function, attributes, len(seeds)))
            return
        subgraph = partial(self._subgraph, call)
        writer = Writer(call, self._instructions, self.values, self.layers, self._trips, subgraph)
        if is_narrow:
            self._instructions.append(self.narrow.adapt(writer, function, attributes))
            return
        results = function(writer, *call.inputs, **attributes)
        writer.assign(call.outputs, [results] if isinstance(results, str) else results)

    def _subgraph(self, call: OnnxCall, graph: GraphProto, arguments: Sequence[str]) -> list[str]:
        check_nesting(self._depth + 1)
        if len(self._instructions) > MOST_INLINED:
            raise ModelError("its subgraphs expand to too many nodes")
        tensors = [text(tensor.name) for tensor in graph.initializer]
        inputs = [name for info in graph.input if (name := text(info.name)) not in tensors]
        if len(inputs) != len(arguments):
            raise ModelError(f"expected {len(arguments)} input(s) of its subgraph, but found {len(inputs)}")
        names = {name: self.values.claim(name) for name in defined_in(graph)}
        names |= zip(inputs, arguments, strict=True)
        given = [*captured_in(graph), *arguments, *(names[name] for name in tensors)]
        given += [text(sparse.values.name) for sparse in graph.sparse_initializer]
        attributes = [name for name, x in call.attributes.items() if x.HasField("g") and x.g == graph]
        graph = rewritten(graph, lambda name: names.get(name, name))
        calls = self.calls_in(graph, given, {**self._opsets, call.domain: call.opset or 0})
        self.bodies.setdefault(call.layer, {}).update(dict.fromkeys(attributes, Subgraph(graph, calls)))
        self.name_layers([names[name] for name in tensors])
        self._depth += 1
        self.write(calls)
        self._depth -= 1
        results = [text(info.name) for info in graph.output]
        self.narrow.check_absent(results)
        return results
