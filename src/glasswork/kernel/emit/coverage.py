"""Describes the loops that cover an axis, and checks that they reach each of its points once.

An axis is cut into parts for tasks or chunks, and each part into runs of tiles. The two are worked out apart
and from symbols, so a mistake in either would leave elements of an output unwritten at some sizes only. The
check puts numbers in, as a launch would, and walks the first and the last part.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from glasswork.ir.index import Dim, Var, as_var, evaluate, grain, variables
from glasswork.support.memo import kernel_memo

# What is added to each symbol's least value. They leave unlike remainders, in one part and in many.
_PROBES = (0, 4, 22, 74, 516, 4098)

Bindings = Mapping[Var, tuple[Dim, ...]]  # each variable is the least of some indices


class Cut(NamedTuple):
    """Describes an axis in `count` parts, of which part `number` has `length` points from `start`."""

    extent: Dim
    count: Dim  # type: ignore[assignment]
    number: Dim
    start: Dim
    length: Dim

    def is_in_whole_tiles(self, width: int) -> bool:
        """Tells whether tiles of this width fill every part but the last."""
        return grain(self.start) % width == 0


class TileRun(NamedTuple):
    """Describes a loop over equal pieces of an axis."""

    trips: Dim
    start: Dim
    size: int
    advance: int = 0  # none if it runs at most once
    active: Dim | None = None  # how much of the axis is left, where only the run can tell


def check_coverage(axis: Var, cut: Cut, runs: Sequence[TileRun], bindings: Bindings) -> None:
    """Raises RuntimeError if the runs miss a point of the axis, or reach one twice."""
    number, needed = as_var(cut.number), dict[Var, tuple[Dim, ...]]()
    pending = list(variables(cut.start, cut.length))
    for var in pending:
        if var in bindings and var not in (number, *needed, *variables(cut.extent)):
            needed[var] = bindings[var]
            pending += variables(*bindings[var])
    lets = tuple((var, least_of) for var, least_of in bindings.items() if var in needed)
    if fault := _fault(cut, tuple(runs), lets):
        raise RuntimeError(f"the loops over {axis.name} do not cover it: {fault}")


@kernel_memo
def _fault(cut: Cut, runs: tuple[TileRun, ...], lets: tuple[tuple[Var, tuple[Dim, ...]], ...]) -> str | None:
    symbols = variables(cut.extent)

    def part(sizes: Mapping[str, int], k: int) -> dict[str, int]:
        values = {**sizes, **{var.name: k for var in variables(cut.number)}}
        for var, least_of in lets:
            values[var.name] = min(evaluate(dim, values) for dim in least_of)
        return values

    for probe in _PROBES if symbols else (0,):
        sizes = {var.name: int(min(var.low + probe, var.high)) for var in symbols}
        extent, count = evaluate(cut.extent, sizes), evaluate(cut.count, sizes)
        for k in {0, count - 1} if extent > 0 else ():
            values = part(sizes, k)
            at = start = 0 if k == 0 else evaluate(cut.start, values)
            for first, length in _stretches(runs, values):
                at = at + length if start + first == at else -1
            if at != (extent if k == count - 1 else evaluate(cut.start, part(sizes, k + 1))):
                return f"in part {k + 1} of {count}, at an extent of {extent}"
    return None


def _stretches(runs: Sequence[TileRun], values: Mapping[str, int]) -> Iterator[tuple[int, int]]:
    """Yields where each run starts in its part, and how many points it reaches without a gap."""
    for run in runs:
        if (trips := evaluate(run.trips, values)) > 0:
            length = run.size * (trips if run.advance == run.size else 1)
            left = length if run.active is None else evaluate(run.active, values)
            yield evaluate(run.start, values), min(length, left)
