"""Builds the whole model under a set of choices. It is scheduled at once, and compiled when run."""

from __future__ import annotations

import copy
import json
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median
from typing import NamedTuple

import numpy as np

from glasswork.compiler.pipeline import Lowerings, compile_schedule, schedule_graph
from glasswork.devices.gpu import Gpu
from glasswork.engine.options import Options
from glasswork.execute.executable import Executable
from glasswork.execute.steps import Functions
from glasswork.execute.weights import Data, Files, WeightStore
from glasswork.ir.choices import Answers, Json, Layers, Question
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.index import evaluate, variables
from glasswork.ir.target import Target
from glasswork.kernel.tactic import encode
from glasswork.program.domain import Sizes
from glasswork.program.slots import Home
from glasswork.schedule.plan import Step, StepOrigin
from glasswork.support.cache import Cache

WHOLE = "whole"


class Call(NamedTuple):
    feeds: Mapping[str, Array]
    sizes: Sizes
    runs: int = 1  # A loop's body has one for each trip.


@dataclass(frozen=True, eq=False)
class Case:
    """Holds a graph to tune, with all that it takes to run it."""

    graph: Graph
    calls: Sequence[Call]
    weights: Data
    files: Files | None
    donated: frozenset[str] = frozenset()
    functions: Functions = field(default_factory=dict)
    segment: int = 0  # the same for plans that stand in for each other


class Site(NamedTuple):
    """Describes one step of a build."""

    case: Case
    step: Step
    origin: StepOrigin

    @property
    def key(self) -> str:
        return self.origin.question.key

    @property
    def identity(self) -> Hashable:
        """Returns a key that is equal for steps that run the same code."""
        return self.case, self.key, json.dumps(encode(self.step.tactic), sort_keys=True)

    @property
    def calls(self) -> list[Sizes]:
        """Returns the case's sizes, without those that make no difference to this step."""
        names = sorted(var.name for var in {*variables(*self.origin.nbytes), *self.origin.kernel.symbols})
        distinct = {tuple(call.sizes[name] for name in names): call.sizes for call in self.case.calls}
        return list(distinct.values())


class Builder:
    """Holds what builds share. `pinned` choices, and those that an option makes, are never tuned."""

    def __init__(
        self,
        cases: Sequence[Case],
        target: Target,
        threads: int,
        cache: Cache,
        pinned: Layers,
        options: Options,
        gpu: Gpu | None = None,
    ) -> None:
        self.cases, self.target, self.threads, self.cache = cases, target, threads, cache
        self.pinned, self.options, self.gpu = pinned, options, gpu
        self.stores = {case.files: WeightStore(case.files, gpu) for case in cases}
        self.lowerings: Lowerings = {}

    def derived(self, cases: Sequence[Case], defaults: Mapping[str, Json]) -> Builder:
        """Returns a builder of these cases under other options, with this one's kernels and weights."""
        other = copy.copy(self)
        other.cases, other.options = cases, replace(self.options, **defaults)
        return other

    def is_open(self, question: Question) -> bool:
        return question.name not in (*self.options.defaults, *self.pinned.get(question.layer, ()))


