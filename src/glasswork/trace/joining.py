"""Joins the compilations of a model's segments into one, so that a model with control flow reads as a whole.

The segments' steps follow one another in the order of their first runs, and so do their graphs.
Calls that take other branches, or other plans, give a joined compilation each.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import median_low

from glasswork.ir.graph import UniqueNames
from glasswork.trace.graphs import History, Node, Settled
from glasswork.trace.model import Compilation, JoinedSegment, ModelCall, Pass, Phase, Plan, Run, Step, Trace


def whole_models(trace: Trace) -> list[Compilation]:
    """Returns the compilations with those of one call joined. Each lists its `segments`, if only one."""
    routes: dict[tuple[int, ...], list[ModelCall]] = {}
    for call in trace.calls:
        routes.setdefault(call.route, []).append(call)
    found = {route: _joined(trace, route, calls) for route, calls in routes.items()}
    joined = {number for route in routes for number in route}
    for number, each in enumerate(trace.compilations):
        if number not in joined:
            steps = range(len(each.plan.steps) if each.plan else 0)
            own = JoinedSegment(number, each.request.resumes_at, 1, steps, range(len(each.preparation)))
            found[number,] = replace(each, segments=(own,))
    return [found[route] for route in sorted(found, key=lambda route: (max(route), route))]


def busy_seconds(phases: Iterable[Phase], start: float = 0.0, end: float = float("inf")) -> float:
    """Returns the time between `start` and `end` for which any phase was at work."""
    seconds, reached = 0.0, start
    for began, ended in sorted((x.start, min(x.end, end)) for x in phases if x.end is not None):
        seconds += max(0, ended - max(began, reached))
        reached = max(reached, ended)
    return seconds


def _joined(trace: Trace, route: Sequence[int], calls: Sequence[ModelCall]) -> Compilation:
    parts = [trace.compilations[number] for number in route]
    timed = [x.step_seconds() or (x.plan, [0.0] * len(x.plan.steps)) for x in parts if x.plan]
    plan, phases = _plan([x for x, _ in timed]), tuple(x for part in parts for x in part.phases)
    history, passes = _history(parts)
    trips = (median_low(call.trips[k][1] for call in calls) for k in range(len(route)))
    places = _ranges(len(x.steps) for x, _ in timed), _ranges(len(x.preparation) for x in parts)
    return replace(
        parts[0],
        request=replace(parts[0].request, tuned={k: x for y in parts for k, x in y.request.tuned.items()}),
        history=history,
        passes=passes,
        rules={name: code for part in parts for name, code in part.rules.items()},
        choices=tuple(x for part in parts for x in part.choices),
        explanations=tuple(x for part in parts for x in part.explanations),
        phases=phases,
        plan=plan,
        preparation=tuple(x for part in parts for x in part.preparation),
        # A later segment is compiled in the middle of a call, which is no part of the model's time.
        runs=tuple(
            Run(k, x.start, x.end - busy_seconds(phases, x.start, x.end), x.thread, plan, ())
            for k, x in enumerate(calls)
        ),
        program=None,
        is_replaced=any(part.is_replaced for part in parts),
        profile=(plan, [x for _, seconds in timed for x in seconds]),
        segments=tuple(map(JoinedSegment, route, (x.request.resumes_at for x in parts), trips, *places)),
    )


def _ranges(lengths: Iterable[int]) -> list[range]:
    ends = [0, *accumulate(lengths)]
    return list(map(range, ends, ends[1:]))


def _shifted(numbers: Iterable[int], by: int) -> tuple[int, ...]:
    return tuple(number + by for number in numbers)


def _plan(plans: Sequence[Plan]) -> Plan:
    """Returns the plans as one, in which a segment's first steps wait for the last step before them."""
    steps: list[Step] = []
    buffers = []
    for plan, numbers in zip(plans, _ranges(len(x.buffers) for x in plans), strict=True):
        first = len(steps)
        buffers += [replace(x, first=x.first + first, last=x.last + first) for x in plan.buffers]
        for step in plan.steps:
            reads, writes = _shifted(step.reads, numbers.start), _shifted(step.writes, numbers.start)
            after = _shifted(step.after, first) or (first - 1,) * (first > 0)
            steps.append(replace(step, reads=reads, writes=writes, after=after))
    sizes = {name: size for plan in reversed(plans) for name, size in plan.sizes.items()}
    return Plan(sizes, tuple(steps), tuple(buffers), max(x.arena_bytes for x in plans))


