"""Picks the plan for any sizes of a model's inputs: one in memory, else one on disk, else a new one.

The first sizes get a plan of their own. The next is for all the sizes that can vary, so a model settles on
two plans however many shapes it sees. Within a process, sizes keep the plan that they had.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from itertools import chain

from glasswork.devices.cpu.llvm import release_compiler
from glasswork.engine.engine import Engine, GraphKey
from glasswork.engine.graphs.generalising import choose_box
from glasswork.engine.graphs.importers import SPARE, SegmentImporter, StateImporter
from glasswork.engine.graphs.index import GuardedGraph
from glasswork.engine.pairing import Pairs, Shapes, StateForm, measure_widths
from glasswork.engine.plan import EnginePlan, Tuner, Visit, is_watched
from glasswork.engine.recording.switch import find_recorder, open_journal
from glasswork.engine.relay import Bound
from glasswork.engine.seeded import Tables, find_tables
from glasswork.engine.state import StateCall
from glasswork.engine.tactics import Tactics, describe_target
from glasswork.engine.weights import WeightSet
from glasswork.errors import ShapeError, StrictError
from glasswork.ir.choices import Forms
from glasswork.ir.graph import UNNAMED, owner_of
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate
from glasswork.program.domain import (
    Box,
    Domain,
    Sizes,
    dims,
    is_point,
    middle,
    point,
    split_zeros,
    uncovered,
)
from glasswork.program.observing import Origin
from glasswork.program.segments import Entry
from glasswork.program.source import Signature, Source, signature_of
from glasswork.support.builds import describe_other_build
from glasswork.support.cache import make_key
from glasswork.support.console import warn
from glasswork.support.lock import compiling
from glasswork.support.memo import forget_kernels, remember

_ENTRIES_REMEMBERED = 1024  # A number that a segment is specialised on may be new in every call.


class SegmentPlan(EnginePlan):
    """Runs a segment of a model, over a domain of sizes."""

    def __init__(
        self, planner: Planner, importer: SegmentImporter, guarded: GuardedGraph, sizes: Sizes
    ) -> None:
        self.importer, self.entry, self.sizes = importer, importer.entry, sizes  # It serves these sizes.
        self.domain, self.tables, self.handover = guarded.domain, guarded.tables, guarded.handover
        self.growth = guarded.growth
        is_part = guarded.handover is not None or bool(importer.key)
        donated = tuple(sorted(self.growth.axes)) if self.growth else ()
        super().__init__(
            planner.engine,
            GraphKey(guarded.hash, donated, is_part, planner.unknown_layers() if is_part else ()),
            lambda: importer.segment(dims(guarded.domain.box), Assumptions(sizes)).graph,
            planner.origin_of(importer.entry, sizes),
            planner.weights,
            planner.tuner,
            is_resident=planner.is_resident or bool(guarded.handover) or isinstance(importer, StateImporter),
        )
        self.weights.data |= guarded.weights

    def is_stored(self) -> bool:
        return self.program.names_devices or (super().is_stored() and self.importer.index.holds(self.domain))


class Planner:
    """Holds the plans of all of a model's segments, over one set of weights."""

    is_resident = False  # whether the model's own outputs stay on the GPU too

    def __init__(self, source: Source, engine: Engine, tuner: Tuner) -> None:
        self.source, self.engine, self.tuner, self.weights = source, engine, tuner, WeightSet(source)
        path = os.path.abspath(source.name) if os.path.isfile(source.name) else None
        self.origin = Origin(source.name, path, source.key, libraries=source.libraries)
        find_recorder(engine.options)  # A trace that cannot be written is said before any work is done.
        self.signature = self._signature()
        self._first = SegmentImporter(engine.cache, source, None, self.signature)
        self.inputs = self._first.inputs
        self._with_state: dict[StateForm, StateImporter] = {}
        # By the key of their importer. A list is replaced and never changed, so reading needs no lock.
        self._plans: dict[str, list[SegmentPlan]] = {}

    @property
    def plans(self) -> list[SegmentPlan]:
        """Returns the plans of the first segment."""
        return self._plans.get("", [])

    def resident(self) -> Planner:
        """Returns a planner with the same engine and weights, whose plans leave their results on the GPU."""
        twin = copy(self)
        twin.is_resident, twin._plans = True, {}
        return twin

    def origin_of(self, entry: Entry | None, sizes: Sizes) -> Origin:
        return self.origin._replace(sizes=sizes, resumes_at=(entry and entry.layer) or None)

    def unknown_layers(self) -> tuple[str, ...]:
        """Returns the layers with forced choices that are nowhere in the model, even in a branch."""
        names = self.signature.names | {UNNAMED}
        return tuple(sorted(x for x in self.engine.forced.layers if owner_of(x, names) not in names))

    def prepare(self, box: Box) -> None:
        for plan in self.cover(box):
            if self.engine.place.can_run:
                plan.link(self.weights)

    def check_build(self) -> None:
        build = self.engine.describe_build(self.source.libraries)
        if other := describe_other_build(self.engine.cache, self.source.key, build):
            raise StrictError(
                f"{self.source.name}: the cache was built with {other}, and `strict` forbids compiling after "
                "load. Fill the cache under the same settings as the load."
            )

    def bind(self, entry: Entry | None, sizes: Sizes) -> Bound:
        """Returns a segment's function. A watched call must show its plans, so it compiles under `strict`."""
        plan = self.find(sizes, entry, may_compile=not self.engine.options.strict or is_watched())
        plan.link(self.weights)
        return Bound(lambda arrays: plan.run(arrays, sizes), plan.handover)

    def bind_state(self, form: StateForm, shapes: Shapes) -> StateCall:
        if (importer := self._with_state.get(form)) is None:
            importer = StateImporter(self.engine.cache, self.source, self.signature, form)
            remember(self._with_state, form, importer, _ENTRIES_REMEMBERED)
        sizes, box = importer.inputs.sizes(shapes), None
        if importer.lengths:
            box = importer.box(sizes := {**sizes, SPARE: 1})
        # In an empty state a size may be 1 by chance, which is not worth a plan.
        is_empty = not any(map(sizes.get, importer.lengths))
        plan = self._in_memory(importer.key, sizes, None if is_empty else box) or self._load(
            importer, sizes, box, may_compile=not self.engine.options.strict or is_watched()
        )
        length, axes = plan.growth or (0, {})
        return StateCall(
            lambda arrays, spare: plan.run(arrays, {**sizes, SPARE: spare} if axes else sizes),
            plan.handover,
            axes,
            evaluate(length, sizes),
            self.engine.place.gpu,
        )

    def find_with_state(self, importer: StateImporter, sizes: Sizes, box: Box) -> SegmentPlan:
        """Returns the plan for just that box, as `bind_state` would find or compile it."""
        return self._load(importer, sizes, box, may_compile=True)

    def widths(self, pairs: Pairs, shapes: Shapes) -> Mapping[str, int]:
        cache, key = self.engine.cache, make_key(self.source.key, self.source.libraries, repr(pairs))
        widths: Mapping[str, int] | None = cache.load("signatures", key)
        if widths is None:
            with compiling:
                cache.store("signatures", key, widths := measure_widths(self.source, pairs, shapes))
        return widths

    def tables(self, sizes: Sizes) -> Tables:
        return self.find(sizes, may_compile=not self.engine.options.strict).tables

    def find(self, sizes: Sizes, entry: Entry | None = None, *, may_compile: bool = True) -> SegmentPlan:
        if plan := self._in_memory(entry.key if entry else "", sizes):
            return plan
        importer = self._first
        if entry:
            importer = SegmentImporter(self.engine.cache, self.source, entry, signature_of(entry))
        return self._load(importer, sizes, None, may_compile=may_compile)

    def cover(self, box: Box) -> dict[SegmentPlan, Sizes]:
        """Returns plans for the whole box, with sizes that each serves. Warns of a part that is refused."""
        plans: dict[SegmentPlan, Sizes] = {}
        refusals: list[tuple[Sizes, ShapeError]] = []
        with compiling:
            for part in split_zeros(box):
                settled: list[Domain] = []
                for sizes in uncovered(part, settled):
                    assume, held = Assumptions(sizes), self.weights.forms
                    plan = self._in_memory("", sizes, part) or self._on_disk(self._first, sizes, held, part)
                    try:
                        plan = plan or self._import(self._first, part, assume)
                    except ShapeError:
                        if (refusal := self._refusal(sizes)) is None:
                            raise
                        refusals.append((sizes, refusal))
                        # The same answers would lead to the same refusal.
                        settled.append(Domain(part, tuple(assume.guards)))
                    else:
                        plans[plan] = sizes
                        settled.append(plan.domain)
        if refusals:
            sizes, refusal = refusals[0]
            if not plans:
                raise refusal
            warn(
                f"some of the shapes asked for are left out, such as {self.inputs.describe(sizes)}: {refusal}"
            )
        return plans

    def tactics(self, plans: Iterable[EnginePlan]) -> Tactics:
        """Returns the choices of the plans that serve one call."""
        layers = {layer: made for plan in plans for layer, made in plan.compiled.choices.items()}
        return Tactics(layers, self.source.key, describe_target(self.engine.place.target))

    def _signature(self) -> Signature:
        """Returns the signature. A stored one shows that the front end's and the compiler's checks passed."""
        cache, disabled = self.engine.cache, self.engine.options.disable
        key = make_key(self.source.key, self.source.libraries, *sorted(disabled))
        signature: Signature | None = cache.load("signatures", key)
        if signature is None:
            with compiling:
                if disabled:
                    from glasswork.compiler.pipeline import check_disabled

                    check_disabled(disabled)
                cache.store("signatures", key, signature := self.source.signature())
        return signature

    def _load(
        self, importer: SegmentImporter, sizes: Sizes, box: Box | None, *, may_compile: bool
    ) -> SegmentPlan:
        """Finds or compiles a plan. With a box, it is one for just that."""
        with compiling:
            held = self.weights.forms
            if plan := self._in_memory(importer.key, sizes, box) or self._on_disk(importer, sizes, held, box):
                return plan
            if not may_compile:
                # A second copy of some weights is better than no answer.
                if plan := self._on_disk(importer, sizes, frozenset()):
                    return plan
                raise StrictError(self._unplanned(importer, sizes))
            box = box or choose_box(importer, sizes, [*chain.from_iterable(self._plans.values())])
            if not is_point(box):
                # If the sizes are at fault, and not the symbols, the next try says so in plain numbers.
                with suppress(ShapeError):
                    return self._import(importer, box, Assumptions(sizes))
            box = {name: box[name] if name == SPARE else extent for name, extent in point(sizes).items()}
            return self._in_memory(importer.key, sizes, box) or self._import(
                importer, box, Assumptions(sizes)
            )

    def _in_memory(self, key: str, sizes: Sizes, box: Box | None = None) -> SegmentPlan | None:
        """Returns a known plan for the sizes. With a box, it must have been compiled for just that."""
        for plan in self._plans.get(key, ()):
            if box in (None, plan.domain.box) and plan.domain.contains(sizes):
                return plan
        return None

    def _on_disk(
        self, importer: SegmentImporter, sizes: Sizes, held: Forms, box: Box | None = None
    ) -> SegmentPlan | None:
        for guarded in importer.index.find(sizes, box):
            plan = SegmentPlan(self, importer, guarded, sizes)
            if plan.find(held, any_variant=box is None):
                return self._add(plan)
        return None

    def _import(self, importer: SegmentImporter, box: Box, assume: Assumptions) -> SegmentPlan:
        from glasswork.ir.text import hash_graph

        journal = open_journal(self.engine.options, self.origin_of(importer.entry, assume.hints))
        with journal.phase("import"):
            graph, data, handover, growth = importer.segment(dims(box), assume)
        domain = Domain(box, tuple(assume.guards))
        guarded = GuardedGraph(hash_graph(graph), domain, data, find_tables(graph), handover, growth)
        importer.index.put(guarded)
        plan, held = SegmentPlan(self, importer, guarded, assume.hints), self.weights.forms
        if not plan.find(held):  # Another model may have the same graph.
            plan.compile(graph, journal, held, Visit(None, middle(domain, assume.hints), data, self.source))
            release_compiler()
        return self._add(plan)

    def _add(self, plan: SegmentPlan) -> SegmentPlan:
        key = plan.importer.key
        if plan.key.is_part and not (plan.handover and plan.handover.place is not None):
            self._check_roles(plan)
        plans = [*(x for x in self._plans.get(key, ()) if x.is_loaded), plan]
        if len(plans) <= len(self._plans.get(key, ())):
            forget_kernels()  # There are so many shapes that the memos would fill up, and seldom be of use.
        if key not in self._plans and len(self._plans) >= _ENTRIES_REMEMBERED:
            self._plans = {k: each for k, each in self._plans.items() if any(x.is_loaded for x in each)}
        self._plans[key] = plans
        return plan

    def _check_roles(self, last: SegmentPlan) -> None:
        """Reports a forced choice under a name such as `fc3/xyz`, where the layer `fc3` has no such role.

        A layer may lie in several segments, with other roles in each. So this waits for a model's last one.
        """
        if not (forced := self.engine.forced.layers):
            return
        plans = [last, *(x for each in self._plans.values() for x in each if x.is_loaded)]
        seen = frozenset[str]().union(*(x.compiled.names for x in plans))
        unknown = {x for x in forced.keys() - seen if owner_of(x, self.signature.names) in seen}
        if stale := self.engine.gate().stale(unknown):
            self.engine.check_tactics(last.compiled._replace(stale=stale), last.origin)

    def _refusal(self, sizes: Sizes) -> ShapeError | None:
        """Returns why the model does not take these sizes, if it does not."""
        try:
            self._first.segment(sizes, Assumptions())
        except ShapeError as error:
            return error
        return None

    def _unplanned(self, importer: SegmentImporter, sizes: Sizes) -> str:
        if importer is not self._first:
            wanted = "the sizes or the branch that these inputs lead to"
            advice = "Run the model on such inputs without it first, to fill the cache"
        else:
            wanted = self.inputs.describe(sizes)
            advice = "Pass `shapes` to load, or run `glasswork compile` first"
        reason = "`strict` forbids compiling after load"
        return f"{self.source.name}: no plan serves {wanted}, and {reason}. {advice}."
