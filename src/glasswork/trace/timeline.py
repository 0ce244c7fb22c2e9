"""Lays a trace's times out as groups of tracks, and as the JSON that Perfetto and Chrome read.

There is a group for the compiler, with a track for each of its threads, and one for each device. A device has
tracks for its computing and its copies, and the CPU has one for the calls and one for each thread besides.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from glasswork.ir.choices import Json
from glasswork.trace.model import Compilation, ModelCall, Run, Trace

COMPILER = "compiler"
_HOST = "cpu"
_TRACK_KINDS = ("phases", "calls", "compute", "copy", "thread")


@dataclass(frozen=True)
class TimelineEvent:
    name: str
    start: float
    end: float
    compilation: int
    run: int | None = None  # its place in `Compilation.runs`
    step: int | None = None
    kernel: str | None = None


@dataclass(frozen=True)
class Track:
    group: str  # COMPILER, or a device
    name: str
    kind: str  # phases, calls, compute, copy or thread
    events: tuple[TimelineEvent, ...] = ()  # by their starts; only phases nest


@dataclass(frozen=True)
class Arrow:
    """Links a step to one that needs its result. Each end is a track's number and an event's in it."""

    source: tuple[int, int]
    target: tuple[int, int]


@dataclass(frozen=True)
class Timeline:
    tracks: tuple[Track, ...]  # those of one group stand together
    arrows: tuple[Arrow, ...]


def timeline(trace: Trace) -> Timeline:
    events: dict[Track, list[TimelineEvent]] = {}
    segments = {number for call in trace.calls for number in call.route}
    found = [_events(k, x, is_segment=k in segments) for k, x in enumerate(trace.compilations)]
    for track, event in chain(*found, *(_call_events(trace, call) for call in trace.calls)):
        events.setdefault(track, []).append(event)
    tracks = tuple(
        replace(track, events=tuple(sorted(events[track], key=lambda x: (x.start, -x.end))))
        for track in sorted(events, key=_place)
    )
    return Timeline(tracks, tuple(_arrows(trace, tracks)))


def _place(track: Track) -> tuple[bool, str, int, int]:
    """Returns a track's sort key, which puts callers above the workers and those in numeric order."""
    worker = re.fullmatch(r"worker (\d{1,9})", track.name)
    return (
        track.group != COMPILER,
        track.group,
        _TRACK_KINDS.index(track.kind),
        int(worker[1]) if worker else 0,
    )


def _events(
    number: int, compilation: Compilation, *, is_segment: bool
) -> Iterator[tuple[Track, TimelineEvent]]:
    last = max((max(phase.start, phase.end or 0) for phase in compilation.phases), default=0)
    for phase in compilation.phases:
        event = TimelineEvent(phase.title, phase.start, phase.end or last, number, kernel=phase.kernel)
        yield Track(COMPILER, phase.thread, "phases"), event
    for place, run in enumerate(compilation.runs):
        call = TimelineEvent(compilation.request.subject.name, run.start, run.end, number, place)
        if not is_segment:
            yield _track(_HOST, "calls", run.thread), call
        yield from _run_events(run, call)


def _call_events(trace: Trace, call: ModelCall) -> Iterator[tuple[Track, TimelineEvent]]:
    first = call.route[0]
    name = trace.compilations[first].request.subject.name
    yield _track(_HOST, "calls", call.thread), TimelineEvent(name, call.start, call.end, first)
    for start, end in call.gaps:
        yield _track(_HOST, "compute", call.thread), TimelineEvent("trips not recorded", start, end, first)


def _track(device: str, kind: str, caller: str) -> Track:
    """Returns one of a caller's tracks. Each has its own, since calls from two threads overlap."""
    return Track(device, kind if caller == "MainThread" else f"{kind} ({caller})", kind)


def _run_events(run: Run, call: TimelineEvent) -> Iterator[tuple[Track, TimelineEvent]]:
    steps = run.plan.steps

    def event(number: int, start: float, end: float) -> TimelineEvent:
        step = steps[number]
        kernel = step.kernel if step.kind == "kernel" else None
        return TimelineEvent(step.layers[0], start, end, call.compilation, call.run, number, kernel)

    for number, (start, end) in run.step_times().items():
        kind = "copy" if steps[number].kind == "copy" else "compute"
        yield _track(steps[number].device, kind, run.thread), event(number, start, end)
    for x in run.transfers:
        yield (
            _track(x.device, "copy", run.thread),
            replace(call, name=f"{x.route} {x.name}", start=x.start, end=x.end),
        )
    for span in run.spans:
        if steps[span.step].device == _HOST:
            yield Track(_HOST, span.thread, "thread"), event(span.step, span.start, span.end)


def _arrows(trace: Trace, tracks: tuple[Track, ...]) -> Iterator[Arrow]:
    places = {
        (event.compilation, event.run, event.step): (row, column)
        for row, track in enumerate(tracks)
        if track.kind in ("compute", "copy")
        for column, event in enumerate(track.events)
        if event.run is not None and event.step is not None
    }
    for (compilation, run, step), target in places.items():
        for earlier in trace.compilations[compilation].runs[run].plan.steps[step].after:
            if source := places.get((compilation, run, earlier)):
                yield Arrow(source, target)


def chrome_trace(trace: Trace) -> Json:
    """Returns the Trace Event Format: a process for each group, a thread for each track, and flows."""
    laid_out = timeline(trace)
    groups = {name: k for k, name in enumerate(dict.fromkeys(x.group for x in laid_out.tracks), 1)}
    # Perfetto takes a thread with its process's number for the main one, and names it so.
    ids = [{"pid": groups[x.group], "tid": k} for k, x in enumerate(laid_out.tracks, len(groups) + 1)]
    records = [_metadata("process_name", {"pid": pid}, name=name) for name, pid in groups.items()]
    for track, id in zip(laid_out.tracks, ids, strict=True):
        records += [
            _metadata("thread_name", id, name=track.name),
            _metadata("thread_sort_index", id, sort_index=id["tid"]),
            *(_complete_event(trace, event) | {"cat": track.kind, **id} for event in track.events),
        ]
    for number, arrow in enumerate(laid_out.arrows):
        for kind, (row, column) in (("s", arrow.source), ("f", arrow.target)):
            event = laid_out.tracks[row].events[column]
            middle = _microseconds((event.start + event.end) / 2)  # A flow binds to the event around it.
            flow = {"ph": kind, "bp": "e", "id": number, "name": "needs", "cat": "dependency", "ts": middle}
            records.append(flow | ids[row])
    return {"traceEvents": records, "displayTimeUnit": "ns"}


def _metadata(kind: str, id: dict[str, int], **arguments: Json) -> Json:
    return {"ph": "M", "name": kind, **id, "args": arguments}


def _complete_event(trace: Trace, event: TimelineEvent) -> Json:
    arguments: dict[str, Json] = {"kernel": event.kernel} if event.kernel else {}
    if event.run is not None and event.step is not None:
        step = trace.compilations[event.compilation].runs[event.run].plan.steps[event.step]
        arguments |= {"step": event.step, "layers": list(step.layers), "type": step.type}
        arguments |= {"flops": step.flops, "bytes": step.traffic}
    start, end = _microseconds(event.start), _microseconds(event.end)
    return {"ph": "X", "name": event.name, "ts": start, "dur": round(end - start, 3), "args": arguments}


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)
