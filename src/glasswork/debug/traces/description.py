"""Describes the findings of a comparison in words: causes, kernels, their listings, the runs and a verdict.

The lines hold terminal styles. Every name in them has been made printable.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from click import style

from glasswork.debug.names import fold, fold_loosely, shortened
from glasswork.debug.sides.results import SIDES, Rerun, Values
from glasswork.debug.traces.changes import ChangeKind, Changes, ChoiceChange, Fact, KernelChange, steps_of
from glasswork.debug.traces.findings import Findings
from glasswork.debug.traces.hunks import GAP, differing_lines, differing_parts, tactic_lines, value_text
from glasswork.kernel.kernel import Role
from glasswork.support.timing import WITHIN_NOISE, Speed
from glasswork.support.wording import columns, count, duration, listing, printable
from glasswork.trace.model import Kernel, Step, Trace

T = TypeVar("T")

_LABEL_WIDTH = 9
# What is shown unless all is asked for. A report should fit a screen or two, however much has changed.
_MOST_PAIRS = 5
_MOST_ROWS = 12
_MOST_LISTINGS = 4
_MOST_LINES = 14
_MOST_PARTS = 3
_MOST_COSTS = 3
_MOST_BETWEEN = 8

_COLOURS = {ChangeKind.ADDED: "green", ChangeKind.REMOVED: "red", "+": "green", "-": "red"}


def describe(found: Findings) -> list[str]:
    return list(_Writer(found).lines())


class _Writer:
    def __init__(self, found: Findings) -> None:
        self._found, self._traces = found, (found.a, found.b)
        self._is_full = found.is_full
        self._listed: set[tuple[tuple[str, ...], ...]] = set()  # Compilations share kernels.
        self._left_out = False

    def lines(self) -> Iterator[str]:
        found = self._found
        numbers = [x.a for x in found.pairs], [x.b for x in found.pairs]
        for side, row in enumerate(columns(map(_origin, self._traces, numbers))):
            yield from _labelled(SIDES[side], [row, *map(_plain, found.notes(side))])
        pairs = [(x, found.outcomes.get(k)) for k, x in enumerate(found.pairs)]
        pairs = [(x, outcome) for x, outcome in pairs if x.differs or any(x.errors) or outcome]
        # What was asked for by name, a time or values, is never left out.
        shown = pairs if found.outcomes else self._first(pairs, _MOST_PAIRS)
        for pair, outcome in shown:
            if len(found.pairs) > 1:
                yield from ("", style(_plain(_heading(pair)), bold=True, underline=True))
            yield from self._pair(pair, outcome)
        if rest := [(_plain(_heading(pair)), _in_short(pair)) for pair, _ in pairs[len(shown) :]]:
            yield from ("", *_labelled("also", self._rows(rest)))
        hint = [style("--full shows what was left out.", dim=True)] * self._left_out
        yield from ("", *_labelled("result", [verdict(found), *hint]))

    def _pair(self, pair: Changes, outcome: Rerun | None) -> Iterator[str]:
        if pair.a is not None and pair.b is not None:
            yield from _labelled("settings", self._rows([_fact(x) for x in pair.settings]))
        yield from _failures("compile", pair.errors)
        yield from _labelled("choices", self._rows(self._choices(pair.choices)))
        yield from _labelled("rules", self._rows([_fact(x, "fired ") for x in pair.rules]))
        kernels = sorted(pair.kernels, key=lambda x: -self._work(pair, x))
        yield from _labelled("kernels", self._rows([self._kernel(pair, x) for x in kernels]))
        if pair.rewired:
            yield from _labelled("plan", ["The same kernels run in another order, or on other buffers."])
        if pair.at_load:
            layers = self._layers([layer for x in pair.at_load for layer in x.layers])
            yield from _labelled("at load", [f"weights are prepared differently for {layers}"])
        yield from self._listings(pair, kernels or pair.at_load)
        if outcome:
            yield from ("", *_labelled("ran", map(_plain, outcome.notes)), *_failures("run", outcome.errors))
            yield from _labelled("warning", (style(_plain(x), fg="yellow") for x in outcome.warnings))
            yield from _labelled(
                "time", self._speed(pair, outcome.speed, outcome.steps_ms) if outcome.speed else ()
            )
            yield from _labelled("values", _values(outcome.values) if outcome.values else ())

    def _choices(self, changes: Sequence[ChoiceChange]) -> list[tuple[str, ...]]:
        """Returns the rows for changed choices. Tactics that differ in the same parts share one."""
        alike: dict[tuple[str, ...], list[str]] = {}
        for change in changes:
            alike.setdefault((change.name, *differing_parts(change.a, change.b)), []).extend(change.layers)
        rows: list[tuple[str, ...]] = []
        for (name, *parts), layers in alike.items():
            shown = self._first(parts, _MOST_PARTS)
            text = ", ".join(shown) + f" (+{len(parts) - len(shown)})" * (len(shown) < len(parts))
            place = f"{_dim('in')} {self._layers(layers)}"
            rows.append((style(_plain(name), bold=True), _times(layers), f"{_plain(text)}  {place}"))
        return rows

    def _kernel(self, pair: Changes, change: KernelChange) -> tuple[str, ...]:
        sides = self._first_steps(pair, change)
        types = " -> ".join(dict.fromkeys(steps[-1].type for steps in sides if steps))
        return _kind(change), _times(change.layers), f"{self._layers(change.layers)}  {_dim(_plain(types))}"

    def _work(self, pair: Changes, change: KernelChange) -> int:
        """Estimates how much the change matters, from its operations and traffic."""
        sides = self._first_steps(pair, change)
        return len(change.places) * max(sum(x.flops + x.traffic for x in steps) for steps in sides)

    def _first_steps(self, pair: Changes, change: KernelChange) -> list[list[Step]]:
        """Returns each side's steps in the change's first repeat."""
        sides = zip(self._traces, (pair.a, pair.b), change.places[0], strict=True)
        return [[steps_of(trace, number)[k] for k in place] for trace, number, place in sides]

    def _listings(self, pair: Changes, changes: Sequence[KernelChange]) -> Iterator[str]:
        fresh = [x for x in changes if (x.a, x.b) not in self._listed]
        self._listed |= {(x.a, x.b) for x in fresh}
        for change in fresh if self._found.shows_source else self._first(fresh, _MOST_LISTINGS):
            yield from ("", f"{_kind(change)}  {style(self._layers(change.layers), bold=True)}")
            if pair.kernels and len(change.a) * len(change.b) > 1:
                yield from (*self._pieces(pair, change), "")
            # The first level at which they differ explains those below it.
            lines = self._diff(change, _stages) or self._diff(change, lambda x: x.loops.splitlines())
            shown = self._first(lines, _MOST_LINES)
            yield from map(_coloured, shown)
            if len(shown) < len(lines):
                yield _dim(f"  and {count(len(lines) - len(shown), 'more line')}")
            if self._found.shows_source:
                code = self._diff(change, lambda x: x.source.splitlines())
                yield from (style("  generated code", bold=True), *map(_coloured, code))
            elif not lines:
                yield "  Only the generated code differs: --source shows it."

    def _pieces(self, pair: Changes, change: KernelChange) -> list[str]:
        """Returns rows that say which step computes which layers, before and after."""
        rows = [
            (f"  {side}", _plain(step.type), _plain(", ".join(shortened(step.layers))))
            for side, steps in zip(SIDES, self._first_steps(pair, change), strict=True)
            for step in steps
        ]
        return self._rows(rows)

    def _diff(self, change: KernelChange, text: Callable[[Kernel], list[str]]) -> list[str]:
        a, b = (
            [line for key in keys for line in (text(trace.kernels[key]) if key in trace.kernels else [key])]
            for trace, keys in zip(self._traces, (change.a, change.b), strict=True)
        )
        return differing_lines(a, b, exact=self._is_full)

    def _speed(self, pair: Changes, speed: Speed, steps_ms: Sequence[Sequence[float]]) -> Iterator[str]:
        times = f"{duration(speed.a_ms / 1e3)} -> {duration(speed.b_ms / 1e3)}"
        spread = (
            f"B takes {speed.low:.2f} to {speed.high:.2f} of A's time, over {speed.rounds} rounds in turns"
        )
        if speed.verdict == WITHIN_NOISE:
            yield f"{style(speed.verdict, bold=True)}: {times}  {_dim(f'({spread})')}"
            return
        factor, colour = (speed.ratio, "red") if speed.ratio > 1 else (1 / speed.ratio, "green")
        verdict = style(f"B is {factor:.2f}x {speed.verdict}", fg=colour, bold=True)
        yield f"{verdict}: {times}  {_dim(f'({spread})')}"
        if steps_ms:
            costs = sorted(((_cost(x, *steps_ms), x) for x in pair.kernels), key=lambda x: -abs(x[0]))
            yield from columns(
                (f"{'-' if ms < 0 else '+'}{duration(abs(ms) / 1e3)}", _kind(x), self._layers(x.layers))
                for ms, x in self._first(costs, _MOST_COSTS)
            )

    def _layers(self, names: Sequence[str]) -> str:
        patterns = fold(names) if self._is_full else fold_loosely(names)
        if len(self._first(patterns, 1)) == len(patterns):
            return _plain(", ".join(patterns))
        return f"{_plain(max(patterns, key=lambda pattern: '{' in pattern))} and others"

    def _rows(self, rows: Sequence[tuple[str, ...]]) -> list[str]:
        lines = columns(self._first(rows, _MOST_ROWS))
        return lines + [_dim(f"and {len(rows) - len(lines)} more")] * (len(lines) < len(rows))

    def _first(self, items: Sequence[T], most: int) -> Sequence[T]:
        if self._is_full or len(items) <= most:
            return items
        self._left_out = True
        return items[:most]


def _origin(trace: Trace, numbers: Iterable[int | None]) -> tuple[str, ...]:
    compared = [number for number in numbers if number is not None]
    steps = [step for number in compared for step in steps_of(trace, number)]
    parts = [count(len(compared), "compilation")] * (len(compared) != 1)
    parts.append(f"{count(len(steps), 'step')} of {count(len({x.kernel for x in steps}), 'kernel')}")
    version = trace.versions.get("glasswork")
    return _plain(trace.name), ", ".join(parts), _dim(_plain(f"Glasswork {version}" if version else ""))


def _heading(pair: Changes) -> str:
    if pair.a is None or pair.b is None:
        return f"{pair.name}: only in {'B' if pair.a is None else 'A'}"
    return f"{pair.name}: compilation {pair.a}" + f" of A and {pair.b} of B" * (pair.a != pair.b)


def _in_short(pair: Changes) -> str:
    parts = [f"{side} did not compile" for side, error in zip(SIDES, pair.errors, strict=True) if error]
    parts += [f"{n} {kind}" for kind, n in Counter(change.kind for change in pair.kernels).items()]
    return listing(parts) if parts else "the same kernels"


def verdict(found: Findings) -> str:
    """Returns the last line of the report, with its styles."""
    if not found.differs:
        failures = {
            "without a plan": sum(any(x.errors) for x in found.pairs),
            "that did not run": sum(any(x.errors) for x in found.outcomes.values()),
        }
        buts = [f", but {count(n, 'compilation')} {how}" for how, n in failures.items() if n]
        return style("no differences", fg="green", bold=True) + "".join(buts)
    kinds = [
        f"{n} {kind}"
        for kind in (ChangeKind.SPLIT, ChangeKind.MERGED, ChangeKind.REGROUPED)
        if (n := found.count({kind}))
    ]
    changed = f"{count(found.changed, 'kernel')} changed" + f" ({listing(kinds)})" * bool(kinds)
    parts = [f"{changed}, {found.added} added, {found.removed} removed"]
    if found.choices:
        parts.append(f"{count(found.choices, 'choice')} changed")
    if len(found.pairs) > 1:
        parts.append(
            f"differences in {sum(x.differs for x in found.pairs)} of {len(found.pairs)} compilations"
        )
    errors = [x.errors for x in found.pairs] + [x.errors for x in found.outcomes.values()]
    parts += [f"{side} failed" for k, side in enumerate(SIDES) if any(each[k] for each in errors)]
    if wrong := [x.values for x in found.outcomes.values() if x.values and x.values.wrong_outputs]:
        first = wrong[0].layer if len(found.pairs) > 1 else None
        parts.append("the values differ" + (f", first at {_plain(first)}" if first else ""))
    if any(x.warnings for x in found.outcomes.values()):
        parts.append("mind the warning")
    return style("; ".join(parts), bold=True)


def _values(values: Values) -> Iterator[str]:
    among = f"{count(values.compared, 'value')} that both store"
    if values.layer:
        place = f"{style('first part', fg='red', bold=True)} at {style(_plain(values.layer), bold=True)}"
        place += f", on trip {values.trip:,} of its loop" * (values.trip > 1)
        yield from (f"{place}, taking A's as right", _plain(values.problem or ""))
        if len(values.between) > 1:
            layers = listing(shortened(values.between), most=_MOST_BETWEEN)
            yield f"since the last values that agree, B computes {_plain(layers)}"
    if values.wrong_outputs:
        yield from (_plain(f"output {name}: {problem}") for name, problem in values.wrong_outputs.items())
    elif values.first_inexact is None:
        others = f" and the {among}" * bool(values.compared)
        yield f"{style('identical', fg='green', bold=True)}, bit for bit, in the outputs{others}"
    else:
        error = f"they differ by {values.largest_error:.2g} (relative L2)"
        yield f"the outputs {style('agree', fg='green', bold=True)} within the tolerance: {error}"
        yield f"of {among}, the first with other bits is {_plain(values.first_inexact)}"
    if values.not_finite:
        outputs = _plain(listing(values.not_finite, most=3))
        yield f"output {outputs} holds NaN or infinity on both sides, which can hide a difference"


def _failures(verb: str, errors: Sequence[str | None]) -> Iterator[str]:
    for side, error in zip(SIDES, errors, strict=True):
        if error:
            first, *rest = printable(error).splitlines()
            yield from _labelled("failed", [f"{style(f'{side} did not {verb}', fg='red')}: {first}", *rest])


def _cost(change: KernelChange, a_ms: Sequence[float], b_ms: Sequence[float]) -> float:
    """Returns the milliseconds that the change adds."""
    return sum(sum(b_ms[k] for k in place.b) - sum(a_ms[k] for k in place.a) for place in change.places)


def _stages(kernel: Kernel) -> list[str]:
    """Returns the kernel's listing, with the buffers' declarations after the more telling body."""
    lines = kernel.stages.splitlines()
    roles = tuple(f"{role} " for role in Role)
    return [*sorted(lines, key=lambda line: line.startswith(roles)), *tactic_lines(kernel.tactic)]


def _fact(fact: Fact, verb: str = "") -> tuple[str, ...]:
    return _plain(fact.name), _plain(f"{verb}{value_text(fact.a)} -> {value_text(fact.b)}")


def _kind(change: KernelChange) -> str:
    counts = f" {len(change.a)} -> {len(change.b)}" if len(change.a) * len(change.b) > 1 else ""
    return style(f"{change.kind}{counts}", fg=_COLOURS.get(change.kind, "yellow"), bold=True)


def _times(layers: Sequence[str]) -> str:
    return f"x{len(layers)}"


def _coloured(line: str) -> str:
    return f"  {_dim(line) if line == GAP else style(_plain(line), fg=_COLOURS.get(line[0]))}"


def _dim(text: str) -> str:
    return style(text, dim=True)


def _plain(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _labelled(label: str, lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        yield style(("" if number else label).ljust(_LABEL_WIDTH), fg="cyan", bold=True) + line
