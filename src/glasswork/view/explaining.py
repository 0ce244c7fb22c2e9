"""Finds a layer in a trace, and returns its choices and its steps' times for `glasswork explain`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from glasswork.errors import OptionError
from glasswork.ir.choices import Json
from glasswork.ir.graph import owner_of
from glasswork.support.wording import listing, suggestion
from glasswork.trace.joining import whole_models
from glasswork.trace.model import Compilation, JoinedSegment, Trace
from glasswork.view.models import interest
from glasswork.view.reasons import explained_choices
from glasswork.view.steps import Steps

_MOST_NAMED = 5  # layers, in an error


def explain_layer(trace: Trace, wanted: str, source: str) -> Json:
    """Explains a layer, or one of its parts. Among plans that have it, it picks as the page does."""
    compilations = sorted(whole_models(trace), key=interest, reverse=True)
    layers = {id(x): _layers(x) for x in compilations}
    parts = {y.layer for x in compilations for y in x.explanations or x.choices}
    every = dict.fromkeys(layer for each in layers.values() for layer in each)
    name = wanted if wanted in every or wanted in parts else _find(wanted, every, source)
    layer = owner_of(name, every)
    compilation = next((x for x in compilations if layer in layers[id(x)]), compilations[0])
    choices = explained_choices(compilation).get(layer, [])
    plan = Steps(trace, compilation)
    steps = list(_steps(plan, layer))
    times = [step["ms"] for step in steps if step["ms"] is not None]
    return {
        "layer": name,
        "ms": sum(times) if times else None,
        "steps": steps,
        "segments": [_segment(plan, x) for x in compilation.segments if x.resumes_at == layer and x.steps],
        "choices": [x for x in choices if name in (layer, x["layer"])],
    }


def _layers(compilation: Compilation) -> dict[str, None]:
    computed = (layer for node in compilation.history.nodes for layer in node.layers)
    return dict.fromkeys([*computed, *(x.resumes_at for x in compilation.segments if x.resumes_at)])


def _find(wanted: str, layers: Collection[str], source: str) -> str:
    """Returns the one layer whose name ends in the text, or else the one that has it anywhere."""
    if not layers:
        raise OptionError(f"{source}: nothing was compiled while this trace was recorded.")
    having = [x for x in layers if wanted in x]
    found = [x for x in having if x.endswith(wanted)] or having
    if len(found) == 1:
        return found[0]
    if found:
        names = listing(map(repr, found), _MOST_NAMED)
        raise OptionError(f"{source}: {len(found)} layers have {wanted!r} in their names: {names}. Name one.")
    advice = suggestion(wanted, layers) or f" The layers are {listing(map(repr, layers), _MOST_NAMED)}."
    raise OptionError(f"{source}: no layer {wanted!r} was compiled.{advice}")


def _steps(steps: Steps, layer: str) -> Iterator[Json]:
    for number, step in enumerate(steps.all):
        if layer in step.layers:
            yield {
                "step": number,
                "layers": step.layers,
                "type": step.type,
                "at_load": number >= len(steps.running),
                **_cost(steps, [number]),
            }


def _segment(steps: Steps, segment: JoinedSegment) -> Json:
    layers = dict.fromkeys(steps.all[number].layers[0] for number in segment.steps)
    return {"steps": list(segment.steps), "layers": list(layers), **_cost(steps, segment.steps)}


def _cost(steps: Steps, numbers: Sequence[int]) -> dict[str, Json]:
    """Returns what these steps of one segment take in a call."""
    seconds, total = steps.seconds_of(numbers), steps.seconds_of(range(len(steps.running)))
    return {
        "trips": steps.costs[numbers[0]].trips,
        "ms": None if seconds is None else seconds * 1e3,
        "share": None if seconds is None else seconds / (total or 1),
    }
