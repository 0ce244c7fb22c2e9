"""Defines what the pipeline tells a trace. This journal keeps nothing, and serves when none is open."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph
from glasswork.ir.target import Target
from glasswork.kernel.loops import Loops
from glasswork.program.program import Program
from glasswork.schedule.plan import Schedule, Step

Block = AbstractContextManager[None]


class Journal:
    """Serves one compilation."""

    def compiling(self, graph: Graph, target: Target, choices: Choices, donated: Collection[str]) -> Block:
        """Surrounds the whole way from this graph to its program."""
        return nullcontext()

    def phase(self, name: str, layer: str | None = None, code: str | None = None) -> Block:
        """Surrounds a part of the work, in any thread. `code` is the key of a kernel's object code."""
        return nullcontext()

    def graph_pass(self, name: str, called_at: tuple[str, int], summary: str) -> Block:
        """Surrounds a phase whose rewrites are kept."""
        return nullcontext()

    def settled(self, graph: Graph) -> None:
        """Takes the result of the pass that is ending."""

    def kernel(self, code: str, step: Step, loops: Loops, source: str, target: Target) -> None:
        """Takes each distinct kernel, before it is compiled."""

    def compiled(self, scheduled: Schedule, program: Program) -> None:
        """Takes the result."""


SILENT = Journal()
