"""Defines what a front end gives the runtime: a model that becomes a graph for any input shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from glasswork.errors import UnsupportedError
from glasswork.ir.dtype import Array, DType
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, Shape
from glasswork.program.segments import Entry, Handover


@dataclass(frozen=True)
class Port:
    """Describes an input or output as the model declares it."""

    name: str
    dtype: DType
    # Each dimension is a size, a symbol's name, or None if it is unnamed. None alone: any rank.
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = False  # of tensors with that type
    is_optional: bool = False
    format: str | None = None  # a narrow type of the ml_dtypes package. The graph sees its codes, as uint8

    @property
    def numpy(self) -> np.dtype[Any]:
        """Returns the type of the user's arrays."""
        if not self.format:
            return self.dtype.numpy
        import ml_dtypes  # slow to import, and few models need it

        narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.format))
        return narrow


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    draws: bool = False  # whether it has random operators, and so its graph has the further input SEED
    overridable: tuple[Port, ...] = ()  # the weights that a call may replace, by feeding them as inputs
    # Of all its layers and values, if it may have several segments. No one graph then holds them all.
    names: frozenset[str] = frozenset()


# The first number seeds the operators that have no seed of their own, and the second those that have one.
SEED = Port("glasswork.seed", DType.i64, (2,))


@dataclass(frozen=True)
class Span:
    """Says where a weight's little-endian bytes lie."""

    file: str  # relative to the model's folder; "" is the model itself
    offset: int
    size: int


# An input and an output of a graph that scatters into a state's buffers. passes/caches.py explains them.
FIRST_FREE, ROWS = "first free row of the state", "rows written to the state"


class Growth(NamedTuple):
    """Says how a graph fills the buffers of a state's caches."""

    length: Dim  # of each cache, after the call
    axes: Mapping[str, int]  # by input, the one along which it grows


class Segment(NamedTuple):
    graph: Graph
    weights: Mapping[str, Span | bytes]  # by name, the data of each weight in the graph
    handover: Handover | None = None  # None if the graph's outputs are the model's
    growth: Growth | None = None  # Only the engine sets it.


def refuse_containers(model: str, inputs: Iterable[Port], outputs: Iterable[Port], why: str) -> None:
    """Raises unless one array can stand for each port, as it can for an optional input."""
    for side, ports in (("input", inputs), ("output", outputs)):
        for port in ports:
            if port.is_sequence or (port.is_optional and side == "output"):
                kind = "a sequence" if port.is_sequence else "optional"
                raise UnsupportedError(f"{model}: {side} {port.name!r} is {kind}, {why}.")


def signature_of(entry: Entry) -> Signature:
    """Returns a later segment's inputs. Each axis is free, and a specialised array's sizes are its axes."""
    sizes = {name: (x.dtype, len(x.owners)) for name, x in entry.specialised.items()}
    ports = (
        Port(name, dtype, tuple(f"{name}_{axis}" for axis in range(rank)))
        for name, (dtype, rank) in {**entry.arrays, **sizes}.items()
    )
    return Signature(tuple(ports), ())


class Source(Protocol):
    """Stands for a model. A cached plan needs only `name`, `key`, `libraries` and `read`, kept light."""

    @property
    def name(self) -> str:
        """Returns what messages call the model."""

    @property
    def key(self) -> str:
        """Returns a hash of everything that `signature` and `segment` depend on.

        The weights' values need not be.
        """

    @property
    def libraries(self) -> str:
        """Returns the versions of the other packages that its graphs depend on.

        The cache's keys cover them.
        """

    def signature(self) -> Signature:
        """Returns the inputs and outputs, and raises for whatever is wrong or unsupported at every shape."""

    def segment(self, entry: Entry | None, shapes: Mapping[str, Shape], assume: Assumptions) -> Segment:
        """Returns the first segment or a later one, for inputs of these shapes."""

    def read(self, span: Span) -> Array:
        """Returns the bytes as they were at load, in a read-only uint8 array. They need not be aligned."""
