"""What the pipeline tells a trace. This journal keeps nothing, and serves whenever nothing is recording."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from glasswork.ir.choices import Choices
    from glasswork.ir.dtype import Array
    from glasswork.ir.graph import Graph
    from glasswork.ir.target import Target
    from glasswork.kernel.loops import Loops
    from glasswork.program.program import Program
    from glasswork.schedule.plan import Schedule, Step

Block = AbstractContextManager[None]


class Origin(NamedTuple):
    """What a trace should know about a graph, and only its front end can tell."""

    name: str
    path: str | None = None
    hash: str | None = None
    sizes: Mapping[str, int] = {}  # at which to show a plan that has symbols
    site_of: Callable[[str], tuple[str, int] | None] = lambda layer: None  # the file and line of a layer


class Crossing(NamedTuple):
    """An input's way from the caller to a GPU, or an output's way back."""

    name: str
    device: str
    route: str
    nbytes: int


class Timesheet(NamedTuple):
    """What a run fills in for a trace, in the nanoseconds of `time.monotonic_ns`."""

    spans: Array  # as `Driver.run` fills them. A step on a GPU counts as the first thread's
    crossings: list[tuple[Crossing, int, int]]


class Journal:
    """Serves one compilation."""

    def compiling(self, graph: Graph, target: Target, choices: Choices, donated: Collection[str]) -> Block:
        """Surrounds the whole way from this graph to its program."""
        return nullcontext()

    def phase(self, name: str, layer: str | None = None, code: str | None = None) -> Block:
        """Surrounds a part of the work, in any thread. `code` is the key of a kernel's object code."""
        return nullcontext()

    def graph_pass(self, name: str, called_at: tuple[str, int], summary: str) -> Block:
        """A phase whose rewrites are kept."""
        return nullcontext()

    def settled(self, graph: Graph) -> None:
        """Takes the result of the pass that is ending."""

    def kernel(self, code: str, step: Step, loops: Loops, source: str, target: Target) -> None:
        """Takes each distinct kernel, before it is compiled."""

    def compiled(self, scheduled: Schedule, program: Program) -> None:
        """Takes the result."""


SILENT = Journal()
