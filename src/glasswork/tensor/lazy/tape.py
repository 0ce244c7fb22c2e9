"""The operations behind some values, in order, and the one recipe that they add up to.

Two tapes with equal keys differ only in their data and their literals, so what is made from one serves both.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from glasswork.ir.graph import UniqueNames
from glasswork.ir.index import Dim, Expr, Var, as_var, substitute
from glasswork.ir.node import Node, constant, make
from glasswork.tensor.lazy.values import Operation, Parameter, Recipe, Value, place_symbol, placeholder

T = TypeVar("T")


class Tape:
    def __init__(self, roots: Sequence[Value], is_leaf: Callable[[Value], bool]) -> None:
        """Walks back from `roots` as far as the leaves."""
        self.leaves: dict[Value, int] = {}
        self.operations: dict[Operation, int] = {}
        self._steps: list[Hashable] = []
        stack: list[Value | Operation] = list(reversed(roots))
        while stack:
            item = stack.pop()
            if isinstance(item, Operation):
                self._steps.append((item.recipe, item.layer, *map(self.address, item.inputs)))
                self.operations[item] = len(self.operations)
            elif item.operation is None or is_leaf(item):
                self.leaves.setdefault(item, len(self.leaves))
            elif item.operation not in self.operations:
                stack += (item.operation, *reversed(item.operation.inputs))

    def address(self, value: Value) -> Hashable:
        if value in self.leaves:
            return self.leaves[value]
        assert value.operation is not None
        return self.operations[value.operation], value.output

    def key(self, roots: Sequence[Value]) -> Hashable:
        leaves = [(leaf.type, leaf.is_literal, leaf.places) for leaf in self.leaves]
        return tuple(leaves), tuple(self._steps), tuple(map(self.address, roots))

    def literals(self) -> dict[int, bytes]:
        """Returns the bits of each literal, by its number among the leaves."""
        return {k: _literal_array(x).tobytes() for x, k in self.leaves.items() if x.is_literal}

    def has_copies(self) -> bool:
        return any(operation.recipe.has_copies for operation in self.operations)

    def free_leaves(self, fixed: Collection[int]) -> list[Value]:
        return [leaf for leaf, number in self.leaves.items() if number not in fixed]

    def join(self, roots: Sequence[Value], fixed: Collection[int]) -> Recipe:
        """Returns the recipe from the free leaves to `roots`. The `fixed` literals become constants."""
        free = self.free_leaves(fixed)
        parameters = tuple(parameter_for(number, leaf) for number, leaf in enumerate(free))
        leaves: dict[Value, Any] = dict(zip(free, parameters, strict=True))
        leaves |= {leaf: _as_constant(leaf) for leaf, number in self.leaves.items() if number in fixed}
        results: dict[Operation | None, list[Node]] = {}

        def node_of(value: Value) -> Any:
            return leaves[value] if value in leaves else results[value.operation][value.output]

        layers: dict[Node, str] = {}
        names = UniqueNames()
        for operation in self.operations:
            recipe = operation.recipe
            made = instantiate(recipe, list(map(node_of, operation.inputs)))
            results[operation] = [made[node] for node in recipe.outputs]
            claimed: dict[str, str] = {}
            for node in recipe.nodes:
                if node.inputs or node not in recipe.parameters:
                    layer = recipe.layers.get(node, operation.layer)
                    if layer not in claimed:
                        claimed[layer] = names.claim(layer)
                    layers.setdefault(made[node], claimed[layer])
        customs = {custom: None for operation in self.operations for custom in operation.recipe.customs}
        return Recipe(parameters, tuple(map(node_of, roots)), tuple(customs), layers)


def parameter_for(number: int, value: Value) -> Parameter:
    return place_symbol(number, value.places) if value.places else placeholder(number, value.type)


def instantiate(recipe: Recipe, arguments: Sequence[Node | Dim]) -> dict[Node, Node]:
    """Returns what each of the recipe's nodes becomes with `arguments` in the place of its parameters."""
    made: dict[Node, Node] = {}
    symbols: dict[Any, Dim] = {}
    for parameter, argument in zip(recipe.parameters, arguments, strict=True):
        if isinstance(argument, Node):
            assert isinstance(parameter, Node)
            made[parameter] = argument
        else:
            assert isinstance(parameter, Expr)
            symbols[as_var(parameter)] = argument
    for node in recipe.nodes:
        if node not in made:
            attrs = {k: _substituted(v, symbols) for k, v in node.attrs.items()} if symbols else node.attrs
            made[node] = make(node.op, *(made[x] for x in node.inputs), **attrs)
    return made


class TapeCache(Generic[T]):
    """A cache of what was built for recent tapes. A literal is a constant until it is seen to vary."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, tuple[Mapping[int, bytes], T]] = OrderedDict()

    def find(self, key: Hashable, tape: Tape, build: Callable[[Collection[int]], T]) -> tuple[T, list[Value]]:
        """Returns what `build` makes from the numbers of the fixed literals, and the free leaves."""
        literals = tape.literals()
        entry = self._entries.pop(key, None)
        if entry is None or not entry[0].items() <= literals.items():
            fixed = literals if entry is None else dict(entry[0].items() & literals.items())
            entry = fixed, build(fixed)
        self._entries[key] = entry
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)
        return entry[1], tape.free_leaves(entry[0])


def _as_constant(literal: Value) -> Node | int:
    array = _literal_array(literal)
    return int(array) if literal.places else constant(array, literal.type.dtype)


def _literal_array(literal: Value) -> Any:
    """Returns a literal's array, which never leaves the host."""
    return literal.array


def _substituted(attribute: object, symbols: Mapping[Var, Dim]) -> object:
    if type(attribute) is tuple:
        return tuple(_substituted(item, symbols) for item in attribute)
    return substitute(attribute, symbols) if isinstance(attribute, Expr) else attribute
