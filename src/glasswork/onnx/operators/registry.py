"""How an operator is written.

    @operator("Trilu")
    def trilu(c: Context, x: Node, k: Node | None = None, *, upper: int) -> Node: ...

Inputs come by position and attributes by name, with the defaults of the model's opset. So one parameter
serves for what is an attribute in old opsets and an input in new ones. A node with an attribute that the
function does not take, or that has a value outside those listed for it, is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from glasswork.errors import DTypeError, ShapeError, UnsupportedError
from glasswork.graph.movement import axes_of
from glasswork.ir import ops
from glasswork.ir.dtype import Array
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.onnx.folding import Folder

Builder: TypeAlias = Callable[..., Node | Sequence[Node]]
Ints: TypeAlias = Node | Sequence[int]  # an input, or in older opsets an attribute
B = TypeVar("B", bound=Builder)


@dataclass(frozen=True)
class Context:
    """What an operator can ask, beyond its inputs and attributes. `role` names the value in messages."""

    opset: int
    outputs: int  # how many the node has
    assume: Assumptions
    folder: Folder

    def value(self, node: Node, role: str) -> Array:
        array = self.folder.value(node)
        if array is None:
            raise UnsupportedError(
                f"its {role} must follow from constants and input shapes. "
                "One that depends on data is not supported"
            )
        return array

    def dims(self, given: Ints, role: str) -> list[Dim]:
        if not isinstance(given, Node):
            return list(given)
        if not given.dtype.is_integer:
            raise DTypeError(f"expected integers for its {role}, but found {given.dtype.value}")
        return list(self.value(given, role).ravel().tolist())

    def ints(self, given: Ints, role: str) -> list[int]:
        return [self.assume.fix(dim) for dim in self.dims(given, role)]

    def axes(self, given: Ints, rank: int) -> list[int]:
        return axes_of(self.ints(given, "axes"), rank)

    def scalar(self, node: Node, role: str) -> Node:
        """Exporters often give a vector of one element where the standard asks for a scalar."""
        if node.size != 1:
            raise ShapeError(f"expected one value for its {role}, but found the shape {node.shape}")
        return self.folder.simplest(ops.reshape(node, ()))


@dataclass(frozen=True)
class Operator:
    build: Builder
    parameters: Collection[str]
    outputs: int | None  # how many are implemented; None for any number
    values: Mapping[str, Collection[object]]

    def accepts(self, attribute: str, value: object) -> bool:
        return value in self.values[attribute] if attribute in self.values else attribute in self.parameters


OPERATORS: dict[str, Operator] = {}


def operator(name: str, outputs: int | None = 1, **values: Collection[Any]) -> Callable[[B], B]:
    """`values` lists the implemented values of attributes. The function need not take those attributes."""

    def register(build: B) -> B:
        OPERATORS[name] = Operator(build, inspect.signature(build).parameters, outputs, values)
        return build

    return register


def expect_count(items: Sequence[object], count: int, role: str) -> None:
    if len(items) != count:
        raise ShapeError(f"expected {count} value(s) for its {role}, but found {len(items)}")
