"""Finds a compiled plan for any sizes of a model's inputs: in memory, else on disk, else by compiling.

The first sizes get a plan of their own. A dimension that then turns out to vary becomes a symbol, so a
model settles on a few plans however many shapes it sees. Within a process, sizes that had a plan keep it
until the model is tuned.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias
from weakref import WeakKeyDictionary

from glasswork.devices.cpu.llvm import release_compiler
from glasswork.engine.database import ANSWERS, open_database
from glasswork.engine.options import Options
from glasswork.engine.places import find_place
from glasswork.engine.plan_cache import CompiledPlan, PlanCache
from glasswork.engine.recording.switch import Witness, find_recorder, open_journal
from glasswork.engine.seeded import find_tables
from glasswork.engine.shapes import Inputs
from glasswork.engine.tactics import Tactics, describe_target, read_tactics
from glasswork.errors import Error, ShapeError, StrictError, TacticsError
from glasswork.ir.choices import Answers, Choices, Layers
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.program.domain import (
    UNBOUNDED,
    Box,
    Domain,
    Range,
    Sizes,
    dims,
    is_point,
    middle,
    point,
    split_zeros,
    uncovered,
)
from glasswork.program.journal import Origin
from glasswork.program.program import Program
from glasswork.program.segments import Entry
from glasswork.program.source import Segment, Signature, Source, Span, signature_of
from glasswork.support.cache import Cache, make_key
from glasswork.support.console import compile_progress, warn
from glasswork.support.lock import compiling
from glasswork.support.wording import count

_STALE_LINES_SHOWN = 5

Weights: TypeAlias = Mapping[str, Span | bytes]
# Serves the `tune` option. It takes a graph, its weights, sizes to time it at, and the forced choices.
Tuner: TypeAlias = Callable[[Graph, Weights, Sizes, Layers], Answers]


class Planner:
    """Plans a model's first segment, which for most is all of it, or else the one at `entry`.

    With a seed, the choices that the tactics file leaves open are made at random.
    """

    def __init__(
        self,
        source: Source,
        options: Options,
        seed: int | None = None,
        tuner: Tuner | None = None,
        entry: Entry | None = None,
    ) -> None:
        self._entry = entry
        self.place = find_place(options)
        self.target = self.place.target
        self.source, self.options, self.seed, self._tuner = source, options, seed, tuner
        self.forced = read_tactics(options.tactics) if options.tactics else Tactics()
        self._cache = Cache(options.cache_folder())
        self._take(open_database(options, self.target, self.place.threads).read(ANSWERS))
        self._needs_text = options.verbose >= 2  # which stored plans lack
        # Each with sizes that it serves. The dict is replaced and never changed, so reading needs no lock.
        self.plans: Mapping[CompiledPlan, Sizes] = {}
        self._has_warned = False
        self._gates: WeakKeyDictionary[CompiledPlan, Choices] = WeakKeyDictionary()  # like those they had
        path = os.path.abspath(source.name) if os.path.isfile(source.name) else None
        self._origin = Origin(source.name, path, source.key)
        find_recorder(options)  # A trace that cannot be written is said before any work is done.
        with compiling:
            self.signature = (
                signature_of(entry) if entry else self._stored.get_signature() or self._first_load()
            )
        self.inputs = Inputs(source.name, self.signature.inputs)

    def at(self, entry: Entry) -> Planner:
        """One for a later segment, which follows the same choices."""
        later = Planner(self.source, self.options, self.seed, self._tuner, entry)
        later.forced, later._has_warned = self.forced, self._has_warned
        later._take(self._answers)
        return later

    def find(self, sizes: Sizes, *, may_compile: bool = True) -> CompiledPlan:
        if plan := self._in_memory(sizes):
            return plan
        with compiling:
            if plan := self._in_memory(sizes):  # Another thread was first.
                return plan
            if plan := self._on_disk(sizes):
                return self._adopt(plan, sizes)
            if not may_compile:
                raise StrictError(self._unplanned(sizes))
            if not is_point(box := self._generalise(sizes)):
                # If the sizes are at fault, and not the symbols, the next try says so in plain numbers.
                with suppress(ShapeError):
                    return self._adopt(self._compile(box, Assumptions(sizes)), sizes)
            return self._adopt(self._compile(point(sizes), Assumptions(sizes)), sizes)

    def cover(self, box: Box) -> dict[CompiledPlan, Sizes]:
        """Plans for the whole box, each with sizes that it serves. Warns if the model refuses a part."""
        plans: dict[CompiledPlan, Sizes] = {}
        refusals: list[tuple[Sizes, ShapeError]] = []
        with compiling:
            for part in split_zeros(box):
                settled: list[Domain] = []
                for sizes in uncovered(part, settled):
                    assume = Assumptions(sizes)
                    known = self._in_memory(sizes, part) or self._on_disk(sizes, part)
                    try:
                        plan = self._adopt(known or self._compile(part, assume), sizes)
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

    def build(self, plan: CompiledPlan) -> tuple[Graph, Weights]:
        """What one of the `plans` was compiled from."""
        return self._segment(dims(plan.domain.box), Assumptions(self.plans[plan]))[:2]

    def follow(self, forced: Layers, answers: Answers) -> None:
        """Makes all the `plans` anew, if these are other choices."""
        with compiling:
            if (forced, answers, None) == (self.forced.layers, self._answers, self.seed):
                return
            self.forced, self.seed = Tactics(forced), None
            self._take(answers)
            self._stored.put_signature(self.signature)
            self.plans = {
                self._on_disk(sizes, old.domain.box)
                or self._compile(old.domain.box, Assumptions(sizes), may_tune=False): sizes
                for old, sizes in self.plans.items()
            }

    def witness(self, plan: CompiledPlan) -> Witness:
        """For one of the `plans`."""
        return Witness(self.options, plan.program, partial(self._compile_again, plan, self.plans[plan]))

    def is_stored(self, plan: CompiledPlan) -> bool:
        """Whether all that can be kept of it is."""
        return plan.program.names_devices or self._stored.holds(plan)

    def tactics(self, plans: Iterable[CompiledPlan]) -> Tactics:
        """`plans` are those of one call's segments."""
        layers = {layer: made for plan in plans for layer, made in plan.choices.items()}
        return Tactics(layers, self.source.key, describe_target(self.target))

    def _take(self, answers: Answers) -> None:
        """Turns to the stored plans that were made with these tuned answers."""
        options = self.options
        choices = [self.forced.layers, sorted(options.disable), self.seed, answers, options.tune]
        choices.append(options.defaults)
        # A plan is right on any number of cores, and a container seldom has as many as its builder.
        machine = repr(replace(self.target, cores=0))
        segment = self._entry.key if self._entry else ""
        model = self.source.key, self.source.libraries
        family = make_key(*model, segment, json.dumps(choices, sort_keys=True), machine)
        self._answers, self._stored = answers, PlanCache(self._cache, family)

    def _first_load(self) -> Signature:
        """The checks that need the front end or the compiler. A stored signature says that they passed."""
        if self.options.disable:
            from glasswork.compiler.pipeline import check_disabled

            check_disabled(self.options.disable)
        signature = self.source.signature()
        self._stored.put_signature(signature)
        return signature

    def _in_memory(self, sizes: Sizes, box: Box | None = None) -> CompiledPlan | None:
        """With a box, only a plan that was compiled for just that."""
        return next((x for x in self.plans if x.domain.contains(sizes) and box in (None, x.domain.box)), None)

    def _on_disk(self, sizes: Sizes, box: Box | None = None) -> CompiledPlan | None:
        if plan := None if self._needs_text else self._stored.find(sizes, box):
            self._gates[plan] = self._gate()
        return plan

    def _gate(self) -> Choices:
        return self.options.gate(self.forced.layers, self.seed, self._answers)

    def _generalise(self, sizes: Sizes) -> Box:
        """Frees each dimension that some earlier plan has at another size, or as a symbol."""
        box = dict(point(sizes))
        for name, extent in box.items():
            if extent.low > 0 and any(plan.domain.box.get(name, extent) != extent for plan in self.plans):
                box[name] = Range(1, UNBOUNDED)
        return box

    def _segment(self, sizes: Mapping[str, Dim], assume: Assumptions) -> Segment:
        return self.source.segment(self._entry, self.inputs.shapes(sizes), assume)

    def _refusal(self, sizes: Sizes) -> ShapeError | None:
        """Why the model does not take these sizes, if it does not."""
        try:
            self._segment(sizes, Assumptions())
        except ShapeError as error:
            return error
        return None

    def _compile(self, box: Box, assume: Assumptions, *, may_tune: bool = True) -> CompiledPlan:
        from glasswork.compiler.pipeline import compile_graph

        journal = open_journal(self.options, self._origin._replace(sizes=assume.hints))
        with journal.phase("import"):
            graph, weights, handover = self._segment(dims(box), assume)
        domain = Domain(box, tuple(assume.guards))
        if self._tuner and may_tune:
            with journal.phase("tune"), self.naming_files():
                self._take(self._tuner(graph, weights, middle(domain, assume.hints), self.forced.layers))
            self._stored.put_signature(self.signature)
        choices = self._gate()
        with compile_progress() as progress, self.naming_files():
            program = compile_graph(
                graph,
                self.target,
                choices,
                self._cache,
                progress=progress,
                keep_text=self._needs_text,
                journal=journal,
            )
        release_compiler()
        tables, cores = find_tables(graph), self.target.cores
        # What a tactics file says of other layers may be meant for another segment.
        stale = choices.stale(set(graph.names.values()) if self._entry or handover else None)
        plan = CompiledPlan(domain, program, weights, choices.made, stale, tables, cores, handover)
        self._gates[plan] = choices.again()
        if not program.names_devices:  # The cache's keys know of no machine but the plan's own.
            self._stored.put(plan)
        return plan

    def _compile_again(self, plan: CompiledPlan, sizes: Sizes) -> Program:
        """For a trace. It makes the same choices, and so finds all its kernels' code in the cache."""
        from glasswork.compiler.pipeline import compile_graph

        journal = open_journal(self.options, self._origin._replace(sizes=sizes))
        with journal.phase("import"):
            graph = self._segment(dims(plan.domain.box), Assumptions(sizes)).graph
        target = replace(self.target, cores=plan.cores)
        return compile_graph(graph, target, self._gates[plan].again(), self._cache, journal=journal)

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """The compiler's messages name layers, and know of no files."""
        try:
            yield
        except Error as error:
            file = self.options.tactics if isinstance(error, TacticsError) else self.source.name
            raise type(error)(f"{file}: {error}") from None

    def _adopt(self, plan: CompiledPlan, sizes: Sizes) -> CompiledPlan:
        if plan.stale and self.options.strict:
            raise StrictError(self._complaint(plan, "`strict` makes that an error"))
        for_other_target = self.forced.target.get("name", self.target.name) != self.target.name
        if (plan.stale or for_other_target) and not self._has_warned:
            self._has_warned = True
            warn(self._complaint(plan, "the defaults are used instead"))
        self.plans = {**self.plans, plan: sizes}
        self.witness(plan).journal()  # A trace holds a plan from the cache too, even if it never runs.
        return plan

    def _unplanned(self, sizes: Sizes) -> str:
        if self._entry:
            wanted = "the sizes or the branch that these inputs lead to"
            advice = "Run the model on such inputs without it first, to fill the cache"
        else:
            wanted = self.inputs.describe(sizes)
            advice = "Pass `shapes` to load, or run `glasswork compile` first"
        reason = "`strict` forbids compiling after load"
        return f"{self.source.name}: no plan serves {wanted}, and {reason}. {advice}."

    def _complaint(self, plan: CompiledPlan, outcome: str) -> str:
        """How the tactics file does not fit."""
        sentences = []
        if plan.stale:
            stale = count(len(plan.stale), "choice")
            sentences.append(f"{stale} cannot be followed for {self.source.name}, and {outcome}.")
        if self.forced.model not in (None, self.source.key):
            sentences.append("The file was made for another model.")
        if (target := self.forced.target.get("name", self.target.name)) != self.target.name:
            sentences.append(f"The file was made for {target}, and may be slow on {self.target.name}.")
        lines = list(plan.stale[:_STALE_LINES_SHOWN])
        if len(lines) < len(plan.stale):
            lines.append(f"and {len(plan.stale) - len(lines)} more")
        return "\n  ".join([f"{self.options.tactics}: {' '.join(sentences)}", *lines])
