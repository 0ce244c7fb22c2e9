"""Computes a kernel's trusted result: NumPy evaluates its stages as written, with sums in float64.

No tactic, emitter or compiler has a part in it, so it shares no fault with a candidate.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from string import ascii_letters
from typing import Any

import numpy as np

from glasswork.errors import BoundsError
from glasswork.ir.dtype import Array
from glasswork.ir.index import Dim, Division, Var, evaluate, stride, substitute, variables
from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op
from glasswork.ir.ops import identity
from glasswork.kernel.kernel import ChunkedAxis, Kernel, Reduction, Role, Stage
from glasswork.program.domain import Sizes
from glasswork.reference.elementwise import apply, contract, convert, widen

_MOST_POINTS = 1 << 23  # in one array. A kernel with more is taken in slices of a shared axis.
_UFUNCS: dict[Op, np.ufunc] = {Op.ADD: np.add, Op.MUL: np.multiply, Op.MAX: np.maximum, Op.MIN: np.minimum}


def run_kernel(kernel: Kernel, buffers: Mapping[str, Array], sizes: Sizes) -> None:
    """Changes the flat `buffers` as the kernel would. Raises BoundsError where it would fail.

    Raises IndexError if it would stray from its buffers, as it may at sizes that it was not made for.
    """
    for border in kernel.borders:
        _StageRun(kernel, border, {}, buffers, sizes).run()
    shared = {axis: range(evaluate(axis.extent, sizes)) for axis in kernel.shared}
    points = prod(map(len, shared.values())) * max(_points(stage, sizes) for stage in kernel.stages)
    parts = [shared]
    if shared and points > _MOST_POINTS:
        axis = max(shared, key=lambda axis: len(shared[axis]))
        step = max(1, len(shared[axis]) * _MOST_POINTS // points)
        parts = [shared | {axis: shared[axis][k : k + step]} for k in shared[axis][::step]]
    chunks = [{kernel.chunk.name: k} for k in _span(kernel.chunk, kernel, sizes)] if kernel.chunk else [{}]
    for part, chunk in product(parts, chunks):
        memory = dict(buffers)
        for buffer in kernel.buffers:
            if buffer.role is Role.TEMPORARY:
                shape = (*map(len, part.values()), evaluate(buffer.size, sizes))
                memory[buffer.name] = np.zeros(shape, buffer.dtype.numpy)
        with np.errstate(all="ignore"):
            for stage in kernel.stages:
                _StageRun(kernel, stage, part, memory, {**sizes, **chunk}).run()


def _span(axis: Var, kernel: Kernel, sizes: Sizes) -> range:
    """Returns the points of an axis, or those in the chunk whose number is among the sizes."""
    whole = range(evaluate(axis.extent, sizes))
    if not (kernel.chunk and isinstance(axis, ChunkedAxis)):
        return whole
    first, end = (
        evaluate(axis.chunk_start(kernel.chunk.expr + k, kernel.chunk.extent), sizes) for k in (0, 1)
    )
    return whole[first:end]


def _points(stage: Stage, sizes: Sizes) -> int:
    """Counts the elements at one shared point. A contraction never holds all its products at once."""
    own, depth = (prod(evaluate(axis.extent, sizes) for axis in axes) for axes in (stage.axes, stage.reduced))
    return own * (-(-depth // 64) if stage.is_contraction else depth)


class _StageRun:
    """Runs a stage. A value has an axis for each of the stage's, of length 1 where it does not vary."""

    def __init__(
        self,
        kernel: Kernel,
        stage: Stage,
        part: Mapping[Var, range],
        memory: Mapping[str, Array],
        sizes: Sizes,
    ) -> None:
        self.kernel, self.stage, self.memory, self.sizes = kernel, stage, memory, sizes
        self.ranges = {**part, **{x: _span(x, kernel, sizes) for x in (*stage.axes, *stage.reduced)}}
        self.shape = tuple(map(len, self.ranges.values()))
        self.kept = len(self.shape) - len(stage.reduced)
        grids = np.ix_(*(np.arange(r.start, r.stop) for r in self.ranges.values()))
        self.at: dict[Var, Any] = dict(zip(self.ranges, grids, strict=True))
        self.point = tuple(self.at[axis] - part[axis].start for axis in part)

    def run(self) -> None:
        reduction = self.stage.reduction
        if reduction is None or reduction.operands:
            self._store(convert(self._reduce(reduction), reduction.result.dtype) if reduction else None)
            return
        for step in product(*(self.ranges[axis] for axis in reduction.axes)):  # a scatter
            self.at |= zip(reduction.axes, step, strict=True)
            self._store(None)

    def _store(self, reduced: Array | None) -> None:
        value, *offset = self._values(self.stage.epilogue, reduced)
        *place, value = np.broadcast_arrays(*self._place(self.stage.buffer, self.stage.index, offset), value)
        self.memory[self.stage.buffer][tuple(place)] = value

    def _reduce(self, reduction: Reduction) -> Array:
        operands = [widen(x) for x in self._values(reduction.operands)]
        inner, ones = self.shape[self.kept :], (1,) * len(reduction.axes)
        x = np.broadcast_to(operands[0], operands[0].shape[: self.kept] + inner)
        if reduction.term is not None:
            sums = self._contract(x, operands[1], self.kept + reduction.blocks)
            (terms,) = self._values([reduction.term], convert(sums, reduction.accumulator))
            return np.asarray(widen(terms).sum(tuple(range(self.kept, len(self.shape))), keepdims=True))
        if len(operands) == 2:
            return self._contract(x, operands[1], self.kept)
        outer = x.shape[: self.kept]
        rows = x.reshape(*outer, prod(inner))
        if reduction.kind is Op.ARGSORT:
            return np.argsort(rows, kind="stable").reshape(x.shape)
        ufunc = _UFUNCS[reduction.kind]
        if reduction.ordered:
            return ufunc.accumulate(rows, -1, rows.dtype).reshape(x.shape)
        start = identity(reduction.kind, reduction.result.dtype).array[()]
        return np.reshape(ufunc.reduce(rows, -1, rows.dtype, initial=start), outer + ones)

    def _contract(self, a: Array, b: Array, count: int) -> Array:
        """Sums over all but the first `count` axes."""
        a_axes, b_axes = ([k for k, n in enumerate(x.shape) if n != 1] for x in (a, b))
        kept = [k for k in range(count) if k in a_axes + b_axes]
        left, right, result = ("".join(ascii_letters[k] for k in axes) for axes in (a_axes, b_axes, kept))
        total = contract(f"{left},{right}->{result}", a.squeeze(), b.squeeze())
        return np.reshape(total, [n if k in kept else 1 for k, n in enumerate(self.shape)])

    def _values(self, roots: Sequence[Node], reduced: Array | None = None) -> list[Array]:
        done: dict[Node, Array] = {}
        for node in walk(roots):
            value = reduced if node.op is Op.VALUE else self._value(node, [done[x] for x in node.inputs])
            done[node] = np.array(value, node.dtype.numpy, copy=None, ndmin=len(self.shape))
        return [done[root] for root in roots]

    def _value(self, node: Node, inputs: Sequence[Array]) -> Any:
        match node.op:
            case Op.CONSTANT:
                return node.array
            case Op.INDEX:
                return self._index(node.attrs["value"])
            case Op.PICK:
                number = np.asarray(self._index(node.attrs["index"]))
                return np.select([number == k for k in range(len(inputs))], inputs, inputs[0])
            case Op.CHECK:
                extent = evaluate(node.attrs["extent"], self.sizes)
                if np.any((inputs[0] < -extent) | (inputs[0] >= extent)):
                    raise BoundsError("an index is out of range")
                return np.where(inputs[0] < 0, inputs[0] + extent, inputs[0])
            case Op.LOAD:
                buffer, index = node.attrs["buffer"], node.attrs["index"]
                view = None if inputs else self._view(buffer, index)
                return self.memory[buffer][self._place(buffer, index, inputs)] if view is None else view
        return apply(node.op, node.dtype, inputs)

    def _view(self, buffer: str, index: Dim) -> Array | None:
        """Returns a view for a contraction's load if it steps evenly, as its indices would be huge."""
        array, strides = self.memory[buffer], []
        if not self.stage.is_contraction or self.kernel.buffer(buffer).role is Role.TEMPORARY:
            return None
        for axis, span in self.ranges.items():
            step = stride(index, axis)
            if step is None or not span or not variables(step).isdisjoint(self.ranges):
                return None
            strides.append(evaluate(step, self.sizes) * array.itemsize)
        shape = [n if step else 1 for n, step in zip(self.shape, strides, strict=True)]
        first = evaluate(substitute(index, {x: span.start for x, span in self.ranges.items()}), self.sizes)
        reaches = [(n - 1) * step // array.itemsize for n, step in zip(shape, strides, strict=True)]
        if (
            first + sum(x for x in reaches if x < 0) < 0
            or first + sum(x for x in reaches if x > 0) >= array.size
        ):
            raise IndexError(f"it reads outside {buffer}")
        return np.lib.stride_tricks.as_strided(array[first:], shape, strides, writeable=False)

    def _place(self, buffer: str, index: Dim, offset: Sequence[Array]) -> tuple[Any, ...]:
        is_temporary = self.kernel.buffer(buffer).role is Role.TEMPORARY
        place = self._index(index) + sum(offset)
        if np.min(place, initial=0) < 0:
            raise IndexError(f"it strays before {buffer}")
        return (*(self.point if is_temporary else ()), place)

    def _index(self, dim: Dim) -> Any:
        if isinstance(dim, int):
            return dim
        total: Any = 0
        for monomial, factor in dim.terms.items():
            term: Any = factor
            for atom in monomial:
                if isinstance(atom, Division):
                    term = term * divmod(self._index(atom.top), self._index(atom.bottom))[atom.is_remainder]
                elif isinstance(atom, Var):
                    term = term * (self.at[atom] if atom in self.at else self.sizes[atom.name])
            total = total + term
        return total
