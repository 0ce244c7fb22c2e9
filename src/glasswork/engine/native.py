"""Runs a model on the CPU or a GPU: its segments' plans, each linked once, over one store of weights."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glasswork.engine.options import Options
from glasswork.engine.plan_cache import CompiledPlan
from glasswork.engine.planner import Planner, Tuner
from glasswork.engine.relay import Relay, on_host
from glasswork.engine.runner import Call
from glasswork.engine.seeded import Tables
from glasswork.engine.step_log import StepLog
from glasswork.execute.executable import Executable
from glasswork.execute.weights import WeightStore
from glasswork.ir.choices import Answers, Layers
from glasswork.ir.dtype import Array
from glasswork.program.domain import Box, Sizes
from glasswork.program.segments import Entry, Handover
from glasswork.program.source import Source
from glasswork.support.lock import compiling


class _Bound(NamedTuple):
    plan: CompiledPlan
    sizes: Sizes
    handover: Handover | None
    run: Call


class Visit(NamedTuple):
    """A plan that one call of the model runs, with what it is given the first time."""

    plan: CompiledPlan
    sizes: Sizes
    feeds: Mapping[str, Array]
    runs: int = 1


class NativeRunner:
    def __init__(
        self, source: Source, options: Options, seed: int | None = None, tuner: Tuner | None = None
    ) -> None:
        self.planner = Planner(source, options, seed, tuner)  # of the first segment
        self.signature, self.inputs = self.planner.signature, self.planner.inputs
        self.threads = self.planner.place.threads
        self.log = StepLog(options.verbose) if options.verbose else None
        self.relay = Relay(source.name, self._bind)
        self._strict = options.strict
        self._store = WeightStore(source, self.planner.place.gpu)
        self._executables: dict[CompiledPlan, Executable] = {}
        self._later: dict[str, Planner] = {}  # by the key of their entry

    def prepare(self, box: Box) -> None:
        plans = self.planner.cover(box)
        if self.planner.place.can_run:
            for plan in plans:
                self.link(plan)

    def bind(self, sizes: Sizes) -> Call:
        first = self._bind(None, sizes)
        return partial(self.relay.run, first) if first.handover else first.run

    def tables(self, sizes: Sizes) -> Tables:
        return self._plan(self.planner, sizes).tables

    def visits(self, feeds: Mapping[str, Array], sizes: Sizes) -> list[Visit]:
        """The plans that serve a call. If there are several segments, finding out takes a run.

        Like `prepare`, it may compile even under `strict`, and it logs nothing.
        """
        if not (first := self.planner.find(sizes)).handover:
            return [Visit(first, sizes, feeds)]
        visits: dict[CompiledPlan, Visit] = {}

        def watch(segment: _Bound, arrays: Mapping[str, Any]) -> None:
            if known := visits.get(plan := segment.plan):
                visits[plan] = known._replace(runs=known.runs + 1)
            else:
                visits[plan] = Visit(plan, segment.sizes, {name: on_host(x) for name, x in arrays.items()})

        def bind(entry: Entry | None, sizes: Sizes) -> _Bound:
            return self._bound(self._planner_at(entry).find(sizes), sizes, None)

        Relay(self.inputs.model, bind).run(bind(None, sizes), feeds, watch)
        return [visit for visit in visits.values() if visit.plan.program.steps]

    def planner_of(self, plan: CompiledPlan) -> Planner:
        return next(planner for planner in self._planners() if plan in planner.plans)

    def link(self, plan: CompiledPlan) -> Executable:
        if executable := self._executables.get(plan):
            return executable
        self.check_runnable()
        with compiling, self.planner.naming_files():
            if plan not in self._executables:
                self._executables[plan] = Executable(
                    plan.program,
                    plan.weights,
                    self._store,
                    self.threads,
                    witness=self.planner_of(plan).witness(plan),
                    is_resident=plan.handover is not None,
                )
            return self._executables[plan]

    def follow(self, forced: Layers, answers: Answers) -> None:
        """Replaces every plan, and lets go of the weights as the old ones had them packed."""
        with compiling:
            linked = [
                (planner, sizes)
                for planner in self._planners()
                for plan, sizes in planner.plans.items()
                if plan in self._executables
            ]
            for planner in self._planners():
                planner.follow(forced, answers)
            self._store, self._executables = WeightStore(self.planner.source, self.planner.place.gpu), {}
            self.relay.forget()
            for planner, sizes in linked:
                self.link(self._plan(planner, sizes))

    def check_runnable(self) -> None:
        self.planner.place.check_runnable(self.inputs.model)

    def _planners(self) -> list[Planner]:
        return [self.planner, *self._later.values()]

    def _plan(self, planner: Planner, sizes: Sizes) -> CompiledPlan:
        return planner.find(sizes, may_compile=not self._strict)

    def _planner_at(self, entry: Entry | None) -> Planner:
        if entry is None:
            return self.planner
        if entry.key not in self._later:
            with compiling:
                if entry.key not in self._later:
                    self._later[entry.key] = self.planner.at(entry)
        return self._later[entry.key]

    def _bind(self, entry: Entry | None, sizes: Sizes) -> _Bound:
        return self._bound(self._plan(self._planner_at(entry), sizes), sizes, self.log)

    def _bound(self, plan: CompiledPlan, sizes: Sizes, log: StepLog | None) -> _Bound:
        executable = self.link(plan)
        if log:
            return _Bound(plan, sizes, plan.handover, partial(_run_logged, log, plan, executable, sizes))
        return _Bound(plan, sizes, plan.handover, lambda arrays: executable.run(arrays, sizes))


def _run_logged(
    log: StepLog, plan: CompiledPlan, executable: Executable, sizes: Sizes, arrays: Mapping[str, Array]
) -> dict[str, Array]:
    times = np.zeros(len(plan.program.steps), np.int64)
    outputs = executable.run(arrays, sizes, times)
    log.write(plan.program, sizes, times / 1e9)
    return outputs
