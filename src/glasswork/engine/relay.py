"""Runs a model's segments one after another, on any device. It moves arrays, and computes nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from glasswork.engine.recording.switch import is_recording, recording_call
from glasswork.engine.shapes import Inputs
from glasswork.errors import ShapeError
from glasswork.execute.results import on_host
from glasswork.execute.sequences import run_step
from glasswork.ir.dtype import Array
from glasswork.program.domain import Sizes
from glasswork.program.segments import Entry, Handover, Parts, enter
from glasswork.program.source import signature_of
from glasswork.support.memo import remember

_SEGMENTS_REMEMBERED = 4096  # Bounds a server's memory. A forgotten one finds its plan again.


class Bound(NamedTuple):
    """Holds a segment at one set of sizes."""

    # It returns fresh arrays. A GPU may keep those that are handed over, and takes them back as they are.
    run: Callable[[Mapping[str, Any]], dict[str, Any]]
    handover: Handover | None  # None if its outputs are the model's


class SegmentRunner:
    """Runs a model's segments in turn. Any number of threads may use one at once."""

    def __init__(self, model: str, bind: Callable[[Entry, Sizes], Bound]) -> None:
        self._model, self._bind = model, bind
        self._inputs: dict[str, Inputs] = {}
        self._bound: dict[tuple[object, ...], Bound] = {}

    def run(self, segment: Bound, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the model's outputs, from this segment on."""
        if not is_recording():
            return self._run(segment, feeds)
        with recording_call():
            return self._run(segment, feeds)

    def _run(self, segment: Bound, feeds: Mapping[str, Any]) -> dict[str, Any]:
        scans: defaultdict[str, list[Array]] = defaultdict(list)
        halves: dict[str, str] = {}
        held: dict[str, Sequence[Array]] = {}
        while True:
            arrays, handover = segment.run(feeds), segment.handover
            if handover is None:
                return {name: on_host(array) for name, array in arrays.items()}
            arrays = {**feeds, **arrays}
            feeds = hand_over(handover, arrays, scans)
            if handover.held or handover.step:
                held = hand_over_sequences(handover, held, arrays, feeds)
            if handover.place is None:
                # An item may stand twice in a held sequence, or be one of the caller's inputs.
                copies = {name: [x.copy() for x in held[name]] for name in handover.held}
                return {name: _assemble(parts, feeds) for name, parts in handover.values.items()} | copies
            halves |= handover.unrounded_scans
            if halves and (ended := {x: halves[x] for x in handover.stacked if x in halves and x in feeds}):
                handover = replace(handover, unrounded={**handover.unrounded, **ended})
            segment = self.find(handover, feeds)

    def find(self, handover: Handover, feeds: Mapping[str, Any]) -> Bound:
        """Returns the segment that takes these arrays."""
        shapes = [array.shape for array in feeds.values()]
        key = (handover.text, *shapes, *[feeds[name].tobytes() for name in handover.specialised])
        if (segment := self._bound.get(key)) is None:
            entry, sizes = enter(handover, feeds)
            if (inputs := self._inputs.get(entry.key)) is None:
                inputs = Inputs(self._model, signature_of(entry).inputs)
                remember(self._inputs, entry.key, inputs, _SEGMENTS_REMEMBERED)
            segment = remember(self._bound, key, self._bind(entry, inputs.sizes(sizes)), _SEGMENTS_REMEMBERED)
        return segment


def hand_over(
    handover: Handover, arrays: Mapping[str, Any], scans: defaultdict[str, list[Array]]
) -> dict[str, Any]:
    """Returns the next segment's inputs, and adds this trip's items to `scans`."""
    feeds = {name: arrays[source] for name, source in handover.feeds.items()}
    for name in handover.specialised:
        feeds[name] = on_host(feeds[name])
    for name, sources in handover.scanned.items():
        scans[name] += [on_host(arrays[source]) for source in sources]
    for name in handover.stacked:
        if items := scans.pop(name, None):
            feeds[name] = _stack(name, items)
    return feeds


def hand_over_sequences(
    handover: Handover, held: Mapping[str, Sequence[Array]], arrays: Mapping[str, Any], feeds: dict[str, Any]
) -> dict[str, Sequence[Array]]:
    """Returns the sequences to hold next. A step's result is one of them, or else is added to `feeds`."""
    after = {
        name: held[source] if isinstance(source, str) else [on_host(arrays[x]) for x in source]
        for name, source in handover.held.items()
    }
    if step := handover.step:
        (after if step.gives_sequence else feeds)[step.result] = run_step(step, held, arrays)
    return after


def _stack(name: str, items: Sequence[Array]) -> Array:
    for array in items:
        if array.shape != items[0].shape:
            shapes = f"{items[0].shape} on one trip of its loop and {array.shape} on another"
            raise ShapeError(f"the value {name!r} has the shape {shapes}, so it cannot be stacked.")
    return np.array(items)


def _assemble(parts: Parts, arrays: Mapping[str, Any]) -> Array | list[Array] | None:
    if isinstance(parts, str):
        return on_host(arrays[parts])
    return None if parts is None else [on_host(arrays[name]) for name in parts]
