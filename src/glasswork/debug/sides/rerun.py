"""Rebuilds and runs the two sides of one pair, in a worker of `diff --time` or `--values`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from glasswork.debug.sides.parting import Gap, compare_values, keep_values, measure_gap
from glasswork.debug.sides.reaching import Arrival, have_same_ports
from glasswork.debug.sides.rebuilding import (
    Side,
    check_runnable,
    choices_of,
    count_strays,
    plan_as_chosen,
    plan_as_recorded,
)
from glasswork.debug.sides.results import SIDES, Values
from glasswork.debug.sides.supplies import RunData
from glasswork.engine.arrays import read_arrays
from glasswork.engine.places import Place
from glasswork.errors import InputError
from glasswork.ir.choices import Json
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph, owner_of
from glasswork.loading import open_source
from glasswork.passes.bands import BAND
from glasswork.passes.merging import MERGE
from glasswork.support.cache import Cache
from glasswork.support.comparison import Tolerance
from glasswork.support.timing import race
from glasswork.support.wording import count
from glasswork.support.workers import error_text, serve
from glasswork.trace.model import Compilation, Trace
from glasswork.trace.reader import read_trace

# These choices make one value of several layers', which then has no counterpart on the other side.
_JOINS = (MERGE, BAND)


class _Pair:
    def __init__(self, request: Json) -> None:
        self._request = request
        self._cache = Cache(request["cache"] and Path(request["cache"]))
        given = read_arrays(Path(request["inputs"]))
        assert isinstance(given, dict)
        self._supplies = RunData(request["model"] and open_source(request["model"]), given)
        self._errors: list[str | None] = [None, None]
        self._warnings: list[str] = []
        self._as_recorded = True
        self._recorded: list[tuple[Compilation, Graph]] = []

    def messages(self) -> Iterator[Json]:
        sides: list[Side] = []
        calls: list[Callable[[], Array]] = []
        for number, (file, place) in enumerate(self._request["sides"]):
            yield {"at": [number]}
            try:
                trace = read_trace(Path(file))
                self._supplies.locate(SIDES[number], trace, place)
                side = self._rebuild(SIDES[number], trace, trace.compilations[place])
                calls.append(side.timed())
                sides.append(side)
            except InputError as error:
                yield {"refused": str(error)}
                return
            except Exception as error:  # Whatever it is, the comparison of the traces still stands.
                self._errors[number] = error_text(error)
            yield {"errors": self._errors}
        if len(sides) == 2:
            yield {"at": [0, 1], **self._summary(*sides)}
            yield from self._compare(sides, calls)

    def _rebuild(self, name: str, trace: Trace, compilation: Compilation) -> Side:
        graph = self._supplies.graph(compilation)
        sizes = self._supplies.sizes(name, compilation, graph)
        check_runnable(compilation, graph, sizes)
        self._recorded.append((compilation, graph))
        if self._request["trust"]:
            plan = plan_as_recorded(trace, compilation, graph, self._cache)
        else:
            plan = plan_as_chosen(compilation, graph, self._cache)
            if strays := count_strays(trace, compilation, plan.program):
                self._as_recorded = False
                self._warnings.append(
                    f"{name}'s code did not run: {count(strays, 'kernel')} came out differently today. "
                    "--trust runs the code in the trace."
                )
        weights, feeds = self._supplies.data(name, graph, sizes)
        plan.weights.data |= weights
        return Side(plan, feeds, sizes)

    def _summary(self, a: Side, b: Side) -> Json:
        code = "the recorded graphs and choices, through today's compiler"
        if self._request["trust"]:
            code = "the code in the traces"
        elif self._as_recorded:
            code += ", which gave the recorded code"
        places = [_describe(side.plan.engine.place) for side in (a, b)]
        where = places[0] if places[0] == places[1] else f"{places[0]} for A and {places[1]} for B"
        if self._request["values"] and (name := _misfit(a.feeds, b.feeds)):
            self._warnings.append(f"The values cannot be compared: input {name!r} has two types or shapes.")
        return {
            "notes": [code, f"on {where}, with {self._supplies.describe()}"],
            "warnings": self._warnings,
        }

    def _compare(self, sides: list[Side], calls: list[Callable[[], Array]]) -> Iterator[Json]:
        a, b = sides
        if self._request["values"] and not _misfit(a.feeds, b.feeds):
            yield {"values": asdict(self._values_in_worst_trip(a, b, self._supplies.arrivals or ()))}
        if self._request["time"]:
            yield self._race(*calls)

    def _race(self, a: Callable[[], Array], b: Callable[[], Array]) -> Json:
        """Times two functions in turn. Each runs a side, and returns its steps' nanoseconds."""
        runs: tuple[list[Array], list[Array]] = [], []
        speed = race(lambda: runs[0].append(a()), lambda: runs[1].append(b()))
        steps_ms = [(np.median(steps, axis=0) / 1e6).tolist() for steps in runs]
        # The steps of another plan than the recorded one have other numbers.
        return {"speed": asdict(speed), "steps_ms": steps_ms if self._as_recorded else ()}

    def _values_in_worst_trip(self, a: Side, b: Side, arrivals: Sequence[Arrival]) -> Values:
        """Compares the values in a segment's first run, or in the first of those with the widest gap."""
        tolerances = (Tolerance().under(choices_of(each)) for each, _ in self._recorded)
        rounding = max(tolerances, key=lambda x: x.least_factor)
        sides, worst, widest, trip = (a, b), [a, b], Gap.NONE, arrivals[0].trip if arrivals else 1
        outputs: list[dict[str, Array]] = [{}, {}]
        (_, graph_a), (_, graph_b) = self._recorded
        for arrival in takewhile(lambda x: have_same_ports(graph_a, graph_b, x.sizes), arrivals):
            feeds = [{**arrival.feeds, **{k: own[x] for k, x in arrival.carried.items()}} for own in outputs]
            outputs = [side.plan.run(own, arrival.sizes) for side, own in zip(sides, feeds, strict=True)]
            if (gap := measure_gap(outputs[0], outputs[1], rounding)) > widest:
                worst = [Side(x.plan, own, arrival.sizes) for x, own in zip(sides, feeds, strict=True)]
                widest, trip = gap, arrival.trip
            if gap is Gap.WRONG:
                break
        return replace(self._values(worst[0], worst[1], rounding), trip=trip)

    def _values(self, a: Side, b: Side, rounding: Tolerance) -> Values:
        """Compares the values. If they diverge in merged layers, it reruns with those kept apart."""
        found = compare_values(keep_values(a), b, rounding)
        joined = (x.layer for each, _ in self._recorded for x in each.choices if x.name in _JOINS and x.value)
        if not any(owner_of(name, found.between) in found.between for name in joined):
            return found
        a, b = map(self._kept_apart, (a, b), self._recorded)
        apart = compare_values(keep_values(a), b, rounding)
        if apart.layer not in found.between:  # The fault came of joining them.
            return found
        return replace(found, layer=apart.layer, problem=apart.problem, between=apart.between)

    def _kept_apart(self, side: Side, recorded: tuple[Compilation, Graph]) -> Side:
        plan = plan_as_chosen(*recorded, self._cache, off=_JOINS)
        plan.weights.data |= side.plan.weights.data
        return side._replace(plan=plan)


def _describe(place: Place) -> str:
    return place.gpu.name if place.gpu else count(place.threads, "thread")


def _misfit(a: Mapping[str, Array], b: Mapping[str, Array]) -> str | None:
    """Returns an input that cannot be the same on both sides."""
    return next((n for n, x in a.items() if n in b and (x.dtype, x.shape) != (b[n].dtype, b[n].shape)), None)


if __name__ == "__main__":
    serve(lambda request: _Pair(request).messages())
