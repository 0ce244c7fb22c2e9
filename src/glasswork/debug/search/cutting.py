"""Cuts parts out of one graph of an ONNX model: the main one, a branch, or one trip of a loop's body.

An edge that is cut gets the value that it had in the run, by the oracle: as an input if it depends on the
model's inputs, and else as an initialiser, since an operator may need to know it while it is compiled.
An edge that holds a sequence or a type of under 8 bits is never cut: a part takes its maker along.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from glasswork.debug.search.parts import Submodel, portable
from glasswork.execute.weights import weight_bytes
from glasswork.ir.dtype import Array
from glasswork.onnx.calls import OnnxCall
from glasswork.onnx.model import ParsedModel
from glasswork.onnx.scripting import Subgraph
from glasswork.onnx.source import OnnxSource, open_model
from glasswork.onnx.subgraphs import captured_by
from glasswork.program.source import Port, Source

# It runs a model on these inputs, and returns the values that count as right.
Oracle: TypeAlias = Callable[[Source, Mapping[str, Array]], Mapping[str, object]]

_OF_SHAPES = ("Shape", "Size")  # A part has fixed shapes, so their results do not vary.


@dataclass(frozen=True, eq=False)
class Cutter:
    source: OnnxSource
    oracle: Oracle
    values: Mapping[str, Array]  # on each edge that can be cut, in this graph and those around it
    varying: frozenset[str]  # the edges that depend on the model's inputs
    calls: Sequence[OnnxCall] = ()  # that the results depend on, in order
    results: Collection[str] = ()
    outer: Sequence[OnnxCall] = ()  # the calls of the graphs around this one
    path: tuple[str, ...] = ()  # the branches and trips that lead here, in words

    @staticmethod
    def of_model(source: OnnxSource, feeds: Mapping[str, Array], oracle: Oracle) -> Cutter:
        model, values = source.model, dict[str, Array]()
        for port in model.signature.inputs:
            values[port.name] = feeds[port.name].view(port.numpy)
        for name, x in model.tensors.items():
            dtype = Port(name, x.dtype, None, format=x.format.name if x.format else None).numpy
            values[name] = weight_bytes(x.data, source).view(dtype).reshape(x.shape)
        outside = Cutter(source, oracle, values, frozenset(feeds))
        return outside.running(portable(model, model.calls), [port.name for port in model.signature.outputs])

    @property
    def model(self) -> ParsedModel:
        return self.source.model

    def part(self, calls: Sequence[OnnxCall]) -> Submodel:
        """Returns a submodel whose outputs are the results, and whatever only the other calls read."""
        part = self._without_outputs(calls)
        wanted = set(self.results) | (set(_reads(self.calls)) - set(_reads(part.calls)))
        made = (name for call in calls for name in call.outputs if name in wanted and name in self.values)
        return part._replace(outputs={name: self.values[name] for name in made})

    def given(self, values: Mapping[str, Array], *, vary: bool) -> Cutter:
        """Returns a cutter that has further values."""
        return replace(
            self, values={**self.values, **values}, varying=self.varying.union(values if vary else ())
        )

    def running(self, calls: Sequence[OnnxCall], results: Collection[str]) -> Cutter:
        """Returns a cutter for other calls, which read this one's values. It runs them on the oracle."""
        live, varying = _leading_to(results, calls), set(self.varying)
        for call in live:
            if call.name not in _OF_SHAPES and not varying.isdisjoint(_reads([call])):
                varying.update(call.outputs)
        edges = {*results, *_reads(live)}
        made = [name for call in live for name in call.outputs if name in edges]
        own = {call.layer for call in live}
        outer = [*self.outer, *(call for call in self.calls if call.layer not in own)]
        inner = replace(self, varying=frozenset(varying), calls=live, results=results, outer=outer)
        return replace(inner, values={**self.values, **inner._evaluate(made)})

    def inside(self, body: Subgraph, place: str) -> Cutter:
        """Returns a cutter for a subgraph, whose inputs this one has been `given`."""
        inner = self.running(portable(self.model, body.calls), [info.name for info in body.graph.output])
        return replace(inner, path=(*self.path, place))

    def _without_outputs(self, calls: Sequence[OnnxCall]) -> Submodel:
        layers, uncut, kept = {call.layer for call in calls}, set[str](), []
        for call in reversed([*self.outer, *self.calls]):
            if call.layer in layers or not uncut.isdisjoint(call.outputs):
                uncut.update(name for name in _reads([call]) if name not in self.values)
                kept.append(call)
        kept.reverse()
        made = {name for call in kept for name in call.outputs}
        cut = {name: self.values[name] for name in _reads(kept) if name not in made}
        inputs = {name: x for name, x in cut.items() if name in self.varying}
        return Submodel(self.model, kept, inputs, {k: x for k, x in cut.items() if k not in inputs}, {})

    def _evaluate(self, names: Sequence[str]) -> dict[str, Array]:
        """Returns the oracle's values for those of the edges that can be cut, or are the model's outputs."""
        narrow = {port.name: port.numpy for port in self.model.signature.outputs if port.format}
        names = [name for name in names if name in narrow or name not in self.model.narrow]
        if not names:
            return {}
        part = self._without_outputs(self.calls)._replace(untyped=names)
        with tempfile.TemporaryDirectory(prefix="glasswork-") as folder:
            part.save(path := Path(folder, "model.onnx"))
            found = self.oracle(open_part(path, self.source.name), part.inputs)
        arrays = {name: x for name, x in found.items() if isinstance(x, np.ndarray)}
        return {name: x.view(narrow[name]) if name in narrow else x for name, x in arrays.items()}


def open_part(path: Path, name: str) -> Source:
    """Opens a saved part. Its messages name the model, since its own file is a temporary one."""
    source = open_model(path)
    source.name, source.takes_untyped_outputs = name, True
    return source


def _reads(calls: Iterable[OnnxCall]) -> list[str]:
    return [name for x in calls for name in (*x.inputs, *captured_by(x.attributes.values())) if name]


def _leading_to(results: Collection[str], calls: Sequence[OnnxCall]) -> list[OnnxCall]:
    needed, live = set(results), []
    for call in reversed(calls):
        if not needed.isdisjoint(call.outputs):
            needed.update(_reads([call]))
            live.append(call)
    return live[::-1]
