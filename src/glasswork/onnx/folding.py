"""Works out, while a graph is built, the small values that depend only on constants and shapes.

Operators build ordinary nodes, shape arithmetic included. When one of them needs a shape or an axis, that
node is evaluated here, on `Dim`s:

    concat(slice(Shape(x), 0, 2), [12, 32])  ->  [batch, length, 12, 32]

A value comes with the guards under which it holds. They are added to the plan only if the value is used.

Symbols cannot follow all arithmetic: in floats, only what `float_sizes.py` can. Such a value is treated as
data, so that a kernel computes it and the next segment takes it as a size.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from glasswork.errors import BoundsError
from glasswork.graph.reductions import number
from glasswork.ir import ops
from glasswork.ir.dtype import Array, DType
from glasswork.ir.guards import Assumptions, Guard
from glasswork.ir.index import Dim, Expr, Shape, product, variables
from glasswork.ir.node import Node, constant, make, variables_in, walk
from glasswork.ir.op import ELEMENTWISE, PARAMETERS, ROUNDINGS, VIEWS, Op
from glasswork.onnx.float_sizes import as_ratio, as_size, value_now
from glasswork.reference import evaluate

# Nothing larger is a shape, or a list of indices worth looking into.
_MOST_ELEMENTS = 4096


class UnknownValueError(Exception):
    """An operator needs a value that depends on data. The segment ends, and the next is built for it."""

    def __init__(self, node: Node, role: str) -> None:
        super().__init__(f"its {role} depends on data")
        self.node, self.role = node, role


class _Known(NamedTuple):
    array: Array  # of objects if any element holds a symbol: an Expr, or in floats a formula
    guards: tuple[Guard, ...] = ()
    is_fixed: bool = False  # whether it holds for the present sizes only

    @property
    def is_general(self) -> bool:
        """Says whether its elements are numbers or sizes, and stand for more than the present sizes."""
        return not self.is_fixed and not _has_formulas(self.array)


class ConstantFolder:
    def __init__(self, assume: Assumptions) -> None:
        self._assume = assume
        self._known: dict[Node, _Known | None] = {}
        # Whether `value` gives what holds for the present sizes alone, and makes the plan good only for them.
        self.may_fix = False

    def reveal(self, weight: Node, array: Array) -> None:
        """Lets the graph depend on this weight's value, as it must on the scales of a Resize."""
        self._known[weight] = _Known(array)

    def value(self, node: Node) -> Array | None:
        """Returns the value and adds its guards to the plan, or returns None if it depends on data."""
        known = self._find(node)
        if known is None or not (known.is_general or self.may_fix):
            return None
        self._rely_on(known.guards)
        return _fixed(known.array, node, self._assume) if _has_formulas(known.array) else known.array

    def ratios(self, node: Node) -> list[float | tuple[Dim, Dim]] | None:
        """Returns a float's elements, if each is a number or one size over another."""
        known, trial = self._find(node), Assumptions(self._assume.hints)
        if known is None or known.is_fixed:
            return None
        found = [as_ratio(x, trial) if isinstance(x, Node) else float(x) for x in known.array.flat]
        if None in found:
            return None
        self._rely_on([*known.guards, *trial.guards])
        return [x for x in found if x is not None]

    def knows(self, node: Node) -> bool:
        return (known := self._find(node)) is not None and known.is_general

    def could_fix(self, node: Node) -> bool:
        """Says whether the value follows from the present sizes."""
        return self._find(node) is not None

    def varying_elements(self, node: Node) -> list[int]:
        """Returns the places of the elements that are no constants."""
        if (known := self._find(node)) is not None and not known.is_fixed:
            return [k for k, x in enumerate(known.array.flat) if isinstance(x, Expr | Node)]
        # A shape is often joined from constants and data.
        parts = node.inputs if node.op is Op.CONCAT and node.rank == 1 else ()
        starts = accumulate((self._assume.hint(x.size) for x in parts), initial=0)
        pairs = zip(parts, starts, strict=False)
        places = [start + k for x, start in pairs for k in self.varying_elements(x)]
        return places if parts else list(range(self._assume.hint(node.size)))

    def simplest(self, node: Node) -> Node:
        """Returns a literal or a symbolic scalar for `node` if that needs no guard, or else `node`."""
        known = self._find(node)
        if known is None or known.guards or not known.is_general:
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

    def _rely_on(self, guards: Iterable[Guard]) -> None:
        for guard in guards:
            (self._assume.at_most if guard.relation == ">=" else self._assume.equal)(0, guard.dim)

    def _find(self, root: Node) -> _Known | None:
        for node in walk([root], known=self._known):
            self._known[node] = self._fold(node)
        return self._known[root]

    def _fold(self, node: Node) -> _Known | None:
        inputs = [known for x in node.inputs if (known := self._known[x]) is not None]
        if len(inputs) < len(node.inputs) or node.op in PARAMETERS or not _is_foldable(node):
            return None
        trial, arrays = Assumptions(self._assume.hints), [known.array for known in inputs]
        is_fixed = any(known.is_fixed for known in inputs)
        try:
            if (array := _compute(node, arrays, trial)) is None:
                arrays = [_fixed(x, source, trial) for x, source in zip(arrays, node.inputs, strict=True)]
                array, is_fixed = evaluate(node, arrays), True
        except BoundsError:
            return None  # left for the run, which names the layer
        guards = [*(guard for known in inputs for guard in known.guards), *trial.guards]
        return _Known(array, tuple(dict.fromkeys(guards)), is_fixed)