class Build:
    def __init__(
        self, builder: Builder, answers: Answers, forced: Layers | None = None, seed: int | None = None
    ) -> None:
        self.builder, self.answers = builder, answers
        forced = builder.pinned if forced is None else forced
        self.choices = {case: builder.options.gate(forced, seed, answers) for case in builder.cases}
        self._schedules = {
            case: schedule_graph(case.graph, builder.target, choices, case.donated)
            for case, choices in self.choices.items()
        }

    def changed(self, changes: Answers) -> Build:
        """Returns a build with some answers changed. A value of None goes back to the default."""
        answers = {key: value for key, value in {**self.answers, **changes}.items() if value is not None}
        return Build(self.builder, answers)

    @cached_property
    def identity(self) -> str:
        return json.dumps([choices.made for choices in self.choices.values()], sort_keys=True)

    @cached_property
    def sites(self) -> list[Site]:
        return [
            Site(case, step, step.origin)
            for case, scheduled in self._schedules.items()
            for step in scheduled.plan.steps
            if isinstance(step, Step) and step.origin
        ]

    @cached_property
    def kernels(self) -> dict[str, Site]:
        """Returns the first site of each kernel, by its key."""
        sites: dict[str, Site] = {}
        for site in self.sites:
            sites.setdefault(site.key, site)
        return sites

    def differences(self, other: Build) -> list[tuple[Site, int]]:
        """Returns a site for each piece of code that the two run unequally often, with this one's excess."""
        sites = {site.identity: site for build in (other, self) for site in build.sites}
        counts = Counter(site.identity for site in self.sites)
        counts.subtract(site.identity for site in other.sites)
        return [(sites[identity], count) for identity, count in counts.items() if count]

    def questions(self) -> Iterator[tuple[Question, Json]]:
        """Yields the questions that are open to tuning, each with the value that it got."""
        for choices in self.choices.values():
            for question in filter(self.builder.is_open, choices.questions):
                yield question, choices.made[question.layer][question.name]

    def made(self) -> Layers:
        """Returns the choices of each segment's first plan. Its other plans have the same layers."""
        firsts = {case.segment: choices for case, choices in reversed(self.choices.items())}
        return {layer: made for _, choices in sorted(firsts.items()) for layer, made in choices.made.items()}

    def departures(self) -> Answers:
        """Returns the choices that are not the default, as answers.

        Of equal layers that differ, the last counts.
        """
        return {q.key: value for q, value in self.questions() if value != q.space.encode(q.space.default())}

    @cached_property
    def footprint(self) -> int:
        """Returns the bytes of weights that one run reads.

        Of a table that is gathered from, it reads little.
        """
        slots = {
            slot
            for site in self.sites
            for slot in site.step.slots
            if slot.home in (Home.WEIGHT, Home.PREPARED) and not site.step.checks
        }
        return sum(evaluate(slot.nbytes, {}) for slot in slots)

    @cached_property
    def executables(self) -> dict[Case, Executable]:
        builder = self.builder
        return {
            case: Executable(
                compile_schedule(scheduled, builder.target, builder.cache, lowerings=builder.lowerings),
                case.weights,
                builder.stores[case.files],
                builder.threads,
                case.functions,
            )
            for case, scheduled in self._schedules.items()
        }

    def unload(self) -> None:
        """Frees the code, and the packed weights that no other build reads."""
        vars(self).pop("executables", None)

    def run(self) -> BuildRun:
        """Makes every call, as often as the model does."""
        result = BuildRun([], defaultdict(float))
        for case in self.executables:
            for call in case.calls:
                for _ in range(call.runs):
                    outputs = self._time(case, call, result.seconds)
                result.outputs.append(outputs)
        return result

    def _time(self, case: Case, call: Call, seconds: defaultdict[str, float]) -> dict[str, Array]:
        """Runs the call once, and adds its times to `seconds`."""
        feeds = {name: x.copy() if name in case.donated else x for name, x in call.feeds.items()}
        times, start = np.zeros(len(self._schedules[case].plan.steps), np.int64), time.perf_counter()
        outputs = self.executables[case].run(feeds, call.sizes, times)
        seconds[WHOLE] += time.perf_counter() - start
        for key, numbers in self._steps[case].items():
            # A disturbance mostly strikes a few of a kernel's steps. Their median has half the noise.
            seconds[key] += median(times[numbers].tolist()) * len(numbers) / 1e9
        return outputs

    @cached_property
    def _steps(self) -> dict[Case, dict[str, list[int]]]:
        """Returns the numbers of each kernel's steps, by its key."""
        numbers: dict[Case, dict[str, list[int]]] = {case: {} for case in self._schedules}
        for case, scheduled in self._schedules.items():
            for k, step in enumerate(scheduled.plan.steps):
                if isinstance(step, Step) and step.origin:
                    numbers[case].setdefault(step.origin.question.key, []).append(k)
        return numbers


class BuildRun(NamedTuple):
    outputs: list[dict[str, Array]]  # of each call
    seconds: defaultdict[str, float]  # under each kernel's key, and under WHOLE
