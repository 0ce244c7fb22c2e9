"""What a name in a script stands for: a tensor, a sequence of them, or None for an optional that is empty."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glasswork.errors import DTypeError
from glasswork.ir.node import Node
from glasswork.program.segments import SequenceKind


@dataclass(frozen=True)
class TensorList:
    """One of ONNX's sequences. Its length is known while a graph is built, so it is never in a graph."""

    items: Sequence[Node]


@dataclass(frozen=True)
class HeldList:
    """A sequence that the runner holds under this name. A graph knows neither its length nor its items."""

    name: str


class HeldOperation(Exception):
    """Leaves an operator to the runner. The segment ends, and the next is given the result."""

    def __init__(
        self, kind: SequenceKind, sequence: HeldList | None, *operands: Node, **attributes: int
    ) -> None:
        super().__init__(kind)
        self.kind, self.sequence, self.operands, self.attributes = kind, sequence, operands, attributes


Value: TypeAlias = Node | TensorList | HeldList | None

# The functions of the operators that take any value. All others take tensors.
TAKE_ANY_VALUE: set[object] = set()


def nodes_of(value: Value) -> Sequence[Node]:
    return value.items if isinstance(value, TensorList) else [value] if isinstance(value, Node) else []


def each_tensor(change: Callable[[Node], Node], value: Value) -> Value:
    if isinstance(value, TensorList):
        return TensorList(list(map(change, value.items)))
    return change(value) if isinstance(value, Node) else value


def tensors_in(values: Iterable[Value]) -> list[Node]:
    tensors = []
    for value in values:
        if not isinstance(value, Node):
            found = "an empty optional" if value is None else "a sequence"
            raise DTypeError(f"expected a tensor, but found {found}")
        tensors.append(value)
    return tensors
