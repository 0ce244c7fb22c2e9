"""Writes the operators that branch, loop, or give a shape that depends on data.

Such an operator is spelled out in the model's script at parse time, so it handles names and not nodes:

    @scripted("Compress")
    def compress(w: Writer, x: str, mask: str) -> str:
        return w.step(_pick, x, mask, w.step(_count, mask))

A step is a function like an ordinary operator's. One that asks for the value of an input, as `_pick` does
for the count, starts a new segment if it has to.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from onnx import GraphProto

from glasswork.errors import DTypeError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import UniqueNames
from glasswork.ir.node import Node, constant
from glasswork.ir.types import Type
from glasswork.onnx.calls import OnnxCall
from glasswork.onnx.operators.registry import Context, operator
from glasswork.onnx.script import Apply, Assign, Branch, Instruction, Jump, LoopHeader, ScanOutput, Stack

F = TypeVar("F", bound=Callable[..., Any])

# A trip in a segment of its own costs tens of microseconds in Python. An unrolled one costs its compiling.
_MOST_UNROLLED = 128  # instructions

SCRIPTED: set[str] = set()


def scripted(
    name: str, attributes_of: Callable[..., Any] | None = None, **values: Collection[Any]
) -> Callable[[F], F]:
    """Registers an operator, as `operator` does. Its function takes a `Writer` and names, "" for none."""
    SCRIPTED.add(name)
    return operator(name, None, attributes_of, **values)


class Trip(NamedTuple):
    """What the body of a loop gives."""

    states: Sequence[str]
    items: Sequence[str] = ()  # one for each of the loop's scan outputs
    condition: str = ""  # whether to go on


@dataclass(frozen=True)
class Writer:
    """Appends the instructions of one call."""

    call: OnnxCall
    instructions: list[Instruction]
    values: UniqueNames
    layers: UniqueNames
    trips: list[str]  # the number of the trip, for each loop around what is being written
    # Appends a subgraph's instructions, given names for its inputs, and returns those of its outputs.
    graph: Callable[[GraphProto, Sequence[str]], list[str]]

    def step(self, function: Callable[..., Any], *inputs: str, **attributes: Any) -> str:
        return self.steps(1, function, *inputs, **attributes)[0]

    def steps(self, count: int, function: Callable[..., Any], *inputs: str, **attributes: Any) -> list[str]:
        """Appends a step with `count` results. It is a layer of its own, named after the function."""
        layer = self.layers.claim(f"{self.call.layer}/{function.__name__.strip('_')}")
        outputs = [self.values.claim(layer) for _ in range(count)]
        self.instructions.append(
            Apply(replace(self.call, layer=layer), inputs, outputs, function, attributes)
        )
        return outputs

    def assign(self, targets: Sequence[str], sources: Sequence[str]) -> None:
        pairs = [(target, source) for target, source in zip(targets, sources, strict=False) if target]
        self.instructions.append(Assign(self.call, [x for _, x in pairs], [x for x, _ in pairs]))

    def branch(
        self, condition: str, count: int, then: Callable[[], list[str]], otherwise: Callable[[], list[str]]
    ) -> list[str]:
        """Writes a branch between two functions' instructions, and returns its `count` results."""
        results, test = self._names("result", count), self._leave_room()
        self.assign(results, then())
        jump = self._leave_room()
        self.assign(results, otherwise())
        self.instructions[test] = Branch(self.call, [condition], [], jump + 1)
        self.instructions[jump] = Jump(self.call, [], [], len(self.instructions))
        return results

    def loop(
        self,
        body: Callable[[str, Sequence[str]], Trip],
        initial: Sequence[str],
        *,
        limit: str = "",
        condition: str = "",
        scans: Sequence[Type | None] = (),
        most_unrolled: float | None = None,
    ) -> list[str]:
        """Writes a loop, and returns its last states and then its scan outputs.

        `body` takes the number of the trip and the states. `scans` has the type of each item, if it is known.
        The loop is unrolled if it is known to make at most `most_unrolled` trips; by default, if it is short.
        """
        states, stacks = self._names("state", len(initial)), self._names("scan", len(scans))
        (number,), (goes_on,) = self._names("trip", 1), self._names("goes_on", 1)
        carried = [number, goes_on, *states]
        self.assign(carried, [*self.steps(2, _advance, "", limit, condition), *initial])
        head = self._leave_room()
        self.trips.append(number)
        trip = body(number, states)
        self.trips.pop()
        self.instructions.append(ScanOutput(self.call, trip.items, [], stacks))
        self.assign(carried, [*self.steps(2, _advance, number, limit, trip.condition), *trip.states])
        self.instructions.append(Jump(self.call, [], [], head))
        end = len(self.instructions)
        most = _MOST_UNROLLED // (end - head) if most_unrolled is None else most_unrolled
        self.instructions[head] = LoopHeader(self.call, [goes_on, limit], [], end, carried, most)
        self.instructions.append(Stack(self.call, [], stacks, head, scans))
        return [*states, *stacks]

    def _names(self, role: str, count: int) -> list[str]:
        return [self.values.claim(f"{self.call.layer}/{role}") for _ in range(count)]

    def _leave_room(self) -> int:
        """Reserves an instruction for a jump whose target is not written yet, and returns its index."""
        self.assign([], [])
        return len(self.instructions) - 1


def truth(c: Context, condition: Node) -> Node:
    if condition.dtype is not DType.bool:
        raise DTypeError(f"expected a bool for its condition, but found {condition.dtype.value}")
    return c.scalar(condition, "condition")


def _advance(c: Context, last: Node | None, limit: Node | None, condition: Node | None) -> list[Node]:
    """Returns the number of the next trip, and whether to make it."""
    number = ops.index(0) if last is None else last + 1
    goes_on = constant(True) if limit is None else number < c.scalar(limit, "count of trips")
    return [number, goes_on if condition is None else goes_on & truth(c, condition)]
