"""Describes what a kernel computes. How it does so is its tactic.

A kernel is a short list of stages. All of them run over the kernel's *shared* axes, whose points are
independent, and each has axes of its own besides. A stage stores one element at each point:

    for i0 < 128:                                    # shared
      t0[0] = sum(b0[768*i0 + r0] for r0 < 768)      # a temporary holds one point of the shared axes
      b1[768*i0 + j0] = b0[768*i0 + j0] - t0[0]  for j0 < 768

Buffers are flat, so every layout and view is already in the indices. No name in a kernel comes from the
model: equal layers give equal kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cached_property
from itertools import dropwhile

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, ceil_div, product, substitute, variables
from glasswork.ir.node import Node, constant, make, transform, walk
from glasswork.ir.op import Op
from glasswork.ir.types import Type

NIBBLE = 15  # the largest code of 4 bits, and the mask that unpacks one
SMALL_BYTE = 64  # Two signed bytes up to this size, times any two unsigned ones, sum within int16.
# Attention's keys are cut at multiples of this, so that only the last vector is partly filled.
KEY_GRAIN = 16


class Axis(Var):
    """Represents a loop's axis. It never equals a symbol, even one of the same name."""

    def __init__(self, name: str, extent: Dim, /) -> None:
        super().__init__(name, 0, extent - 1)


class ChunkedAxis(Axis):
    """Represents an axis of which a task walks one chunk. Its kernel's `chunk` axis says which."""

    def chunk_start(self, number: Dim, count: Dim) -> Dim:
        """Returns where one of `count` chunks starts. It ends where the next starts, or the axis ends."""
        return ceil_div(self.extent, KEY_GRAIN) * number // count * KEY_GRAIN


class Role(StrEnum):
    INPUT = auto()
    WEIGHT = auto()  # an input that is known at load, so that it can be packed then
    PACKED = auto()  # a weight, laid out for this kernel's tactic
    OUTPUT = auto()
    TEMPORARY = auto()


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: DType
    role: Role
    size: Dim = 0  # the elements of a temporary at one shared point, or of one panel of a packed weight
    # The width, a power of two, and the height of the 2-D image that holds a packed float32 weight on a GPU.
    # Its pixels have four channels, and lie row by row: element `k` is channel `k % 4` of pixel `k // 4`.
    image: tuple[int, int] | None = None


@dataclass(frozen=True)
class Reduction:
    """Combines the product of the operands over the axes. With two operands it is a contraction.

    A contraction widens its operands to its `accumulator`. One of them may decode weights from their codes.
    With a `term` it is summed in blocks, which its first `blocks` axes count: the result is the sum of the
    term over the blocks, and in the term `block_sum` stands for the sum over the other axes.

    An ordered one walks its axes in order, and the stage stores after every step. That is a scan, or with no
    operand a scatter, or with the kind ARGSORT a sort, whose k-th result is the place of the k-th least key.
    """

    kind: Op
    axes: tuple[Var, ...]
    operands: tuple[Node, ...]
    ordered: bool = False
    dtype: DType | None = None  # of the products, if it is not the one in which the first operand is summed
    term: Node | None = None
    blocks: int = 0
    # Whether unsigned bytes and small signed ones are summed in int16, so that a lane can keep two such sums.
    in_halves: bool = False

    @property
    def accumulator(self) -> DType:
        return self.dtype or self.operands[0].dtype.accumulator

    @cached_property
    def nibbles(self) -> int | None:
        """Returns the number of the operand that unpacks 4-bit codes to bytes, if there is one."""
        return next((k for k, x in enumerate(self.operands) if _is_nibble(x)), None)

    @property
    def block_sum(self) -> Node:
        return make(Op.VALUE, name="block", type=Type(self.accumulator))

    @property
    def roots(self) -> list[Node]:
        """Returns all that is evaluated inside the reduction's loops."""
        return [*self.operands] if self.term is None else [*self.operands, self.term]

    @property
    def result(self) -> Node:
        """Returns the node that stands for the reduced value in the stage's epilogue."""
        dtype = DType.i64 if self.kind is Op.ARGSORT else self.accumulator
        if self.term is not None:
            dtype = self.term.dtype.accumulator
        if self.ordered and self.kind is Op.ADD and dtype.is_float:
            dtype = DType.f64  # A running sum cannot be blocked, so this is what keeps a long one exact.
        return make(Op.VALUE, name="reduced", type=Type(dtype))


