"""Reads a trace file, from anyone. The result has the declared types, and all its references hold."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from glasswork.errors import MissingFileError, TraceFileError
from glasswork.ir.choices import Json
from glasswork.ir.reasons import Explanation
from glasswork.trace import records
from glasswork.trace.file import FORMAT, VERSION, CutShortError, unpack
from glasswork.trace.graphs import History, Rewrite
from glasswork.trace.model import (
    Ceilings,
    Choice,
    Code,
    Compilation,
    Crash,
    Kernel,
    ModelCall,
    Pass,
    Phase,
    Plan,
    Run,
    Search,
    Trace,
)
from glasswork.trace.trade import Trade
from glasswork.trace.tuning import TuningReport

T = TypeVar("T")


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """Reads a trace. One that is still being written, or whose process died, gives its whole records."""
    name = os.fspath(path)
    try:
        return _read(name, unpack(Path(name).read_bytes()))
    except FileNotFoundError:
        raise MissingFileError(f"{name}: there is no such trace.") from None
    except OSError as error:
        raise TraceFileError(f"{name}: the trace cannot be read: {error.strerror}.") from None
    except TraceFileError as error:
        raise TraceFileError(f"{name}: {error}.") from None
    except CutShortError:
        raise TraceFileError(f"{name}: the trace is damaged: it ends inside its first record.") from None
    except (ValueError, OverflowError) as error:
        raise TraceFileError(f"{name}: the trace is damaged: {error}.") from None


def _read(name: str, lines: Iterator[Json]) -> Trace:
    header = _header(next(lines, None))
    found = list(_records(lines))
    drafts: dict[int, _Draft] = {}
    for record in _of(records.Part, found):
        if isinstance(record, records.Opened):
            drafts[record.compilation] = _Draft(record)
        elif record.compilation in drafts:
            drafts[record.compilation].take(record)
        else:
            raise ValueError(f"compilation {record.compilation} never began")
    trace = Trace(
        name,
        header.versions,
        header.machine,
        header.program,
        header.began,
        tuple(draft.finish() for draft in drafts.values()),
        {kernel.key: kernel for kernel in _of(Kernel, found)},
        tuple(_of(Search, found)),
        tuple(_of(Ceilings, found)),
        tuple(note.text for note in _of(records.Note, found)),
        tuple(_of(Trade, found)),
        tuple(_of(TuningReport, found)),
        tuple(_renumbered(_of(ModelCall, found), drafts)),
    )
    _check(trace)
    has_tuned = trace.tunings or trace.trades or any(not x.is_earlier for x in trace.searches)
    return replace(trace, compilations=_marked_if_replaced(trace.compilations)) if has_tuned else trace


def _marked_if_replaced(compilations: Sequence[Compilation]) -> tuple[Compilation, ...]:
    """Marks each compilation whose graph is compiled again later under the same options."""
    keys = [
        (x.request.subject, x.request.donated, repr(x.request.options), x.graph.text()) for x in compilations
    ]
    last = {key: number for number, key in enumerate(keys)}
    return tuple(replace(x, is_replaced=last[keys[k]] != k) for k, x in enumerate(compilations))


def _header(data: Json) -> records.Header:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise TraceFileError("expected a trace, but it is something else")
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise TraceFileError(
            f"this is version {version} of the trace format, and this Glasswork reads up to {VERSION}. "
            "Upgrade Glasswork to open it"
        )
    return records.from_json(records.Header, data)


def _records(lines: Iterator[Json]) -> Iterator[object]:
    try:
        for line in lines:
            if not isinstance(line, dict):
                raise ValueError(f"expected a record, but found {line!r:.40}")
            yield from (records.from_json(records.KINDS[k], line[k]) for k in line if k in records.KINDS)
    except CutShortError:
        yield records.Note("The file ends inside a record: it is cut short, or still being written.")


def _of(kind: type[T], found: Iterable[object]) -> list[T]:
    return [record for record in found if isinstance(record, kind)]


def _renumbered(calls: Iterable[ModelCall], numbers: Iterable[int]) -> Iterator[ModelCall]:
    """Yields the calls with their compilations as places in the trace, since the file's numbers have gaps."""
    places = {number: place for place, number in enumerate(numbers)}
    for call in calls:
        if not call.trips or any(number not in places or trips < 1 for number, trips in call.trips):
            raise ValueError("a call runs no compilation of the trace")
        yield replace(call, trips=tuple((places[number], trips) for number, trips in call.trips))