def _history(parts: Sequence[Compilation]) -> tuple[History, tuple[Pass, ...]]:
    """Returns one history in which each pass goes through all the segments before the next begins."""
    histories = [part.history for part in parts]
    firsts = [x.start for x in _ranges(len(x.nodes) for x in histories)]
    order = sorted(
        (bisect_right(part.passes, k, key=lambda x: x.rewrites.stop), number, k)
        for number, part in enumerate(parts)
        for k in range(len(part.history.rewrites))
    )
    rewrites = []
    for _, number, k in order:
        x, first = histories[number].rewrites[k], firsts[number]
        rewrites.append(replace(x, old=x.old + first, new=x.new + first, added=_shifted(x.added, first)))
    counts = {(number, k + 1): count for count, (_, number, k) in enumerate(order, 1)}
    nodes, symbols = _nodes(histories), tuple(dict.fromkeys(y for x in histories for y in x.symbols))
    given = (k + first for x, first in zip(histories, firsts, strict=True) for k in x.inputs)
    inputs = tuple(k for k in given if not nodes[k].inputs)
    history = History(symbols, inputs, nodes, tuple(rewrites), tuple(_states(histories, firsts, counts)))
    alike = list(zip(*(part.passes for part in parts), strict=False))
    spans = _ranges(sum(len(x.rewrites) for x in same) for same in alike)
    return history, tuple(
        replace(same[0], rewrites=span, seconds=sum(x.seconds or 0 for x in same))
        for same, span in zip(alike, spans, strict=True)
    )


def _nodes(histories: Sequence[History]) -> tuple[Node, ...]:
    """Returns all the nodes. An input reads the latest output of its name, which a trip may end in `#2`."""
    nodes: list[Node] = []
    handed_on: dict[str, tuple[int, ...]] = {}
    for history in histories:
        first = len(nodes)
        nodes += [replace(node, inputs=_shifted(node.inputs, first)) for node in history.nodes]
        for k in _shifted(history.inputs, first):
            nodes[k] = replace(nodes[k], inputs=handed_on.get(nodes[k].name, ()))
        handed_on |= {re.sub(r"#\d+$", "", x): (k + first,) for x, k in history.settled[0].outputs.items()}
    return tuple(nodes)


def _states(
    histories: Sequence[History], firsts: Sequence[int], counts: dict[tuple[int, int], int]
) -> Iterator[Settled]:
    """Yields the joined states. `counts` turns a segment's count of rewrites into the joined one."""
    names = UniqueNames()
    unique = [{name: names.claim(name) for name in x.settled[0].outputs} for x in histories]

    def own_outputs(number: int, state: Settled) -> dict[str, int]:
        return {unique[number].get(name, name): k + firsts[number] for name, k in state.outputs.items()}

    outputs = {name: k for n, x in enumerate(histories) for name, k in own_outputs(n, x.settled[0]).items()}
    yield Settled(0, outputs)
    later = [(counts.get((n, y.rewrites), 0), n, y) for n, x in enumerate(histories) for y in x.settled[1:]]
    for count, number, state in sorted(later, key=lambda x: x[0]):
        first, outputs = firsts[number], outputs | own_outputs(number, state)
        layers = tuple((k + first, each) for k, each in state.layers)
        yield Settled(count, outputs, layers, tuple((k + first, _shifted(x, first)) for k, x in state.inputs))
