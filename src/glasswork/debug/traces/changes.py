"""Finds what differs between two traces. `compare` is a pure function that returns plain data.

The first trace is called A and the second B, and every change reads from A to B.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum, auto

from glasswork.debug.traces.hunks import count_stages
from glasswork.debug.traces.pairing import StepMatch, differing_steps, pair_compilations
from glasswork.ir.choices import Json
from glasswork.ir.target import Target
from glasswork.trace.graphs import MERGE
from glasswork.trace.model import Compilation, Plan, Step, Trace

# The order in which the compiler decides, so that causes stand before their effects. The others come first.
_LATE_CHOICES = ("layout", "tactic")
_OPTIONS_THAT_MATTER = ("device", "threads", "tactics", "weights", "precision")


class ChangeKind(StrEnum):
    CHANGED = auto()
    ADDED = auto()
    REMOVED = auto()
    SPLIT = auto()
    MERGED = auto()
    REGROUPED = auto()  # Several kernels became several others.


@dataclass(frozen=True)
class KernelChange:
    """Describes one change, however many layers repeat it."""

    kind: ChangeKind
    a: tuple[str, ...]  # keys of `Trace.kernels`, or the names of steps that run none
    b: tuple[str, ...]
    places: tuple[StepMatch, ...]  # for each repeat, the numbers of its steps
    layers: tuple[str, ...]  # for each repeat, the layer that it is known by


@dataclass(frozen=True)
class ChoiceChange:
    name: str
    a: Json
    b: Json
    layers: tuple[str, ...]


@dataclass(frozen=True)
class Fact:
    """Describes a property that has one value in A and another in B."""

    name: str
    a: Json
    b: Json


@dataclass(frozen=True)
class Changes:
    """Lists the changes from one compilation to another."""

    a: int | None  # its number in the trace, or None if only the other side has it
    b: int | None
    name: str
    errors: tuple[str | None, str | None] = (None, None)  # why a side has no plan
    # These two explain differences, and are none themselves.
    settings: tuple[Fact, ...] = ()
    rules: tuple[Fact, ...] = ()  # how often each fired
    choices: tuple[ChoiceChange, ...] = ()
    kernels: tuple[KernelChange, ...] = ()  # with numbers in `Plan.steps`
    at_load: tuple[KernelChange, ...] = ()  # with numbers in `Compilation.preparation`
    rewired: bool = False  # The kernels are the same, but their order or their buffers are not.

    @property
    def differs(self) -> bool:
        is_unpaired = self.a is None or self.b is None
        found = self.choices or self.kernels or self.at_load or self.rewired
        return is_unpaired or self.errors[0] != self.errors[1] or bool(found)


def compare(a: Trace, b: Trace) -> tuple[Changes, ...]:
    """Returns an entry for each pair of compilations, even equal ones, and for each unpaired one."""
    return tuple(compare_pair(a, b, i, j) for i, j in pair_compilations(a.compilations, b.compilations))


def compare_pair(a: Trace, b: Trace, i: int | None, j: int | None) -> Changes:
    old, new = (None if k is None else trace.compilations[k] for trace, k in ((a, i), (b, j)))
    name = " and ".join(dict.fromkeys(x.request.subject.name for x in (old, new) if x))
    errors = failure(old) if old else None, failure(new) if new else None
    if old is None or new is None:
        return Changes(i, j, name, errors, kernels=_kernel_changes(steps_of(a, i), steps_of(b, j)))
    settings = _facts(_settings(old), _settings(new), None)
    if old.plan is None or new.plan is None:
        return Changes(i, j, name, errors, settings, choices=_choice_changes(old, new))
    kernels = _kernel_changes(old.plan.steps, new.plan.steps)
    return Changes(
        *(i, j, name, errors, settings),
        rules=_facts(_firings(old), _firings(new), 0),
        choices=_choice_changes(old, new),
        kernels=kernels,
        at_load=_kernel_changes(old.preparation, new.preparation),
        rewired=not kernels and _wiring(old.plan) != _wiring(new.plan),
    )


def failure(compilation: Compilation) -> str | None:
    """Returns why the compilation has no plan, if it has none."""
    if compilation.plan is not None:
        return None
    crash = compilation.crash
    if crash is None:
        return "the trace holds no plan for it"
    return crash.error or f"the recording ends in {crash.where}"


def steps_of(trace: Trace, number: int | None) -> Sequence[Step]:
    plan = None if number is None else trace.compilations[number].plan
    return plan.steps if plan else ()


def _kernel_changes(a: Sequence[Step], b: Sequence[Step]) -> tuple[KernelChange, ...]:
    repeats: defaultdict[tuple[tuple[str, ...], tuple[str, ...]], list[StepMatch]] = defaultdict(list)
    for group in differing_steps(a, b):
        repeats[tuple(a[i].kernel for i in group.a), tuple(b[j].kernel for j in group.b)].append(group)
    return tuple(
        KernelChange(
            _kind(len(old), len(new)), old, new, tuple(groups), tuple(_label(a, b, g) for g in groups)
        )
        for (old, new), groups in repeats.items()
    )


def _kind(old: int, new: int) -> ChangeKind:
    if not old or not new:
        return ChangeKind.REMOVED if old else ChangeKind.ADDED
    if old == 1:
        return ChangeKind.CHANGED if new == 1 else ChangeKind.SPLIT
    return ChangeKind.MERGED if new == 1 else ChangeKind.REGROUPED


def _label(a: Sequence[Step], b: Sequence[Step], group: StepMatch) -> str:
    """Returns the group's label: the heaviest step's anchor, on the side with fewer steps."""
    sides = [a[i] for i in group.a], [b[j] for j in group.b]
    fewer = min((steps for steps in sides if steps), key=len)
    step = max(fewer, key=lambda step: step.flops)
    return step.layers[0] if step.layers else step.kernel


def _choice_changes(old: Compilation, new: Compilation) -> tuple[ChoiceChange, ...]:
    """Returns the changed choices, without those that only one side had or that follow from a split."""
    a, b = _values(old, new), _values(new, old)
    layers: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for (layer, name), value in a.items():
        other = b.get((layer, name), value)
        if other != value and count_stages(other) == count_stages(value):
            layers[name, json.dumps([value, other], sort_keys=True)].append(layer)
    changes = [ChoiceChange(name, a[x[0], name], b[x[0], name], tuple(x)) for (name, _), x in layers.items()]
    changes.sort(key=lambda x: _LATE_CHOICES.index(x.name) if x.name in _LATE_CHOICES else -1)
    return tuple(changes)


def _values(own: Compilation, other: Compilation) -> dict[tuple[str, str], Json]:
    """Returns the choices by site. Only refusals of rules are recorded, so a rule that fired is on."""
    allowed = {(x.layer, x.name): True for x in other.choices if x.name in own.rules}
    return allowed | {(x.layer, x.name): x.value for x in own.choices}


def _firings(compilation: Compilation) -> Counter[str]:
    return Counter(rewrite.rule for rewrite in compilation.history.rewrites if rewrite.rule != MERGE)


def _settings(compilation: Compilation) -> dict[str, Json]:
    request, graph = compilation.request, compilation.graph
    inputs = (graph.nodes[number] for number in graph.inputs)
    return {
        **{f"input {x.name}": x.type for x in inputs},
        **{f"target {name}": value for name, value in _target_facts(request.target).items()},
        **{name: request.options.get(name) for name in _OPTIONS_THAT_MATTER},
        "force": request.options.get("force") or None,
        "disable": ",".join(sorted(request.disabled)) or None,
        "random tactics": request.seed,
        "tuned choices": len(request.tuned),
    }


def _target_facts(target: Target) -> dict[str, Json]:
    """Returns the target's fields with a GPU's driver and limits, but not a CPU's many features."""
    facts = asdict(target)
    features, limits = facts.pop("features"), facts.pop("gpu")
    return facts | limits | {"driver": features} if limits else facts


def _facts(a: Mapping[str, Json], b: Mapping[str, Json], absent: Json) -> tuple[Fact, ...]:
    facts = (Fact(name, a.get(name, absent), b.get(name, absent)) for name in {**a, **b})
    return tuple(fact for fact in facts if fact.a != fact.b)


def _wiring(plan: Plan) -> list[object]:
    """Returns each step's reads and writes. Only inputs and outputs go by name, as layers may change."""

    def buffers(numbers: Sequence[int]) -> Iterator[object]:
        return (plan.buffers[k].name if plan.buffers[k].home in ("input", "output") else k for k in numbers)

    return [(step.kernel, *buffers(step.reads), None, *buffers(step.writes)) for step in plan.steps]
