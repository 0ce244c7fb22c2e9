"""Runs a model on the reference device.

It interprets the graph just as the front end builds it for the sizes at hand: no symbols, no rules and
no cache, so that it shares as little as it can with what it is to check.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from glasswork.engine.relay import Relay
from glasswork.engine.runner import Call
from glasswork.engine.seeded import Tables, find_tables
from glasswork.engine.shapes import Inputs
from glasswork.errors import OutOfMemoryError
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.op import Op
from glasswork.program.domain import Box, Sizes, is_point, largest
from glasswork.program.segments import Entry, Handover
from glasswork.program.source import Source, Span, signature_of
from glasswork.reference import interpret
from glasswork.support.lock import compiling


class _Bound(NamedTuple):
    graph: Graph
    weights: Mapping[str, Array]
    handover: Handover | None

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return interpret(self.graph, {**self.weights, **arrays})
        except MemoryError as error:
            raise OutOfMemoryError(f"the reference device ran out of memory. {error}") from None


class ReferenceRunner:
    def __init__(self, source: Source) -> None:
        self._source = source
        with compiling:
            self.signature = source.signature()
        self.inputs = Inputs(source.name, self.signature.inputs)
        # Only the latest graph is kept: building one costs little beside interpreting it.
        self._latest: tuple[Sizes, _Bound] | None = None
        self.relay = Relay(source.name, self._segment)

    def prepare(self, box: Box) -> None:
        if is_point(box):
            self._build(largest(box))

    def bind(self, sizes: Sizes) -> Call:
        return partial(self._run, sizes)

    def tables(self, sizes: Sizes) -> Tables:
        return find_tables(self._build(sizes).graph)

    def _run(self, sizes: Sizes, arrays: Mapping[str, Array]) -> dict[str, Array]:
        return self.relay.run(self._build(sizes), arrays)

    def _build(self, sizes: Sizes) -> _Bound:
        latest = self._latest
        if latest is None or latest[0] != sizes:
            latest = self._latest = (sizes, self._segment(None, sizes))
        return latest[1]

    def _segment(self, entry: Entry | None, sizes: Sizes) -> _Bound:
        inputs = Inputs(self._source.name, signature_of(entry).inputs) if entry else self.inputs
        with compiling:
            graph, data, handover = self._source.segment(entry, inputs.shapes(sizes), Assumptions())
            return _Bound(graph, view_weights(self._source, graph, data), handover)


def view_weights(source: Source, graph: Graph, data: Mapping[str, Span | bytes]) -> dict[str, Array]:
    weights = {}
    for node in graph.nodes:
        if node.op is Op.WEIGHT:
            place = data[node.attrs["name"]]
            raw = source.read(place) if isinstance(place, Span) else np.frombuffer(place, np.uint8)
            weights[node.attrs["name"]] = raw.view(node.dtype.numpy).reshape(node.shape)  # type: ignore[arg-type]
    return weights