@dataclass(frozen=True)
class Stage:
    """Stores `buffer[index] = value` at every point of the axes, which are listed outermost first."""

    buffer: str
    index: Dim
    value: Node
    axes: tuple[Var, ...]
    reduction: Reduction | None = None
    offset: Node | None = None  # added to the index by a scatter; it comes from data

    @property
    def reduced(self) -> tuple[Var, ...]:
        return self.reduction.axes if self.reduction else ()

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.reduction.operands if self.reduction else ()

    @property
    def inner(self) -> list[Node]:
        return self.reduction.roots if self.reduction else []

    @property
    def term(self) -> Node | None:
        """Returns what each block adds to the result, if the stage sums a contraction in blocks."""
        return self.reduction.term if self.reduction else None

    @property
    def block_axes(self) -> tuple[Var, ...]:
        """Returns the axes that are summed within each block, if there are blocks."""
        return self.reduced[self.reduction.blocks :] if self.reduction and self.term is not None else ()

    @property
    def foldable(self) -> tuple[Var, ...]:
        """Returns the reduced axes that may lie across lanes."""
        return () if self.is_ordered or self.term is not None else self.reduced

    @property
    def is_contraction(self) -> bool:
        return len(self.operands) == 2

    @property
    def is_ordered(self) -> bool:
        return self.reduction is not None and self.reduction.ordered

    @property
    def is_scatter(self) -> bool:
        return self.reduction is not None and not self.reduction.operands

    @property
    def is_sort(self) -> bool:
        return self.reduction is not None and self.reduction.kind is Op.ARGSORT

    @property
    def epilogue(self) -> list[Node]:
        """Returns what is evaluated for each store."""
        return [self.value] if self.offset is None else [self.value, self.offset]

    @cached_property
    def nodes(self) -> list[Node]:
        return walk([*self.inner, *self.epilogue])

    @cached_property
    def loads(self) -> list[Node]:
        return [node for node in self.nodes if node.op is Op.LOAD]

    @cached_property
    def indices(self) -> list[Dim]:
        """Returns every expression through which the stage depends on its axes."""
        return [self.index, *indices_in(self.nodes)]

    def transformed(self, change: Callable[[Node], Node]) -> Stage:
        new, reduction = transform([*self.inner, *self.epilogue], change), self.reduction
        if reduction:
            term = None if reduction.term is None else new[reduction.term]
            reduction = replace(reduction, operands=tuple(new[x] for x in self.operands), term=term)
        offset = None if self.offset is None else new[self.offset]
        return replace(self, value=new[self.value], reduction=reduction, offset=offset)

    def substituted(self, values: Mapping[Var, Dim]) -> Stage:
        """Returns the stage with `values` put into every index. The lists of axes stay as they are."""
        stage = self.transformed(lambda node: substitute_in(node, values))
        return replace(stage, index=substitute(self.index, values))

    def over(self, axes: Iterable[Var], reduced: Iterable[Var]) -> Stage:
        reduction = self.reduction and replace(self.reduction, axes=tuple(reduced))
        return replace(self, axes=tuple(axes), reduction=reduction)

    def with_axis(self, old: Var, new: Var, start: Dim = 0) -> Stage:
        """Returns the stage with the axis `new` in place of `old`, which it walks from `start`."""
        axes, reduced = ([new if x == old else x for x in each] for each in (self.axes, self.reduced))
        return self.substituted({old: start + new.expr}).over(axes, reduced)


@dataclass(frozen=True)
class Kernel:
    buffers: tuple[Buffer, ...]
    shared: tuple[Var, ...]
    stages: tuple[Stage, ...]
    # Parts of the output that no stage writes, and a constant fills. They stand outside the shared axes.
    borders: tuple[Stage, ...] = ()
    condition: Node | None = None  # a load of a flag that is seldom set. Unless it is, the tasks do nothing.
    # On a CPU, one more shared axis, which no tactic names: each task has one point of it.
    chunk: Var | None = None

    @property
    def parameters(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.role is not Role.TEMPORARY]

    @cached_property
    def symbols(self) -> list[Var]:
        """Returns the variables whose values come with each launch."""
        stages = (*self.stages, *self.borders)
        axes = {*self.shared, *(axis for stage in stages for axis in (*stage.axes, *stage.reduced))}
        dims = [axis.extent for axis in axes] + [buffer.size for buffer in self.buffers]
        for stage in stages:
            dims += stage.indices + [node.attrs["extent"] for node in stage.nodes if node.op is Op.CHECK]
        return sorted(variables(*dims) - axes - {self.chunk}, key=lambda symbol: symbol.name)

    def buffer(self, name: str) -> Buffer:
        return next(buffer for buffer in self.buffers if buffer.name == name)


