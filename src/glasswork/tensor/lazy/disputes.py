"""Keeps an assignment to a view from being lost in silence.

    row = x[0]
    row += 1

NumPy changes `x` here, whereas a tensor changes only by an assignment of its own. A program may count on
either, so the first row of `x` is now *disputed*: reading it is an error until it has been assigned to.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from glasswork.errors import InputError
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.tensor.lazy.values import Value


class AxisRange(NamedTuple):
    """A range of one axis. It counts up from `start`, and is then reversed if `is_flipped`."""

    start: Dim
    size: Dim
    step: int = 1
    is_flipped: bool = False

    @property
    def last(self) -> Dim:
        return self.start + (self.size - 1) * self.step


Region: TypeAlias = tuple[AxisRange, ...]


def whole(shape: Sequence[Dim]) -> Region:
    return tuple(AxisRange(0, n) for n in shape)


class Disputed(Value):
    """What a tensor holds in the place of its `elements` while some of them are disputed. It has no array."""

    def __init__(self, elements: Value, region: Region, layer: str) -> None:
        super().__init__(elements.type, None, elements.device)
        self.elements, self.tracer = elements, elements.tracer
        elements.readers += 1
        self.layers = {region: layer}  # that of the assignment to each disputed region
        self._hull = region  # It holds all the regions, so that a loop over rows takes linear time.

    def __del__(self) -> None:
        self.elements.readers -= 1

    def add(self, region: Region, layer: str, assume: Assumptions) -> None:
        if region not in self.layers:
            self._hull = tuple(_hull(a, b, assume) for a, b in zip(self._hull, region, strict=True))
        self.layers[region] = layer

    def replace_elements(self, elements: Value) -> None:
        elements.readers += 1
        self.elements.readers -= 1
        self.elements, self.device = elements, elements.device

    def resolve(self, region: Region, assume: Assumptions) -> None:
        """Ends the disputes that lie wholly in a region which has been assigned to."""
        is_whole = region == whole(self.type.shape)
        if region in self.layers and not is_whole:
            del self.layers[region]
            return
        for other in self._meeting(region, assume):
            if all(_covers(a, b, assume) for a, b in zip(region, other, strict=True)):
                del self.layers[other]

    def check(self, region: Region, assume: Assumptions) -> None:
        for other in self._meeting(region, assume):
            raise _dispute(self.layers[other])

    def _meeting(self, region: Region, assume: Assumptions) -> list[Region]:
        def meets(other: Region) -> bool:
            return all(_meet(a, b, assume) for a, b in zip(region, other, strict=True))

        return list(filter(meets, self.layers)) if meets(self._hull) else []


def undisputed(value: Value) -> Value:
    """Returns the elements that a tensor holds, for something that reads them all."""
    if not isinstance(value, Disputed):
        return value
    for layer in value.layers.values():
        raise _dispute(layer)
    return value.elements


def _dispute(layer: str) -> InputError:
    return InputError(
        f"{layer} assigned to a view of this tensor. That would change the tensor too in NumPy, but here the "
        "change would be lost. To change the tensor, assign the view back, as in `x[i] = row`. To leave it "
        "as it is, change a copy, as in `row = x[i].copy()`, or write `row = row + y` for `row += y`"
    )


def _meet(a: AxisRange, b: AxisRange, assume: Assumptions) -> bool:
    """Says whether two ranges may have an index in common."""
    if not (assume.at_most(a.start, b.last) and assume.at_most(b.start, a.last)):
        return False
    return a.step != b.step or assume.equal((a.start - b.start) % a.step, 0)


def _covers(a: AxisRange, b: AxisRange, assume: Assumptions) -> bool:
    """Says whether `a` has every index of `b`, which it meets."""
    return a.step in (1, b.step) and assume.at_most(a.start, b.start) and assume.at_most(b.last, a.last)


def _hull(a: AxisRange, b: AxisRange, assume: Assumptions) -> AxisRange:
    start = assume.minimum(a.start, b.start)
    return AxisRange(start, assume.maximum(a.last, b.last) - start + 1)