def is_small(shape: Shape, assume: Assumptions) -> bool:
    """Says whether a constant of this shape is small enough to fold."""
    return assume.at_most(product(shape), _MOST_ELEMENTS)


def _is_foldable(node: Node) -> bool:
    offsets = [*node.attrs.get("starts", ()), *(before for before, _ in node.attrs.get("widths", ()))]
    size = node.size
    return not variables(*node.shape, *offsets) and isinstance(size, int) and size <= _MOST_ELEMENTS


def _compute(node: Node, inputs: list[Array], assume: Assumptions) -> Array | None:
    """Returns the node's value, or None if symbols cannot follow its arithmetic."""
    if node.op is Op.INDEX:
        return _array([node.attrs["value"]], node)
    if all(x.dtype != object for x in inputs):
        return evaluate(node, inputs)
    result = _symbolic(node, inputs, assume)
    return None if result is None else _array(result, node)


def _fixed(array: Array, node: Node, assume: Assumptions) -> Array:
    """Returns the array at the present sizes, and makes the plan good for those alone."""

    def fixed(x: Any) -> Any:
        if isinstance(x, Node):
            return value_now(x, assume).item()
        return assume.fix(x) if isinstance(x, Expr) else x

    return _array(map(fixed, array.flat), node) if array.dtype == object else array


def _has_formulas(array: Array) -> bool:
    return array.dtype == object and any(isinstance(x, Node) for x in array.flat)


def _array(elements: Iterable[Any], node: Node) -> Array:
    array = np.fromiter(elements, object).reshape(node.shape)  # type: ignore[arg-type]
    return array if any(isinstance(x, Expr | Node) for x in array.flat) else array.astype(node.dtype.numpy)


def _symbolic(node: Node, inputs: list[Array], assume: Assumptions) -> list[Any] | None:
    """Returns the elements of the result, or None if computing them would fix the symbols."""
    if node.op in VIEWS or node.op in (Op.CONCAT, Op.PAD, Op.SELECT, Op.GATHER):
        return _move(node, inputs)
    is_in_floats = any(x.dtype.is_float for x in (node, *node.inputs))
    if is_in_floats and node.op not in ELEMENTWISE:
        return None
    if node.op is Op.REDUCE and node.attrs["kind"] in (Op.ADD, Op.MUL):
        reduce = np.sum if node.attrs["kind"] is Op.ADD else np.prod
        return list(reduce(inputs[0], node.attrs["axes"], keepdims=True).flat)
    function = partial(_float_element, node, assume) if is_in_floats else _scalar_function(node, assume)
    if function is None:
        return None
    columns = [x.ravel().tolist() for x in np.broadcast_arrays(*inputs)]
    elements = list(map(function, *columns))
    return None if any(x is None for x in elements) else elements


def _move(node: Node, inputs: list[Array]) -> list[Any] | None:
    """Moves the elements' serial numbers as the node moves elements, and looks them up afterwards."""
    moved = {Op.SELECT: [1, 2], Op.GATHER: [0]}.get(node.op, list(range(len(inputs))))
    pool: list[Dim] = []
    numbered, sources = list(inputs), list(node.inputs)
    for k in moved:
        numbered[k] = np.arange(inputs[k].size, dtype=np.int64).reshape(inputs[k].shape) + len(pool)
        sources[k] = ops.cast(sources[k], DType.i64)
        pool += inputs[k].ravel().tolist()
    if any(x.dtype == object for x in numbered):
        return None
    return [pool[number] for number in evaluate(node.with_inputs(sources), numbered).flat]


def _float_element(node: Node, assume: Assumptions, *operands: Any) -> Any:
    """Returns one element of a node that reads or gives floats: a number, a formula, a size or None."""
    scalars = [_scalar(x, source.dtype) for x, source in zip(operands, node.inputs, strict=True)]
    formula = make(node.op, *scalars, **node.attrs)
    if all(x.op is Op.CONSTANT for x in scalars):
        return evaluate(formula, [x.array for x in scalars]).item()
    if not node.dtype.is_float:
        return as_size(formula, assume) if node.dtype in (DType.i32, DType.i64) else None
    # A whole number starts a new formula, so that a size can be rounded more than once.
    size = as_size(formula, assume) if node.op in ROUNDINGS else None
    return formula if size is None else ops.cast(ops.index(size), node.dtype)


def _scalar(element: Any, dtype: DType) -> Node:
    if isinstance(element, Node):
        return element
    return number(element, dtype) if isinstance(element, Expr) else constant(element, dtype)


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
