"""Works out, while a graph is built, the small values that depend only on constants and shapes.

Operators build ordinary nodes, shape arithmetic included. When one of them needs a shape or an axis, that
node is evaluated here, on `Dim`s:

    concat(slice(Shape(x), 0, 2), [12, 32])  ->  [batch, length, 12, 32]

A value comes with the guards under which it holds. They are added to the plan only if the value is used.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from glasswork.errors import BoundsError
from glasswork.ir import ops
from glasswork.ir.dtype import Array, DType
from glasswork.ir.guards import Assumptions, Guard
from glasswork.ir.index import Dim, Expr, Shape, product, variables
from glasswork.ir.node import Node, constant, variables_in, walk
from glasswork.ir.op import PARAMETERS, VIEWS, Op
from glasswork.reference import evaluate

# Nothing larger is a shape, or a list of indices worth looking into.
_MOST_ELEMENTS = 4096


class UnknownValueError(Exception):
    """An operator needs a value that depends on data. The segment ends, and the next is built for it."""

    def __init__(self, node: Node, role: str) -> None:
        super().__init__(f"its {role} depends on data")
        self.node, self.role = node, role


class _Known(NamedTuple):
    array: Array  # of objects, if any element holds a symbol
    guards: tuple[Guard, ...] = ()


class ConstantFolder:
    def __init__(self, assume: Assumptions) -> None:
        self._assume = assume
        self._known: dict[Node, _Known | None] = {}

    def reveal(self, weight: Node, array: Array) -> None:
        """Lets the graph depend on this weight's value, as it must on the scales of a Resize."""
        self._known[weight] = _Known(array)

    def value(self, node: Node) -> Array | None:
        """Returns the value and adds its guards to the plan, or returns None if it depends on data."""
        known = self._find(node)
        if known is None:
            return None
        for guard in known.guards:
            (self._assume.at_most if guard.relation == ">=" else self._assume.equal)(0, guard.dim)
        return known.array

    def knows(self, node: Node) -> bool:
        return self._find(node) is not None

    def simplest(self, node: Node) -> Node:
        """Returns a literal or a symbolic scalar for `node` if that needs no guard, or else `node`."""
        known = self._find(node)
        if known is None or known.guards:
            return node
        if known.array.dtype != object:
            return constant(known.array)
        if node.size != 1:
            return node
        return ops.reshape(ops.cast(ops.index(known.array.item()), node.dtype), node.shape)

    def uniform(self, root: Node) -> Node | None:
        """Returns the scalar that every element of `root` is known to equal, however many there are."""
        arrays: dict[Node, Array] = {}
        for node in walk([root]):
            if node.op in PARAMETERS and (revealed := self._known.get(node)):
                arrays[node] = revealed.array
            elif node.op in PARAMETERS or variables_in([node]):
                return None
            else:
                try:
                    arrays[node] = evaluate(node, [arrays[x] for x in node.inputs])
                except BoundsError:
                    return None
        elements = np.ravel(arrays[root])
        return (
            constant(elements[:1].reshape(())) if elements.size and (elements == elements[0]).all() else None
        )

    def _find(self, root: Node) -> _Known | None:
        for node in walk([root], known=self._known):
            self._known[node] = self._fold(node)
        return self._known[root]

    def _fold(self, node: Node) -> _Known | None:
        inputs = [known for x in node.inputs if (known := self._known[x]) is not None]
        if len(inputs) < len(node.inputs) or node.op in PARAMETERS or not _is_foldable(node):
            return None
        trial = Assumptions(self._assume.hints)
        try:
            array = _compute(node, [known.array for known in inputs], trial)
        except BoundsError:
            return None  # left for the run, which names the layer
        guards = [*(guard for known in inputs for guard in known.guards), *trial.guards]
        return _Known(array, tuple(dict.fromkeys(guards)))


def is_small(shape: Shape, assume: Assumptions) -> bool:
    """Says whether a constant of this shape is small enough to fold."""
    return assume.at_most(product(shape), _MOST_ELEMENTS)


