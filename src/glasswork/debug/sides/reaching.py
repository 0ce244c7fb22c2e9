"""Runs a model of several segments on the reference device, to find the inputs of one that was recorded.

A trace does not say where in the model a compilation belongs. It is recognised by the names and shapes of its
inputs and outputs, and by its layers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from glasswork.debug.sides.rebuilding import check_sizes
from glasswork.engine.draws import FIXED_SEED
from glasswork.engine.interpreted import ReferencePlanner
from glasswork.engine.model import Model
from glasswork.engine.relay import Bound
from glasswork.errors import ShapeError
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.index import evaluate
from glasswork.ir.op import Op
from glasswork.program.domain import Sizes
from glasswork.program.segments import Entry
from glasswork.program.source import Source


class Arrival(NamedTuple):
    """Describes one run of a segment. A loop makes one for each trip."""

    entry: Entry | None
    sizes: Sizes
    feeds: Mapping[str, Array]
    # Its other inputs, each with the output of the run before that it is. Each side carries its own.
    carried: Mapping[str, str]
    trip: int  # among all the runs that start at this place


def find_arrivals(model: Source, feeds: Mapping[str, Array], recorded: Graph) -> list[Arrival]:
    """Returns the runs of the recorded graph in a call of the model."""
    planner, arrivals = ReferencePlanner(model), list[Arrival]()
    last: dict[str, Array] = {}  # the outputs of the latest arrival
    trips = Counter[int | None]()

    def bind(entry: Entry | None, sizes: Sizes) -> Bound:
        bound, is_recorded = (
            planner.bind(entry, sizes),
            _stands_for(recorded, planner.graph(entry, sizes), sizes),
        )

        def run(arrays: Mapping[str, Array]) -> dict[str, Array]:
            outputs = bound.run(arrays) if bound.handover else {}
            trips[place := entry.place if entry else None] += 1
            if is_recorded:
                names = {id(array): name for name, array in last.items()}
                carried = {name: names[id(x)] for name, x in arrays.items() if id(x) in names}
                others = {name: x for name, x in arrays.items() if name not in carried}
                arrivals.append(Arrival(entry, sizes, others, carried, trips[place]))
                last.update(outputs)
            return outputs

        return Bound(run, bound.handover)

    Model(planner, bind).run(feeds, seed=FIXED_SEED)
    return arrivals


def have_same_ports(a: Graph, b: Graph, sizes: Sizes) -> bool:
    """Tells whether both graphs run at these sizes, with inputs and outputs of the same names and types."""
    try:
        for graph in (a, b):
            check_sizes(graph, sizes)
    except ShapeError:
        return False
    return _ports(a, sizes) == _ports(b, sizes)


def _stands_for(recorded: Graph, built: Graph, sizes: Sizes) -> bool:
    """Tells whether they are one segment. Either may have more layers, for its symbols or after an edit."""
    fewer, more = sorted(map(_layers, (recorded, built)), key=len)
    return fewer <= more and have_same_ports(recorded, built, sizes)


def _layers(graph: Graph) -> set[str]:
    return {layer for node, layers in graph.layers.items() if node.op is not Op.CONSTANT for layer in layers}


def _ports(graph: Graph, sizes: Sizes) -> list[dict[str, object]]:
    sides = {node.attrs["name"]: node for node in graph.inputs}, graph.outputs
    return [
        {name: (node.dtype, [evaluate(dim, sizes) for dim in node.shape]) for name, node in side.items()}
        for side in sides
    ]
