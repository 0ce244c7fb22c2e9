"""Runs a model's segments one after another, on any device. It moves arrays, and computes nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from glasswork.engine.shapes import Inputs
from glasswork.errors import ShapeError
from glasswork.ir.dtype import Array
from glasswork.program.domain import Sizes
from glasswork.program.segments import Entry, Handover, Parts, enter
from glasswork.program.source import signature_of

_SEGMENTS_REMEMBERED = 4096  # Bounds a server's memory. A forgotten one finds its plan again.


class Bound(Protocol):
    """A segment at one set of sizes."""

    @property
    def handover(self) -> Handover | None:
        """None if its outputs are the model's."""

    def run(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """A GPU may keep its results, and takes them back as they are."""


B = TypeVar("B", bound=Bound)


class Relay(Generic[B]):
    """Any number of threads may use one at once."""

    def __init__(self, model: str, bind: Callable[[Entry, Sizes], B]) -> None:
        self._model, self._bind = model, bind
        self._inputs: dict[str, Inputs] = {}
        self._bound: dict[tuple[object, ...], B] = {}

    def run(
        self,
        segment: B,
        feeds: Mapping[str, Any],
        watch: Callable[[B, Mapping[str, Any]], None] | None = None,
    ) -> dict[str, Any]:
        """The model's outputs, from this segment on. `watch` sees each segment and what it is given."""
        piles: defaultdict[str, list[Array]] = defaultdict(list)
        while True:
            if watch:
                watch(segment, feeds)
            arrays, handover = segment.run(feeds), segment.handover
            if handover is None:
                return {name: on_host(array) for name, array in arrays.items()}
            feeds = _hand_over(handover, {**feeds, **arrays}, piles)
            if handover.place is None:
                return {name: _assemble(parts, feeds) for name, parts in handover.values.items()}
            segment = self.find(handover, feeds)

    def find(self, handover: Handover, feeds: Mapping[str, Any]) -> B:
        """The segment that takes these arrays."""
        shapes = [array.shape for array in feeds.values()]
        key = (handover.text, *shapes, *[feeds[name].tobytes() for name in handover.told])
        if (segment := self._bound.get(key)) is None:
            entry, sizes = enter(handover, feeds)
            if entry.key not in self._inputs:
                self._inputs[entry.key] = Inputs(self._model, signature_of(entry).inputs)
            segment = self._bind(entry, self._inputs[entry.key].sizes(sizes))
            if len(self._bound) >= _SEGMENTS_REMEMBERED:
                self._bound.clear()
            self._bound[key] = segment
        return segment

    def forget(self) -> None:
        """For when the plans have been replaced."""
        self._bound.clear()


def _hand_over(
    handover: Handover, arrays: Mapping[str, Any], piles: defaultdict[str, list[Array]]
) -> dict[str, Any]:
    feeds = {name: arrays[source] for name, source in handover.feeds.items()}
    for name in handover.told:
        feeds[name] = on_host(feeds[name])
    for name, sources in handover.piled.items():
        piles[name] += [on_host(arrays[source]) for source in sources]
    for name in handover.stacked:
        if pile := piles.pop(name, None):
            feeds[name] = _stack(name, pile)
    return feeds


def _stack(name: str, pile: Sequence[Array]) -> Array:
    for array in pile:
        if array.shape != pile[0].shape:
            shapes = f"{pile[0].shape} on one trip of its loop and {array.shape} on another"
            raise ShapeError(f"the value {name!r} has the shape {shapes}, so it cannot be stacked.")
    return np.array(pile)


def _assemble(parts: Parts, arrays: Mapping[str, Any]) -> Array | list[Array] | None:
    if isinstance(parts, str):
        return on_host(arrays[parts])
    return None if parts is None else [on_host(arrays[name]) for name in parts]


def on_host(array: Any) -> Array:
    return array if isinstance(array, np.ndarray) else array.to_host()
