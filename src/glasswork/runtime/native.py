"""Runs a model on the CPU or a GPU: the planner's plans, each linked once, over one store of weights."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from glasswork.ir.choices import Answers, Layers
from glasswork.ir.dtype import Array
from glasswork.runtime.domain import Box, Sizes
from glasswork.runtime.executable import Executable
from glasswork.runtime.lock import compiling
from glasswork.runtime.options import Options
from glasswork.runtime.plan_cache import CompiledPlan
from glasswork.runtime.planner import Planner, Tuner
from glasswork.runtime.runner import Call
from glasswork.runtime.seeded import Tables
from glasswork.runtime.source import Source
from glasswork.runtime.step_log import StepLog
from glasswork.runtime.weights import WeightStore


class NativeRunner:
    def __init__(
        self, source: Source, options: Options, seed: int | None = None, tuner: Tuner | None = None
    ) -> None:
        self.planner = Planner(source, options, seed, tuner)
        self.signature, self.inputs = self.planner.signature, self.planner.inputs
        self.threads = self.planner.place.threads
        self.log = StepLog(options.verbose) if options.verbose else None
        self._strict = options.strict
        self._store = WeightStore(source, self.planner.place.gpu)
        self._executables: dict[CompiledPlan, Executable] = {}

    def prepare(self, box: Box) -> None:
        plans = self.planner.cover(box)
        if self.planner.place.can_run:
            for plan in plans:
                self.link(plan)

    def bind(self, sizes: Sizes) -> Call:
        plan = self._plan(sizes)
        executable = self.link(plan)
        if self.log:
            return partial(_run_logged, self.log, plan, executable, sizes)
        return lambda arrays: executable.run(arrays, sizes)

    def tables(self, sizes: Sizes) -> Tables:
        return self._plan(sizes).tables

    def link(self, plan: CompiledPlan) -> Executable:
        if executable := self._executables.get(plan):
            return executable
        self.check_runnable()
        with compiling:
            if plan not in self._executables:
                self._executables[plan] = Executable(
                    plan.program, plan.weights, self._store, self.threads, witness=self.planner.witness(plan)
                )
            return self._executables[plan]

    def follow(self, forced: Layers, answers: Answers) -> None:
        """Replaces every plan, and lets go of the weights as the old ones had them packed."""
        with compiling:
            linked = [sizes for plan, sizes in self.planner.plans.items() if plan in self._executables]
            self.planner.follow(forced, answers)
            self._store, self._executables = WeightStore(self.planner.source, self.planner.place.gpu), {}
            for sizes in linked:
                self.link(self._plan(sizes))

    def check_runnable(self) -> None:
        self.planner.place.check_runnable(self.inputs.model)

    def _plan(self, sizes: Sizes) -> CompiledPlan:
        return self.planner.find(sizes, may_compile=not self._strict)


def _run_logged(
    log: StepLog, plan: CompiledPlan, executable: Executable, sizes: Sizes, arrays: Mapping[str, Array]
) -> dict[str, Array]:
    times = np.zeros(len(plan.program.steps), np.int64)
    outputs = executable.run(arrays, sizes, times)
    log.write(plan.program, sizes, times / 1e9)
    return outputs