def load(buffer: str, index: Dim, dtype: DType, *offset: Node) -> Node:
    return make(Op.LOAD, *offset, buffer=buffer, index=index, dtype=dtype)


def pick(index: Dim, options: Sequence[Node]) -> Node:
    return options[index] if isinstance(index, int) else make(Op.PICK, *options, index=index)


def overwritten(kernel: Kernel, buffer: Buffer) -> str | None:
    """Returns a temporary whose memory `buffer` can take, as it is last read while that is written."""
    stage, *later = dropwhile(lambda stage: stage.buffer != buffer.name, kernel.stages)
    read_later = {x.attrs["buffer"] for other in later for x in other.loads}
    for old in kernel.buffers if stage.reduction is None else ():
        reads = [x for x in stage.loads if x.attrs["buffer"] == old.name]
        is_alike = replace(old, name=buffer.name) == buffer and old.name not in read_later
        if is_alike and reads == [load(old.name, stage.index, old.dtype)]:
            return old.name
    return None


def is_plain_load(node: Node) -> bool:
    """Tells whether the node reads a place that does not depend on data."""
    return node.op is Op.LOAD and not node.inputs


def _is_nibble(node: Node) -> bool:
    if node.dtype.bits != 8:
        return False
    if node.op is Op.BITCAST:
        return _is_nibble(node.inputs[0])
    return node.op is Op.AND and node.inputs[1] is constant(NIBBLE, node.dtype)


def loads_in(*roots: Node) -> list[Node]:
    return [node for node in walk(roots) if node.op is Op.LOAD]


def codes_of(operand: Node) -> Node:
    """Returns the load that an operand decodes. An operand that is a load, or has none, is its own codes."""
    if operand.op is Op.LOAD:
        return operand
    return max(loads_in(operand), key=lambda x: (len(axes_of(x)), -x.dtype.bits), default=operand)


def is_packed_at_load(kernel: Kernel, stage: Stage, operand: Node) -> bool:
    """Tells whether the operand is made of weights alone, at places that no symbol or data has a say in."""
    axes, loads = {*kernel.shared, *stage.axes, *stage.reduced}, loads_in(operand)
    return bool(loads) and all(
        is_plain_load(x)
        and kernel.buffer(x.attrs["buffer"]).role is Role.WEIGHT
        and all(var in axes and isinstance(var.extent, int) for var in variables(x.attrs["index"]))
        for x in loads
    )


def indices_in(nodes: Iterable[Node]) -> list[Dim]:
    return [node.attrs[_INDEX_ATTRIBUTE[node.op]] for node in nodes if node.op in _INDEX_ATTRIBUTE]


def axes_of(node: Node) -> frozenset[Var]:
    """Returns the variables that an expression depends on."""
    return variables(node.attrs["index"]) if is_plain_load(node) else variables(*indices_in(walk([node])))


def points(axes: Iterable[Var]) -> Dim:
    return product(axis.extent for axis in axes)


def substitute_in(node: Node, values: Mapping[Var, Dim]) -> Node:
    """Returns the node with `values` put into its own index."""
    if node.op is Op.INDEX:
        return ops.index(substitute(node.attrs["value"], values))
    if node.op is Op.LOAD:
        index = substitute(node.attrs["index"], values)
        return (
            node
            if index is node.attrs["index"]
            else load(node.attrs["buffer"], index, node.dtype, *node.inputs)
        )
    if node.op is Op.PICK:
        return pick(substitute(node.attrs["index"], values), node.inputs)
    return node


_INDEX_ATTRIBUTE = {Op.LOAD: "index", Op.INDEX: "value", Op.PICK: "index"}
