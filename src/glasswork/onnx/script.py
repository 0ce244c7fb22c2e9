"""A model as one flat list of instructions over named values. Branches and loops are jumps in it.

So a place in the model is a number, and a segment is whatever runs from one such place to the next.

    y = If(c, then: Neg(x), else: Abs(x))     0  Branch c, else to 4      4  Apply Abs: x -> b
                                              1  Apply Neg: x -> a        5  Assign b -> y
                                              2  Assign a -> y
                                              3  Jump to 6

Only `Assign` gives a name a second value.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from glasswork.ir.types import Type
from glasswork.onnx.calls import OnnxCall


@dataclass(frozen=True)
class Instruction:
    call: OnnxCall  # whose layer it belongs to
    reads: Sequence[str]  # "" for an operand that is left out
    writes: Sequence[str]


@dataclass(frozen=True)
class Apply(Instruction):
    """An operator, or a step of one."""

    function: Callable[..., Any] | None  # None if it is built from the standard's definition
    attributes: Mapping[str, Any]
    seeds: int = 0  # how many of its first reads are no operands, but what its random numbers follow from


@dataclass(frozen=True)
class Assign(Instruction):
    """Gives names new values, all at once, so that two may swap."""


@dataclass(frozen=True)
class Jump(Instruction):
    target: int


@dataclass(frozen=True)
class Branch(Jump):
    """Jumps if the first value that it reads is false."""


@dataclass(frozen=True)
class LoopHeader(Branch):
    """Starts each trip of a loop. It also reads the most trips that there may be."""

    carried: Sequence[str]  # the values that change from trip to trip
    most_unrolled: float  # trips


@dataclass(frozen=True)
class ScanOutput(Instruction):
    """Appends each value that it reads to a scan output of the loop."""

    scans: Sequence[str]


@dataclass(frozen=True)
class Stack(Instruction):
    """Ends a loop. Each of the scan outputs that it writes becomes one tensor of that name."""

    head: int
    empties: Sequence[Type | None]  # of the items of each, as declared, for a loop that makes no trip


@dataclass(frozen=True)
class Script:
    instructions: Sequence[Instruction]
    results: Sequence[str] = ()  # what is read after the last

    @cached_property
    def makers(self) -> dict[str, int]:
        """Maps each value to the index of the instruction that makes it."""
        steps = enumerate(self.instructions)
        return {name: place for place, x in steps if isinstance(x, Apply) for name in x.writes}

    def live(self, place: int) -> set[str]:
        """Returns the names whose current values may still be read, by this instruction or a later one."""
        targets = {x.target: set[str]() for x in self.instructions if isinstance(x, Jump)}
        wanted = {**targets, place: set[str]()}
        while True:  # Each pass takes what is known over one more jump backwards.
            count = sum(map(len, wanted.values()))
            self._pass_backwards(wanted)
            if count == sum(map(len, wanted.values())):
                return wanted[place] - {""}

    def _pass_backwards(self, wanted: Mapping[int, set[str]]) -> None:
        live = set(self.results)
        wanted.get(len(self.instructions), set()).update(live)
        for place, instruction in reversed(list(enumerate(self.instructions))):
            if isinstance(instruction, Jump):
                live = wanted[instruction.target] | (live if isinstance(instruction, Branch) else set())
            live.difference_update(instruction.writes)
            live.update(instruction.reads)
            if place in wanted:
                wanted[place].update(live)