class _Draft:
    """Assembles a compilation as its records come in."""

    def __init__(self, opened: records.Opened) -> None:
        self._opened = opened
        self._nodes, self._settled = list(opened.nodes), [opened.settled]
        self._rewrites: list[Rewrite] = []
        self._rules: dict[str, Code] = {}
        self._phases: list[Phase] = []
        self._passes: dict[int, tuple[str, Code, int]] = {}  # by phase; the last is its first rewrite
        self._choices: tuple[Choice, ...] = ()
        self._explanations: tuple[Explanation, ...] = ()
        self._request = opened.request
        self._compiled: records.Compiled | None = None
        self._plans: list[Plan] = []
        self._runs: list[Run] = []
        self._profile: tuple[Plan, list[float]] | None = None
        self._crash: Crash | None = None

    def take(self, record: records.Part) -> None:
        match record:
            case records.Delta(_, nodes, rewrites, rules, settled):
                self._nodes += nodes
                self._rewrites += rewrites
                self._rules |= rules
                self._settled += [settled] if settled else []
            case records.Began(_, phase, called_at, summary):
                if called_at:
                    self._passes[len(self._phases)] = summary, called_at, len(self._rewrites)
                self._phases.append(phase)
            case records.Ended(_, number, end, kernel):
                phase = _item(self._phases, number, "phase")
                self._phases[number] = replace(phase, end=end, kernel=kernel or phase.kernel)
            case records.Chose(_, choices, tuned, explanations):
                self._explanations = explanations
                self._choices, self._request = choices, replace(self._request, tuned=tuned)
            case records.Compiled():
                self._compiled, self._plans = record, [record.plan]
            case records.Resized(_, plan):
                self._plans.append(plan)
            case records.Ran(_, place, number, start, end, thread, spans, transfers):
                self._runs.append(
                    Run(number, start, end, thread, _item(self._plans, place, "plan"), spans, transfers)
                )
            case records.Profiled(_, place, seconds):
                self._profile = _item(self._plans, place, "plan"), list(seconds)
                if len(seconds) != len(self._plans[place].steps):
                    raise ValueError("a profile does not have a time for each step")
            case records.Crashed(_, crash):
                self._crash = crash

    def finish(self) -> Compilation:
        opened, compiled = self._opened, self._compiled
        changes = tuple(self._nodes), tuple(self._rewrites), tuple(self._settled)
        return Compilation(
            self._request,
            History(opened.symbols, opened.inputs, *changes),
            opened.lines,
            tuple(self._finish_passes()),
            self._rules,
            self._choices,
            tuple(self._phases),
            compiled.plan if compiled else None,
            compiled.preparation if compiled else (),
            tuple(self._runs),
            self._crash or (None if compiled else self._death()),
            compiled.program if compiled else None,
            self._explanations,
            self._profile,
        )

    def _finish_passes(self) -> Iterator[Pass]:
        bounds = [*(first for *_, first in self._passes.values()), len(self._rewrites)]
        for (number, (summary, called_at, first)), end in zip(self._passes.items(), bounds[1:], strict=True):
            phase = self._phases[number]
            seconds = None if phase.end is None else phase.end - phase.start
            yield Pass(phase.name, summary, called_at, range(first, end), seconds)

    def _death(self) -> Crash:
        """Names the innermost phase that each thread was in."""
        unfinished = {phase.thread: phase for phase in self._phases if phase.end is None}
        return Crash(" and ".join(phase.title for phase in unfinished.values()) or "compile", None)


def _item(items: Sequence[T], number: int, what: str) -> T:
    _check_numbers([number], items, what)
    return items[number]


def _check_numbers(numbers: Iterable[int | None], items: Sized, what: str) -> None:
    for number in numbers:
        if number is not None and not 0 <= number < len(items):
            raise ValueError(f"there is no {what} {number}")


def _check(trace: Trace) -> None:
    for kernel in trace.kernels.values():
        _check_numbers(kernel.loops_line_of_source_line, kernel.stage_of_loops_line, "line of loops")
    if any(sum(x.is_chosen for x in trade.settings) != 1 for trade in trace.trades):
        raise ValueError("a tuning does not have one chosen setting")
    for search in trace.searches:
        for number, trial in enumerate(search.trials):
            _check_numbers([trial.parent], range(number), "earlier trial")
    _check_numbers((x.search for tuning in trace.tunings for x in tuning.searches), trace.searches, "search")
    if any(trace.compilations[k].plan is None for call in trace.calls for k, _ in call.trips):
        raise ValueError("a call runs a compilation that has no plan")
    for compilation in trace.compilations:
        _check_history(compilation.history)
        timed = (*(x.plan for x in compilation.runs), compilation.profile and compilation.profile[0])
        plans = {id(plan): plan for plan in (compilation.plan, *timed) if plan}
        for plan in plans.values():
            for number, step in enumerate(plan.steps):
                _check_numbers((*step.reads, *step.writes), plan.buffers, "buffer")
                _check_numbers(step.layer_of_stages_line, step.layers, "layer")
                _check_numbers(step.after, range(number), "earlier step")
            _check_numbers((k for x in plan.buffers for k in (x.first, x.last)), plan.steps, "step")
        for step in (*compilation.preparation, *(step for plan in plans.values() for step in plan.steps)):
            if not step.layers or (step.kind == "kernel" and step.kernel not in trace.kernels):
                raise ValueError("a step lacks its layers or its kernel")
        for run in compilation.runs:
            _check_numbers((span.step for span in run.spans), run.plan.steps, "step")


def _check_history(history: History) -> None:
    numbers = [*history.inputs, *(k for node in history.nodes for k in node.inputs)]
    numbers += [k for x in history.rewrites for k in (x.old, x.new, *x.added)]
    numbers += [k for state in history.settled for k in state.outputs.values()]
    numbers += [k for state in history.settled for _, inputs in state.inputs for k in inputs]
    _check_numbers(numbers, history.nodes, "node")
    if history.settled[0].rewrites != 0:
        raise ValueError("the first graph is missing")