def _is_foldable(node: Node) -> bool:
    offsets = [*node.attrs.get("starts", ()), *(before for before, _ in node.attrs.get("widths", ()))]
    size = node.size
    return not variables(*node.shape, *offsets) and isinstance(size, int) and size <= _MOST_ELEMENTS


def _compute(node: Node, inputs: list[Array], assume: Assumptions) -> Array:
    if node.op is Op.INDEX:
        return _array([node.attrs["value"]], node)
    if any(x.dtype == object for x in inputs):
        result = _symbolic(node, inputs, assume)
        if result is not None:
            return _array(result, node)
        # Arithmetic that symbols cannot follow, such as any in floats, holds for the present sizes only.
        inputs = [
            _array(map(assume.fix, x.flat), n) if x.dtype == object else x
            for x, n in zip(inputs, node.inputs, strict=True)
        ]
    return evaluate(node, inputs)


def _array(elements: Iterable[Any], node: Node) -> Array:
    array = np.fromiter(elements, object).reshape(node.shape)  # type: ignore[arg-type]
    return array if any(isinstance(x, Expr) for x in array.flat) else array.astype(node.dtype.numpy)


def _symbolic(node: Node, inputs: list[Array], assume: Assumptions) -> list[Any] | None:
    """Returns the elements of the result, or None if computing them would fix the symbols."""
    if node.op in VIEWS or node.op in (Op.CONCAT, Op.PAD, Op.SELECT, Op.GATHER):
        return _move(node, inputs)
    if node.op is Op.REDUCE and node.attrs["kind"] in (Op.ADD, Op.MUL):
        reduce = np.sum if node.attrs["kind"] is Op.ADD else np.prod
        return list(reduce(inputs[0], node.attrs["axes"], keepdims=True).flat)
    function = _scalar_function(node, assume)
    if function is None:
        return None
    columns = [x.ravel().tolist() for x in np.broadcast_arrays(*inputs)]
    elements = list(map(function, *columns))
    return None if any(x is None for x in elements) else elements


def _move(node: Node, inputs: list[Array]) -> list[Any] | None:
    """Moves the elements' serial numbers as the node moves elements, and looks them up afterwards."""
    moved = {Op.SELECT: [1, 2], Op.GATHER: [0]}.get(node.op, list(range(len(inputs))))
    pool: list[Dim] = []
    numbered = list(inputs)
    for k in moved:
        numbered[k] = np.arange(inputs[k].size, dtype=np.int64).reshape(inputs[k].shape) + len(pool)
        pool += inputs[k].ravel().tolist()
    if any(x.dtype == object for x in numbered):
        return None
    return [pool[number] for number in evaluate(node, numbered).flat]


def _scalar_function(node: Node, assume: Assumptions) -> Callable[..., Any] | None:
    def divides(a: Dim, b: Dim) -> bool:
        """Says whether rounding down, as Dims do, agrees with the primitives' rounding toward zero."""
        return assume.at_most(0, a) and assume.at_most(1, b)

    def cast(a: Dim) -> Dim | bool | None:
        if node.dtype is DType.bool:
            return not assume.equal(a, 0)
        if node.dtype is DType.i32:
            return a if assume.at_most(-(2**31), a) and assume.at_most(a, 2**31 - 1) else None
        return a if node.dtype is DType.i64 else None

    functions: dict[Op, Callable[..., Any]] = {
        Op.ADD: operator.add,
        Op.SUB: operator.sub,
        Op.MUL: operator.mul,
        Op.NEG: operator.neg,
        Op.DIV: lambda a, b: a // b if divides(a, b) else None,
        Op.REM: lambda a, b: a % b if divides(a, b) else None,
        Op.ABS: lambda a: a if assume.at_most(0, a) else -a,
        Op.MAX: assume.maximum,
        Op.MIN: assume.minimum,
        Op.EQ: assume.equal,
        Op.NE: lambda a, b: not assume.equal(a, b),
        Op.LE: assume.at_most,
        Op.LT: lambda a, b: assume.at_most(a + 1, b),
        Op.CAST: cast,
    }
    return functions.get(node.op)
