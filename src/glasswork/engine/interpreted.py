"""Runs graphs on the reference device.

It interprets a graph just as the front end builds it. For a model that is for the sizes at hand: no symbols,
no rules and no cache, so that it shares as little as it can with what it is to check.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache, partial
from types import MappingProxyType

from glasswork.engine.pairing import Pairs, Shapes, StateForm, measure_widths
from glasswork.engine.relay import Bound
from glasswork.engine.seeded import Tables, find_tables
from glasswork.engine.shapes import Inputs
from glasswork.engine.state import StateCall
from glasswork.errors import OutOfMemoryError
from glasswork.execute.steps import Functions
from glasswork.execute.weights import Data, Files, weight_bytes
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.op import Op
from glasswork.program.domain import Box, Sizes, is_point, largest
from glasswork.program.segments import Entry
from glasswork.program.source import Segment, Source, signature_of
from glasswork.reference import interpret
from glasswork.reference.rounding import nudged, quantisers
from glasswork.support.lock import compiling

_GRAPHS_KEPT = 16  # To build one again costs little beside interpreting it.


class ReferencePlanner:
    def __init__(self, source: Source, nudge: float = 0.0) -> None:
        """A `nudge` moves each value before it is rounded to a code."""
        self.source, self._nudge = source, nudge
        with compiling:
            self.signature = source.signature()
        self.inputs = Inputs(source.name, self.signature.inputs)
        self._weights: dict[str, Array] = {}  # Each is read once, for all shapes.
        self._segment = lru_cache(_GRAPHS_KEPT)(partial(_import, source, self.inputs))

    def prepare(self, box: Box) -> None:
        if is_point(box):
            self.tables(largest(box))

    def check_build(self) -> None:
        """Does nothing, since nothing is compiled."""

    def bind(self, entry: Entry | None, sizes: Sizes) -> Bound:
        segment, weights = partial(self._segment, entry, *sizes.items()), self._weights
        graph, data, handover, _ = segment()
        unread = {x.attrs["name"] for x in graph.nodes if x.op is Op.WEIGHT} - weights.keys()
        weights |= {name: weight_bytes(data[name], self.source) for name in unread}
        return Bound(
            lambda arrays: interpret_graph(nudged(segment().graph, self._nudge), None, weights, arrays),
            handover,
        )

    def graph(self, entry: Entry | None, sizes: Sizes) -> Graph:
        return self._segment(entry, *sizes.items()).graph

    def may_quantise(self, sizes: Sizes) -> bool:
        """Tells whether the model may round values to codes. Later segments are unknown before it runs."""
        first = self._segment(None, *sizes.items())
        return bool(first.handover or quantisers(first.graph))

    def bind_state(self, form: StateForm, shapes: Shapes) -> StateCall:
        """Returns a call in which each output replaces its input whole, just as the model has it."""
        run, handover = self.bind(None, self.inputs.sizes(form.spread(shapes)))
        return StateCall(lambda arrays, _: run(arrays), handover, {}, 0)

    def widths(self, pairs: Pairs, shapes: Shapes) -> Mapping[str, int]:
        with compiling:
            return measure_widths(self.source, pairs, shapes)

    def tables(self, sizes: Sizes) -> Tables:
        return find_tables(self._segment(None, *sizes.items()).graph)


def _import(source: Source, first: Inputs, entry: Entry | None, *sizes: tuple[str, int]) -> Segment:
    inputs = Inputs(source.name, signature_of(entry).inputs) if entry else first
    with compiling, inputs.explaining(dict(sizes)):
        return source.segment(entry, inputs.shapes(dict(sizes)), Assumptions())


def interpret_graph(
    graph: Graph,
    source: Files | None,
    data: Data,
    inputs: Mapping[str, Array],
    sizes: Sizes | None = None,
    functions: Functions = MappingProxyType({}),
) -> dict[str, Array]:
    try:
        return interpret(graph, {**view_weights(source, graph, data), **inputs}, sizes, functions)
    except MemoryError as error:
        raise OutOfMemoryError(f"the reference device ran out of memory. {error}") from None


def view_weights(source: Files | None, graph: Graph, data: Data) -> dict[str, Array]:
    nodes = {node.attrs["name"]: node for node in graph.nodes if node.op is Op.WEIGHT}
    return {
        name: weight_bytes(data[name], source).view(node.dtype.numpy).reshape(node.shape)  # type: ignore[arg-type]
        for name, node in nodes.items()
    }
