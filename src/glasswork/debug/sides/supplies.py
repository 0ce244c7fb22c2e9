"""Supplies the weights and inputs of two recorded graphs: the user's where given, and else seeded.

A name with one type gets one array, so the two sides see the same data. A segment of the user's model gets
the inputs that it has in a run of that model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from glasswork.debug.sides.reaching import Arrival, find_arrivals
from glasswork.debug.sides.stand_ins import StandIns
from glasswork.engine.arrays import restore_type
from glasswork.engine.interpreted import view_weights
from glasswork.engine.seeded import seeded_feeds
from glasswork.engine.shapes import Inputs
from glasswork.errors import Error, InputError, UnsupportedError
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, as_var, evaluate
from glasswork.ir.node import Node, variables_in
from glasswork.ir.op import PARAMETERS, Op
from glasswork.program.domain import Sizes
from glasswork.program.segments import Entry
from glasswork.program.source import SEED, Segment, Source, signature_of
from glasswork.support.wording import count, listing, shape_text
from glasswork.trace.model import Compilation, Trace


class RunData:
    def __init__(self, model: Source | None, given: Mapping[str, Array]) -> None:
        self._model, self._given = model, given
        self._arrays: dict[tuple[object, ...], Array] = {}
        self._real: dict[str, Array] = {}  # the model's weights
        self._origins: defaultdict[tuple[str, Op], set[str]] = defaultdict(set)
        self._shapes: dict[str, tuple[int, ...]] = {name: array.shape for name, array in given.items()}
        self._has_stand_ins = False
        self.arrivals: Sequence[Arrival] | None = None  # if the model has several segments

    def locate(self, side: str, trace: Trace, number: int) -> None:
        """Finds where the first side's compilation belongs in the model, if that has several segments."""
        if self._model and self.arrivals is None and (start := _start_of(self._model, trace, number)):
            graph = start.graph.to_ir()
            if self._build(self._model, None, graph, _recorded_sizes(start)).handover:
                feeds = seeded_feeds(graph, self.sizes(side, start, graph)) | dict(self._given)
                feeds.pop(SEED.name, None)
                recorded = trace.compilations[number].graph.to_ir()
                self.arrivals = find_arrivals(self._model, feeds, recorded)
                self._given = self.arrivals[0].feeds if self.arrivals else {}
                self._shapes = {name: array.shape for name, array in self._given.items()}
        if self.arrivals is not None and not self.arrivals:
            raise UnsupportedError("the model does not reach this segment. Give --input that leads to it.")

    def graph(self, compilation: Compilation) -> Graph:
        """Returns the recorded graph, or rebuilds it from its model if the trace left out literals."""
        recorded = compilation.graph
        graph, lacks_literals = recorded.to_ir(), any(node.omitted for node in recorded.nodes.values())
        if self._model:
            entry = self.arrivals[0].entry if self.arrivals else None
            own = self._build(self._model, entry, graph, self._known_sizes(compilation)).graph
            if lacks_literals and self._model.key == compilation.request.subject.hash:
                return own
        self._has_stand_ins |= lacks_literals
        return graph

    def sizes(self, side: str, compilation: Compilation, graph: Graph) -> Sizes:
        """Returns the sizes of the given inputs, else the other side's, else the recorded ones."""
        sizes = dict(self._known_sizes(compilation))
        for node in sorted(graph.inputs, key=lambda node: node.attrs["name"] in self._given):
            for dim, size in zip(node.shape, self._shapes.get(node.attrs["name"], ()), strict=False):
                if var := as_var(dim):
                    sizes[var.name] = size
        for node in graph.inputs:
            name, shape = node.attrs["name"], _shape(node, sizes)
            self._shapes.setdefault(name, shape)
            if name in self._given and self._given[name].shape != shape:
                found = f"input {name!r} has shape {shape_text(self._given[name].shape)}"
                raise InputError(f"{found}, but {side} was compiled for {shape_text(node.shape)}.")
        return sizes

    def data(self, side: str, graph: Graph, sizes: Sizes) -> tuple[dict[str, Array], dict[str, Array]]:
        """Returns the weights and the inputs."""
        stand_ins = StandIns(graph, sizes)
        found: dict[Op, dict[str, Array]] = {op: {} for op in PARAMETERS}
        for node in (node for node in graph.nodes if node.op in PARAMETERS):
            name, shape = node.attrs["name"], _shape(node, sizes)
            real = (self._real if node.op is Op.WEIGHT else self._given).get(name)
            real = None if real is None else restore_type(real, node.dtype.numpy)
            fits = real is not None and (real.dtype, real.shape) == (node.dtype.numpy, shape)
            if (key := (node.op, name, node.dtype, shape)) not in self._arrays:
                self._arrays[key] = real if real is not None and fits else stand_ins.of(node)
            self._origins["real" if fits else "seeded", node.op].add(name)
            found[node.op][name] = self._arrays[key]
        if self._model and found[Op.WEIGHT] and self._origins["real", Op.WEIGHT].isdisjoint(found[Op.WEIGHT]):
            wanted = listing(map(repr, found[Op.WEIGHT]), most=3)
            raise InputError(
                f"{self._model.name}: expected the weights of {side} ({wanted}), but it has none."
            )
        return found[Op.WEIGHT], found[Op.INPUT]

    def describe(self) -> str:
        parts = []
        for op, real in (
            (Op.WEIGHT, "the model's"),
            (Op.INPUT, "the segment's own" if self.arrivals else "the given"),
        ):
            seeded = self._origins["seeded", op]
            if self._origins["real", op]:
                but = f" ({count(len(seeded), 'other')} seeded: {listing(sorted(seeded), most=3)})"
                parts.append(f"{real} {op}s" + but * bool(seeded))
            elif seeded:
                parts.append(f"seeded {op}s")
        return listing(parts + ["stand-ins for large literals"] * self._has_stand_ins) if parts else "no data"

    def _known_sizes(self, compilation: Compilation) -> Sizes:
        return {**_recorded_sizes(compilation), **(self.arrivals[0].sizes if self.arrivals else {})}

    def _build(self, model: Source, entry: Entry | None, recorded: Graph, sizes: Sizes) -> Segment:
        """Builds a segment at the recorded shapes, since its folded weights may depend on them."""
        shapes = {node.attrs["name"]: node.shape for node in recorded.inputs}
        if entry:  # The numbers that it is specialised on are no inputs, and may be symbols.
            dims: dict[str, Dim] = {**sizes, **{var.name: var.expr for var in variables_in(recorded.nodes)}}
            shapes = Inputs(model.name, signature_of(entry).inputs).shapes(dims) | shapes
        elif not set(names := [port.name for port in model.signature().inputs]) <= set(shapes):
            expected, found = (listing(map(repr, each)) for each in (shapes, names))
            raise InputError(f"{model.name}: expected the recorded inputs {expected}, but found {found}.")
        try:
            segment = model.segment(entry, shapes, Assumptions(sizes))
        except Error as error:
            raise InputError(f"{str(error).rstrip('.')}. Is this the model that was recorded?") from None
        self._real |= view_weights(model, segment.graph, segment.weights)
        return segment


def _start_of(model: Source, trace: Trace, number: int) -> Compilation | None:
    """Returns the nearest compilation that takes the model's inputs. It tells their shapes."""
    names = {port.name for port in model.signature().inputs}
    for compilation in (*trace.compilations[number::-1], *trace.compilations[number + 1 :]):
        graph = compilation.graph
        if {graph.nodes[k].name for k in graph.inputs} - {SEED.name} == names:
            return compilation
    return None


def _recorded_sizes(compilation: Compilation) -> Sizes:
    plan = timed[0] if (timed := compilation.step_seconds()) else compilation.plan
    return plan.sizes if plan else {}


def _shape(node: Node, sizes: Sizes) -> tuple[int, ...]:
    return tuple(evaluate(extent, sizes) for extent in node.shape)
