"""What a name in a script stands for: a tensor, a sequence of them, or None for an optional that is empty."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glasswork.errors import DTypeError
from glasswork.ir.node import Node


@dataclass(frozen=True)
class TensorList:
    """One of ONNX's sequences. Its length is known while a graph is built, so it is never in a graph."""

    items: Sequence[Node]


Value: TypeAlias = Node | TensorList | None

# The functions of the operators that take any value. All others take tensors.
TAKE_ANY_VALUE: set[object] = set()


def nodes_of(value: Value) -> Sequence[Node]:
    return value.items if isinstance(value, TensorList) else [] if value is None else [value]


def each_tensor(change: Callable[[Node], Node], value: Value) -> Value:
    if isinstance(value, TensorList):
        return TensorList(list(map(change, value.items)))
    return None if value is None else change(value)


def tensors_in(values: Iterable[Value]) -> list[Node]:
    tensors = []
    for value in values:
        if not isinstance(value, Node):
            found = "a sequence" if isinstance(value, TensorList) else "an empty optional"
            raise DTypeError(f"expected a tensor, but found {found}")
        tensors.append(value)
    return tensors
