"""Builds the whole model under lossy choices, groups its layers, and times each group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from glasswork.engine.plan import EnginePlan
from glasswork.engine.weights import WeightSet
from glasswork.execute.executable import Executable
from glasswork.ir.choices import Answers, Json, Layers, merged
from glasswork.ir.dtype import Array
from glasswork.passes.precision import FLOAT32, LOSSY_CHOICES, PRECISION
from glasswork.passes.rules import simplify
from glasswork.passes.storage import WEIGHTS
from glasswork.program.domain import Sizes
from glasswork.tuner.accuracy.probe import activations, probe_graph
from glasswork.tuner.accuracy.samples import Variant, with_margin
from glasswork.tuner.measure.builds import Build, Builder
from glasswork.tuner.measure.races import Race
from glasswork.tuner.progress import Progress

EXACT: Mapping[str, Json] = {PRECISION: FLOAT32, WEIGHTS: FLOAT32}


class LayerGroup(NamedTuple):
    """Holds the products of one input, which are rounded alike so that they can share a kernel."""

    names: tuple[str, ...]  # that their choices go by
    layers: frozenset[str]


@dataclass(eq=False)
class Contender:
    """Holds a build with what was measured of it."""

    name: str
    build: Build
    errors: list[float]  # by sample
    seconds: float = 0.0

    @cached_property
    def choices(self) -> Layers:
        return roundings(self.build)

    @property
    def bound(self) -> float:
        return with_margin(self.errors)

    def of(self, group: LayerGroup) -> Layers:
        return {name: self.choices[name] for name in group.names if name in self.choices}


class Variants:
    """Makes builds that share their kernels and their packed weights."""

    def __init__(
        self, plans: Sequence[EnginePlan], builder: Builder, answers: Answers, progress: Progress
    ) -> None:
        self._plans, self._builder, self._answers, self._progress = plans, builder, answers, progress
        self._simplified = [simplify(x.graph, builder.options.gate(builder.pinned)) for x in builder.cases]
        self.groups = self._find_groups()

    def build(self, everywhere: Mapping[str, Json], layers: Layers | None = None) -> Build:
        """Returns the model under the options `everywhere`, but for the choices of some `layers`."""
        builder = self._builder.derived(self._builder.cases, {**EXACT, **everywhere})
        with self._progress.spending("compiling"):
            return Build(builder, self._answers, merged(builder.pinned, layers or {}))

    def probe(self, groups: Container[int], settings: Sequence[Layers]) -> Build:
        """Returns a build in which a switch puts each of the `groups` under one of the `settings`.

        The other groups follow the first setting.
        """
        switches = {
            name: (_switch(k), [x.get(name, EXACT) for x in (settings if k in groups else settings[:1])])
            for k, group in enumerate(self.groups)
            for name in group.names
        }
        cases = [
            replace(case, graph=probe_graph(graph, switches, self._builder.target))
            for case, graph in zip(self._builder.cases, self._simplified, strict=True)
        ]
        with self._progress.spending("compiling"):
            return Build(self._builder.derived(cases, EXACT), {}, {})

    def standing_in(self, build: Build, switches: Mapping[int, int] | None = None) -> Variant:
        """Returns the build as the stand-ins for the plans. A probe's other `switches` are 0."""
        values = {_switch(k): np.array((switches or {}).get(k, 0), np.int32) for k in range(len(self.groups))}
        with self._progress.spending("compiling"):
            executables = build.executables
        return {
            plan: partial(_run, executables[case], build.builder, values, WeakKeyDictionary())
            for plan, case in zip(self._plans, build.builder.cases, strict=True)
        }

    def seconds_by_group(self, build: Build, race: Race) -> list[float]:
        """Returns the time of the steps that do each group's products."""
        seconds, steps = [0.0] * len(self.groups), Counter(site.key for site in build.sites)
        for site in build.sites:
            if any(stage.is_contraction for stage in site.step.kernel.stages):
                owners = [k for k, x in enumerate(self.groups) if site.step.layers[0] in x.layers]
                for k in owners:
                    seconds[k] += race.seconds(build, site.key) / steps[site.key] / len(owners)
        return seconds

    def _find_groups(self) -> list[LayerGroup]:
        """Groups the layers as the first plan has them. The plans for other shapes have the same layers."""
        found: dict[object, dict[str, str]] = {}
        seen: set[str] = set()
        for number, graph in enumerate(self._simplified):
            for node, x in activations(graph).items():
                if (name := graph.names[node]) not in seen:
                    seen.add(name)
                    found.setdefault((number, x), {})[name] = graph.layer(node)
        return [LayerGroup(tuple(each), frozenset(each.values())) for each in found.values()]


def roundings(build: Build) -> dict[str, dict[str, Json]]:
    """Returns the lossy choices that a build made, in all of its plans."""
    made = (item for choices in build.choices.values() for item in choices.made.items())
    found = ((layer, {name: x for name, x in each.items() if name in LOSSY_CHOICES}) for layer, each in made)
    return merged(*({layer: each} for layer, each in found if each))


def _switch(group: int) -> str:
    return f"switch of group {group}"


def _run(
    executable: Executable,
    builder: Builder,
    switches: Mapping[str, Array],
    linked: WeakKeyDictionary[WeightSet, Executable],
    inputs: Mapping[str, Any],
    sizes: Sizes,
    weights: WeightSet,
) -> dict[str, Any]:
    """Runs a stand-in, linked anew for each of the PyTorch modules whose weights one plan serves."""
    if weights.is_guest:
        if weights not in linked:
            store = weights.store(builder.gpu)
            linked[weights] = Executable(executable.program, weights.data, store, builder.threads)
        executable = linked[weights]
    return executable.run({**inputs, **switches}, sizes)
