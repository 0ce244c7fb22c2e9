"""Asks a model's front end for graphs: those of one segment, or those of a call that has a state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from glasswork.engine.graphs.index import GraphIndex
from glasswork.engine.pairing import StateForm
from glasswork.engine.shapes import Inputs
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions, Guard
from glasswork.ir.index import Dim, Shape, Var, as_var, stride, substitute, variables
from glasswork.program.domain import UNBOUNDED, Box, Range, Sizes
from glasswork.program.segments import Entry, SpecialisedArray
from glasswork.program.source import SEED, Segment, Signature, Source
from glasswork.support.cache import Cache, make_key

SPARE = "spare_rows_"  # the symbol for the room that is left in a state's buffers after a call

_ANY, _POSITIVE, _FIXED = Range(0, UNBOUNDED), Range(1, UNBOUNDED), (Range(0, 0), Range(1, 1))


class SegmentImporter:
    """Gives the graphs of a model's first segment, which for most is all of it, or of the one at `entry`."""

    def __init__(
        self, cache: Cache, source: Source, entry: Entry | None, signature: Signature, key: str = ""
    ) -> None:
        """A `key` tells apart those with the same entry."""
        self.source, self.entry, self.inputs = source, entry, Inputs(source.name, signature.inputs)
        self.key = key + (entry.key if entry else "")
        self.index = GraphIndex(cache, make_key(source.key, source.libraries, self.key))

    def segment(self, sizes: Mapping[str, Dim], assume: Assumptions) -> Segment:
        """Returns the graph. If it needs some symbols to be equal, it is built again with one for all."""
        given, before = sizes, len(assume.guards)
        while True:
            with self.inputs.explaining(sizes):
                segment = self.source.segment(self.entry, self.inputs.shapes(sizes), assume)
            if not (solved := _solve_equations(assume.guards[before:], sizes, assume)):
                return segment
            sizes = {name: substitute(dim, solved) for name, dim in sizes.items()}
            del assume.guards[before:]
            for name, dim in sizes.items():
                assume.equal(given[name], dim)


class StateImporter(SegmentImporter):
    """Gives the first segment's graphs with their caches in place. One input stands for each group."""

    def __init__(self, cache: Cache, source: Source, signature: Signature, form: StateForm) -> None:
        self._form, self._signature = form, signature
        kept = {name for _, name in form.pairs}
        ports = {port.name: port for port in signature.inputs}
        given = [port for port in signature.inputs if port.name not in kept]
        firsts = [replace(ports[names[0]], shape=axes.declared) for axes, names in form.groups]
        super().__init__(cache, source, None, Signature((*given, *firsts), ()), repr(form))
        self.lengths = {
            symbol
            for axes, (name, *_) in form.groups
            for axis in axes.lengths
            for symbol in self.inputs.symbols(name, axis)
        }

    def box(self, sizes: Sizes) -> Box:
        """Returns the sizes that one plan should serve, for a model whose state grows.

        Every size will vary, so it is a symbol from the start. Only sizes of 1 stay fixed, which gives a
        single token and a single sample their own plan.
        """
        return {
            name: _ANY if name in self.lengths else _POSITIVE if size > 1 or name == SPARE else _FIXED[size]
            for name, size in sizes.items()
        }

    def segment(self, sizes: Mapping[str, Dim], assume: Assumptions) -> Segment:
        from glasswork.passes.caches import append_in_place, without_unchanged

        shapes = self._form.spread(self.inputs.shapes(sizes))
        with self.inputs.explaining(sizes):
            segment = self.source.segment(None, shapes, assume)
            if segment.handover and self._form.flags:
                segment = self._with_flags(shapes, assume)
        if segment.handover:
            return segment
        pairs = dict(self._form.pairs)
        graph, growth = without_unchanged(segment.graph, pairs), None
        if SPARE in sizes:
            graph, growth = append_in_place(graph, pairs, sizes[SPARE], assume)
        return segment._replace(graph=graph, growth=growth)

    def _with_flags(self, shapes: Mapping[str, Shape], assume: Assumptions) -> Segment:
        """Builds the model knowing its flags, so that each branch of a merged decoder is one graph."""
        shapes = {**shapes, SEED.name: (2,)}
        ports = [*self._signature.inputs, *[SEED] * self._signature.draws]
        known = {
            name: SpecialisedArray(DType.bool, (1,) * len(shapes[name]), (0,), bytes([value]))
            for name, value in self._form.flags
        }
        arrays = {x.name: (x.dtype, len(shapes[x.name])) for x in ports if x.name not in known}
        entry = Entry(0, {port.name: port.name for port in ports}, arrays, known, {})
        return self.source.segment(entry, shapes | dict.fromkeys(known, ()), assume)


def _solve_equations(
    guards: Sequence[Guard], sizes: Mapping[str, Dim], assume: Assumptions
) -> dict[Var, Dim]:
    """Returns a number or another symbol for each symbol that the guards tie to one.

    Sizes that are equal now are joined only if that settles an equation, since they may be so by chance.
    """
    symbols = [var for dim in dict.fromkeys(sizes.values()) if (var := as_var(dim))]
    solved: dict[Var, Dim] = {}
    for guard in guards:
        dim = substitute(guard.dim, solved)
        own = [var for var in symbols if var in variables(dim)]
        if guard.relation != "==" or not variables(guard.dim) <= set(symbols):
            continue
        firsts = {assume.hint(var.expr): var.expr for var in reversed(own)}
        values: dict[Var, Dim] = {var: firsts[assume.hint(var.expr)] for var in own}
        if len(own) == 1 and isinstance(stride(dim, own[0]), int):
            values[own[0]] = assume.hint(own[0].expr)
        if substitute(dim, values) == 0:
            solved = {var: substitute(value, values) for var, value in solved.items()} | values
    return {var: value for var, value in solved.items() if value != var.expr}
