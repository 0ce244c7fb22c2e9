"""A model whose shapes or control flow depend on data runs as several graphs, called segments.

A segment ends where the front end needs a value that only a run can give: a size, a branch's condition,
whether a loop goes on. Its `Handover` says which arrays the next segment gets, and on which of those it is
*specialised*: it is built knowing their elements.

    segment 1: n = count(mask)    specialised on n = 17    segment 2: y = the first n of ...

Such a number is a size like any other, so it becomes a symbol once it varies, under the usual guards.
A sequence whose length varies is *held*: it stays with the runner, so that no segment depends on its length.
Each segment is planned, cached, traced and run as a whole model is. Most models are one segment.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from glasswork.ir.dtype import Array, DType

# What a value of the model consists of: one array, a sequence of them, or nothing. Arrays go by name.
Parts: TypeAlias = "str | Sequence[str] | None"
SequenceKind: TypeAlias = Literal["length", "at", "insert", "erase", "concat", "split"]

_LARGEST_SIZE = 2**62  # Beyond it, a number means "to the end".
_LARGEST_FLOAT_SIZE = 2**24  # float32 holds each whole number up to here
_LARGEST_SCALE = 2**12  # Up to it, a size times the terms of its fraction fits 64 bits.
LARGEST_DENOMINATOR = 4096  # of a fraction that a float32 is taken to stand for


class SequenceStep(NamedTuple):
    """Describes an operation on a held sequence, which the runner does between two segments."""

    kind: SequenceKind
    sequence: str  # "" for a split
    arrays: Sequence[str]  # its other operands, by their names so far
    attributes: Mapping[str, int]
    result: str
    title: str  # of its layer, for errors

    @property
    def gives_sequence(self) -> bool:
        return self.kind in ("insert", "erase", "split")


@dataclass(frozen=True, eq=False)
class Handover:
    """Says how a model goes on after a segment. It names that segment's inputs and outputs."""

    place: int | None  # where the front end resumes; None if `values` are the model's outputs
    values: Mapping[str, Parts]  # in terms of the names in `feeds`
    feeds: Mapping[str, str]  # for each array that is handed on, its name so far
    specialised: Sequence[str] = ()
    # A scan output gets one array from each trip of a loop. When the loop ends it is handed on, stacked.
    scanned: Mapping[str, Sequence[str]] = field(default_factory=dict)
    stacked: Sequence[str] = ()
    # The float32 arrays that stand for 16-bit values, each with the name of that type.
    unrounded: Mapping[str, str] = field(default_factory=dict)
    # The same for scan outputs. The segment that ends a loop may have seen none of its items.
    unrounded_scans: Mapping[str, str] = field(default_factory=dict)
    layer: str = ""  # the one that `place` belongs to
    title: str = ""  # of that layer, for errors
    # The sequences that the runner holds from here on: each was held under a name, or is made of arrays.
    held: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    step: SequenceStep | None = None
    # Of each array, the axes that are no constants in this plan. Of a specialised one, such elements.
    varying: Mapping[str, Sequence[int]] = field(default_factory=dict)

    @cached_property
    def text(self) -> str:
        return json.dumps(asdict(self))


class SpecialisedArray(NamedTuple):
    """Holds an array whose elements a segment knows: each is its sign times a size, or lies in `bits`.

    In a vector of float32, such as the scales of a Resize, it is one size over another instead.
    """

    dtype: DType
    shape: tuple[int, ...]
    signs: tuple[int, ...]  # 0 for an element that is no size
    bits: bytes  # with zeros in the places of the sizes

    @property
    def holds_ratios(self) -> bool:
        return self.dtype is DType.f32 and len(self.shape) == 1

    @property
    def owners(self) -> list[int]:
        """Returns the element that each of its sizes belongs to."""
        return [k for k, sign in enumerate(self.signs) if sign for _ in range(1 + self.holds_ratios)]


@dataclass(frozen=True, eq=False)
class Entry:
    """Holds all that a later segment is built from, but for sizes."""

    place: int
    values: Mapping[str, Parts]
    arrays: Mapping[str, tuple[DType, int]]  # the types and ranks of the others
    specialised: Mapping[str, SpecialisedArray]
    unrounded: Mapping[str, str]
    layer: str = ""  # the one that `place` belongs to
    held: tuple[str, ...] = ()

    @cached_property
    def key(self) -> str:
        values = json.dumps(self.values)
        return repr((self.place, values, self.arrays, self.specialised, self.unrounded, self.held))


def enter(handover: Handover, feeds: Mapping[str, Any]) -> tuple[Entry, dict[str, tuple[int, ...]]]:
    """Returns the next segment, and each array's sizes: its shape, or for a specialised one its elements."""
    assert handover.place is not None
    arrays, specialised, sizes = {}, {}, {}
    for name, array in feeds.items():
        if name in handover.specialised:
            specialised[name], sizes[name] = _specialise(array)
        else:
            arrays[name], sizes[name] = (DType.of(array.dtype), len(array.shape)), array.shape
    step = handover.step
    held = (*handover.held, step.result) if step and step.gives_sequence else tuple(handover.held)
    entry = Entry(
        handover.place, handover.values, arrays, specialised, handover.unrounded, handover.layer, held
    )
    return entry, sizes


def open_sizes(handover: Handover, entry: Entry) -> Iterator[tuple[str, int]]:
    """Yields the entry's sizes that vary in the handover, each as an array and a place among its sizes."""
    for name, places in handover.varying.items():
        if name in entry.specialised and name in handover.specialised:
            owners = entry.specialised[name].owners
            yield from ((name, k) for k, owner in enumerate(owners) if owner in places)
        elif name in entry.arrays and name not in handover.specialised:
            yield from ((name, axis) for axis in places if axis < entry.arrays[name][1])


def meant_fraction(scale: float) -> Fraction:
    """Returns the fraction that was meant. As a float32, 0.7 is a little less than 7/10."""
    simple = Fraction(scale).limit_denominator(LARGEST_DENOMINATOR)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def _specialise(array: Array) -> tuple[SpecialisedArray, tuple[int, ...]]:
    dtype, elements, rest = DType.of(array.dtype), array.ravel().tolist(), array.flatten()
    if dtype.is_integer:
        signs = [(-1 if x < 0 else 1) * (abs(x) < _LARGEST_SIZE) for x in elements]
    elif dtype in (DType.f32, DType.f64) and array.ndim == 0:  # as the limit of a range
        signs = [int(x.is_integer() and 1 <= x <= _LARGEST_FLOAT_SIZE) for x in elements]
    elif dtype is DType.f32 and array.ndim == 1:  # An axis with a scale of 1 is not resized at all.
        signs = [int(1 / _LARGEST_SCALE <= x <= _LARGEST_SCALE and x != 1) for x in elements]
    else:
        signs = [0] * len(elements)
    rest[[k for k, sign in enumerate(signs) if sign]] = 0
    known = SpecialisedArray(dtype, array.shape, tuple(signs), rest.tobytes())
    values = [abs(x) for x, sign in zip(elements, signs, strict=True) if sign]
    if known.holds_ratios:
        return known, tuple(n for x in values for n in meant_fraction(x).as_integer_ratio())
    return known, tuple(map(int, values))
