"""Builds the timeline for the page. Events are many, so each is a short list and not an object."""

from __future__ import annotations

from collections.abc import Sequence

from glasswork.ir.choices import Json
from glasswork.trace.timeline import TimelineEvent, timeline
from glasswork.view.models import ViewedModels

_DIGITS = 9  # nanoseconds


def tracks(models: ViewedModels) -> Json:
    """Returns the tracks. An event is its start, its end, its depth, and a number in `subjects`."""
    trace, steps = models.trace, models.steps
    laid_out = timeline(trace)
    subjects: dict[tuple[str, int, int | None], int] = {}

    def subject(event: TimelineEvent) -> int:
        model, segment = models.whereabouts[event.compilation]
        step = steps[model].first_of_kernel.get(event.kernel or "")
        step = step if event.step is None else segment.steps.start + event.step
        return subjects.setdefault((event.name, model, step), len(subjects))

    routes = {tuple(x.compilation for x in each.segments): k for k, each in enumerate(models.compilations)}
    calls = [(x.start, x.end, routes[x.route]) for x in trace.calls]
    whole = (k for route, k in routes.items() if route not in {x.route for x in trace.calls})
    calls += [(x.start, x.end, k) for k in whole for x in models.compilations[k].runs]
    rows = []
    for track in laid_out.tracks:
        pairs = zip(
            track.events,
            _depths(track.events) if track.kind == "phases" else [0] * len(track.events),
            strict=True,
        )
        events = [[round(x.start, _DIGITS), round(x.end, _DIGITS), depth, subject(x)] for x, depth in pairs]
        rows.append({"group": track.group, "name": track.name, "kind": track.kind, "events": events})
    return {
        "tracks": rows,
        "arrows": [[*arrow.source, *arrow.target] for arrow in laid_out.arrows],
        "subjects": [
            {"name": name, "compile": k, "step": step, "kind": None if step is None else steps[k].kinds[step]}
            for name, k, step in subjects
        ],
        "runs": [{"compile": k, "start": start, "end": end} for start, end, k in sorted(calls)],
    }


def _depths(events: Sequence[TimelineEvent]) -> list[int]:
    depths: list[int] = []
    open_until: list[float] = []
    for event in events:
        while open_until and open_until[-1] <= event.start:
            open_until.pop()
        depths.append(len(open_until))
        open_until.append(event.end)
    return depths
