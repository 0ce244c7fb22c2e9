"""Defines what a front end and a run tell a trace, as data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from glasswork.ir.dtype import Array


class Origin(NamedTuple):
    """Holds what a trace should know about a graph, and only its front end can tell."""

    name: str
    path: str | None = None
    hash: str | None = None
    sizes: Mapping[str, int] = {}  # at which to show a plan that has symbols
    site_of: Callable[[str], tuple[str, int] | None] = lambda layer: None  # the file and line of a layer
    libraries: str = ""  # the versions of the packages that read the model
    resumes_at: str | None = None  # the layer at which a later segment of a model begins


class Crossing(NamedTuple):
    """Describes an input's way from the caller to a GPU, or an output's way back."""

    name: str
    device: str
    route: str
    nbytes: int


class RunTimes(NamedTuple):
    """Holds what a run fills in for a trace, in the nanoseconds of `time.monotonic_ns`."""

    spans: Array  # as `Driver.run` fills them. A step on a GPU counts as the first thread's
    crossings: list[tuple[Crossing, int, int]]
