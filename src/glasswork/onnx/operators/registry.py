"""The table of operators. An operator is written like this:

    @operator("Trilu")
    def trilu(c: Context, x: Node, k: Node | None = None, *, upper: int) -> Node: ...

Inputs come by position and attributes by name, with the defaults of the model's opset. So one parameter
serves for what is an attribute in old opsets and an input in new ones. A node with an attribute that the
function does not take, or that has a value outside those listed for it, is refused. An operator of
another domain has that before its name, as in "ai.onnx.ml.Binarizer".
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from glasswork.errors import DTypeError, ShapeError
from glasswork.graph.broadcasting import coerce, describe, same_shape
from glasswork.graph.movement import axes_of
from glasswork.ir import ops
from glasswork.ir.dtype import Array
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.onnx.folding import ConstantFolder, UnknownValueError

Builder: TypeAlias = Callable[..., Node | Sequence[Node]]
Ints: TypeAlias = Node | Sequence[int]  # an input, or in older opsets an attribute
B = TypeVar("B", bound=Builder)


@dataclass(frozen=True)
class Context:
    """What an operator can ask, beyond its inputs and attributes. `role` names the value in messages."""

    layer: str
    opset: int
    outputs: int  # how many the node has
    assume: Assumptions
    folder: ConstantFolder
    seeds: Sequence[Node] = ()  # for a random operator: the call's seed, and the trip of each loop around it

    def value(self, node: Node, role: str) -> Array:
        """Returns a node's value. If that depends on data, the operator is built again in a later segment."""
        array = self.folder.value(node)
        if array is None:
            raise UnknownValueError(node, role)
        return array

    def dims(self, given: Ints, role: str) -> list[Dim]:
        if not isinstance(given, Node):
            return list(given)
        if not given.dtype.is_integer:
            raise DTypeError(f"expected integers for its {role}, but found {given.dtype.value}")
        return list(self.value(given, role).ravel().tolist())

    def sizes(self, given: Ints, role: str) -> list[Dim]:
        sizes = self.dims(given, role)
        if not all(self.assume.at_most(0, n) for n in sizes):
            raise ShapeError(f"its {role} cannot be negative, but found {describe(sizes, self.assume)}")
        return sizes

    def ints(self, given: Ints, role: str) -> list[int]:
        return [self.assume.fix(dim) for dim in self.dims(given, role)]

    def axes(self, given: Ints, rank: int) -> list[int]:
        return axes_of(self.ints(given, "axes"), rank)

    def scalar(self, node: Node, role: str) -> Node:
        """Returns a scalar, for which exporters often give a vector of one element."""
        if node.size != 1:
            raise ShapeError(f"expected one value for its {role}, but found the shape {node.shape}")
        return self.folder.simplest(ops.reshape(node, ()))


@dataclass(frozen=True)
class Operator:
    build: Builder
    parameters: Mapping[str, inspect.Parameter]
    outputs: int | None  # how many are implemented; None for any number
    values: Mapping[str, Collection[object]]

    def accepts(self, attribute: str, value: object) -> bool:
        return value in self.values[attribute] if attribute in self.values else attribute in self.parameters


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str, outputs: int | None = 1, attributes_of: Builder | None = None, **values: Collection[Any]
) -> Callable[[B], B]:
    """Registers an operator. `values` lists attributes' implemented values, which it need not take.

    A function that hands its attributes on to another names that as `attributes_of`.
    """

    def register(build: B) -> B:
        taken = {
            **inspect.signature(attributes_of or build).parameters,
            **inspect.signature(build).parameters,
        }
        OPERATORS[name] = Operator(build, taken, outputs, values)
        return build

    return register


def expect_count(items: Sequence[object], count: int, role: str) -> None:
    if len(items) != count:
        raise ShapeError(f"expected {count} value(s) for its {role}, but found {len(items)}")


def expect_shape(c: Context, x: Node, shape: Sequence[Dim], role: str) -> Node:
    """Checks that `x` has this shape, and returns it with the shape written as given."""
    if not same_shape(x.shape, shape, c.assume):
        found = describe(x.shape, c.assume)
        raise ShapeError(f"expected the shape {describe(shape, c.assume)} for its {role}, but found {found}")
    return coerce(x, shape)
