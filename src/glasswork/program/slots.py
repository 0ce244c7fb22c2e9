"""Defines what a step's arguments and failures stand for, so a cached plan needs no compiler."""

from __future__ import annotations

from enum import StrEnum, auto
from typing import NamedTuple

from glasswork.ir.index import Dim, Shape
from glasswork.ir.types import Type


class Home(StrEnum):
    """Says where a buffer's memory comes from."""

    INPUT = auto()  # the caller's array
    OUTPUT = auto()  # a fresh array, which the caller gets
    WEIGHT = auto()  # the model's own bytes
    PREPARED = auto()  # made at load from weights alone, and named by a hash of how
    ARENA = auto()  # needed only from the step that first writes it to the last that reads it
    PASSED = auto()  # from one part of a plan across devices to another, or to or from a copy


class Route(StrEnum):
    """Names the way that a copy takes. One between GPUs that is not direct is a download and an upload."""

    FILE = auto()  # from a file, into mapped device memory
    UPLOAD = auto()
    DOWNLOAD = auto()
    PEER = auto()  # from GPU to GPU


class Slot(NamedTuple):
    home: Home
    name: str
    nbytes: Dim


class Check(NamedTuple):
    """Says what a kernel's failure code stands for: an index outside a table of `extent` rows."""

    layer: str
    extent: Dim


class Stored(NamedTuple):
    """Describes the graph's value that a step writes all or part of, and how it lies in its buffer."""

    name: str  # as in `Graph.names`
    slot: Slot
    type: Type
    strides: Shape  # in elements
    start: Dim = 0
