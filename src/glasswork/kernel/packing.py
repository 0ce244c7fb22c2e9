"""Copies an operand of a contraction into the order in which its tiles read it.

    w[768*k + n]      becomes      packed[K*48*(n // 48) + 48*k + n % 48]      for tiles 48 wide

With a `dot`, the steps that a lane takes at once lie together, as one word.
The part that one tile reads is a *panel*. Weights are packed once, at load, by a kernel of their own. Other
operands are packed by each task, into its scratch memory.

A panel is contiguous, unless it holds codes of 4 bits. Those are usually multiplied with a single row, so
memory limits the speed. The hardware prefetches a limited distance in each sequential *stream* of reads. So
their buffer is cut into up to four streams, and each holds a part of every block.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import gcd
from typing import NamedTuple

from glasswork.ir.index import Dim, Var, ceil_div, flatten, grain, product, row_major, stride, variables
from glasswork.ir.node import Node, transform
from glasswork.kernel.canonical import canonical
from glasswork.kernel.kernel import (
    Buffer,
    Kernel,
    Role,
    Stage,
    axes_of,
    codes_of,
    is_packed_at_load,
    load,
    loads_in,
)
from glasswork.kernel.tactic import StageTactic, Tactic

# Squares larger than this would not fit the registers while they are transposed.
LARGEST_SQUARE = 16
FLATTEST_SQUARE = 4  # lanes for each row. A tile that is flatter is gathered sooner than it is transposed.
_ROWS_AT_ONCE = 4  # The hardware can prefetch so many rows of the source side by side.
_MOST_STREAMS = 4  # A plain loop reads four at 1.5 times the rate of one, and eight no faster.


class Packing(NamedTuple):
    copy: Stage
    how: StageTactic  # of the copy
    size: Dim
    panel: Dim

    @property
    def load(self) -> Node:
        return load(self.copy.buffer, self.copy.index, self.copy.value.dtype)


class PackedWeight(NamedTuple):
    """Holds a kernel that fills the buffer `name` from the buffer `source`."""

    name: str
    source: str
    size: Dim
    kernel: Kernel
    tactic: Tactic
    image: tuple[int, int] | None = None  # as in `Buffer`


def packing(
    buffer: str,
    operand: Node,
    kept: Sequence[Var],
    reduced: Sequence[Var],
    how: StageTactic,
    capacity: Mapping[str, Dim],
    dealt: Var | None = None,
) -> Packing:
    """Returns how to pack an operand into `buffer`. `capacity` bounds the extents that differ by task.

    The `dealt` axis is shared out among several streams.
    """
    index = codes_of(operand).attrs["index"]
    kept, reduced = ([axis for axis in axes if axis in axes_of(operand)] for axes in (kept, reduced))
    axes = [*kept, *reduced]
    width = {
        x: how.width(x.name) if x in kept or x.name == how.vector else how.dot.get(x.name, 1) for x in axes
    }
    inner = sorted(axes, key=lambda axis: (axis.name in how.dot, axis.name == how.vector))
    shape = [ceil_div(capacity.get(axis.name, axis.extent), width[axis]) for axis in axes]
    shape += [width[axis] for axis in inner]
    digits = [axis.expr // width[axis] for axis in axes] + [axis.expr % width[axis] for axis in inner]
    panel = product(shape[len(kept) :])
    if dealt is not None:
        at, streams = axes.index(dealt), _count_streams(dealt)
        each = shape[at] // streams
        digits = [digits[at] // each, *digits[:at], digits[at] % each, *digits[at + 1 :]]
        shape = [streams, *shape[:at], each, *shape[at + 1 :]]
    copy = Stage(buffer, flatten(digits, row_major(shape)), operand, tuple(axes))
    return Packing(copy, _copy_tactic(index, axes, how), product(shape), panel)


def dealt_axis(stage: Stage, how: StageTactic, codes: Node) -> Var | None:
    """Returns the axis that counts a block's words, if packed weights are to lie in several streams."""
    if stage.reduction is None or stage.reduction.nibbles is None or not how.dot:
        return None
    words = (axis for axis in stage.block_axes if axis in axes_of(codes) and axis.name not in how.dot)
    return next((axis for axis in words if _count_streams(axis) > 1), None)


def _count_streams(axis: Var) -> int:
    return gcd(grain(axis.extent), _MOST_STREAMS)


def transposed_axis(stage: Stage, kept: Sequence[Var], vector: str | None, lanes: int) -> Var | None:
    """Returns the axis along which to store a reduction's deferred results, if not the vector axis."""
    across = next((axis for axis in kept if axis.name == vector), None)
    if across is None or stage.reduction is None or stage.is_ordered or lanes > LARGEST_SQUARE:
        return None
    if stride(stage.index, across) in (0, 1):
        return None
    return next((axis for axis in kept if stride(stage.index, axis) == 1), None)


def with_operand(stage: Stage, number: int, operand: Node) -> Stage:
    assert stage.reduction is not None
    operands = tuple(operand if k == number else old for k, old in enumerate(stage.operands))
    return replace(stage, reduction=replace(stage.reduction, operands=operands))


def with_packed_weights(
    kernel: Kernel, tactic: Tactic, adapt: Callable[[PackedWeight, bool], PackedWeight]
) -> tuple[Kernel, list[PackedWeight]]:
    """Returns the kernel as it reads packed weights, and the kernels that make them.

    `adapt` suits each of those to the device, given whether the tactic asks for an image.
    """
    buffers, stages, weights = list(kernel.buffers), [], list[PackedWeight]()

    def pack(x: Node, stage: Stage, how: StageTactic, as_image: bool = False) -> Node:
        name, dealt = f"p{len(weights)}", dealt_axis(stage, how, x)
        packed = packing(name, x, (*kernel.shared, *stage.axes), stage.reduced, how, {}, dealt)
        weights.append(
            adapt(PackedWeight(name, x.attrs["buffer"], packed.size, *_standalone(packed)), as_image)
        )
        buffers.append(Buffer(name, x.dtype, Role.PACKED, packed.panel, weights[-1].image))
        return packed.load

    for stage, how in zip(kernel.stages, tactic.stages, strict=True):
        for number in (k for k in how.pack if is_packed_at_load(kernel, stage, stage.operands[k])):
            loads = _worth_packing(kernel, stage, stage.operands[number])
            stage = _with_loads(stage, number, {x: pack(x, stage, how, number in how.image) for x in loads})
        if how.turn:
            moved = {x: pack(x, stage, how) for x in gathered_weights(kernel, stage, how)}
            stage = replace(stage, value=_replaced(stage.value, moved))
        stages.append(stage)
    used = {stage.buffer for stage in stages} | {x.attrs["buffer"] for stage in stages for x in stage.loads}
    used |= set() if kernel.condition is None else {kernel.condition.attrs["buffer"]}
    return replace(kernel, buffers=tuple(b for b in buffers if b.name in used), stages=tuple(stages)), weights


def gathered_weights(kernel: Kernel, stage: Stage, how: StageTactic) -> list[Node]:
    """Returns the weights that a contraction's epilogue reads across their rows, as it may a fixed mask."""
    kept = (*kernel.shared, *stage.axes)
    vector = how.vector_among(kept)
    if vector is None or not stage.is_contraction or transposed_axis(stage, kept, how.vector, how.lanes):
        return []

    def is_gathered(index: Dim) -> bool:
        steps = [stride(index, axis) for axis in variables(index)]
        # The copy of a weight that an index repeats would hold every repeat.
        return stride(index, vector) not in (0, 1) and None not in steps and len(set(steps)) == len(steps) > 1

    loads = (x for x in loads_in(stage.value) if is_packed_at_load(kernel, stage, x))
    return [x for x in loads if is_gathered(x.attrs["index"])]


def _replaced(root: Node, moved: Mapping[Node, Node]) -> Node:
    return transform([root], lambda x: moved.get(x, x))[root]


def _worth_packing(kernel: Kernel, stage: Stage, operand: Node) -> list[Node]:
    """Returns the operand's codes, and the scales and zeros that change along the sum beside them.

    One that an index repeats by dividing stays as it is, since its copy would hold every repeat.
    """
    codes, axes = codes_of(operand), axes_of(operand)
    others = [x for x in loads_in(operand, *stage.inner[2:]) if is_packed_at_load(kernel, stage, x)]
    is_even = [all(stride(x.attrs["index"], axis) is not None for axis in axes) for x in others]
    beside = [x for x, even in zip(others, is_even, strict=True) if even and axes_of(x) <= axes]
    return list(dict.fromkeys([codes, *(x for x in beside if not axes_of(x).isdisjoint(stage.reduced))]))


def _with_loads(stage: Stage, number: int, moved: Mapping[Node, Node]) -> Stage:
    """Returns the stage with other loads in one operand, and in the term of its blocks."""
    assert stage.reduction is not None
    operand, term = stage.operands[number], stage.reduction.term
    new = transform([operand, *stage.inner[2:]], lambda x: moved.get(x, x))
    reduction = replace(stage.reduction, term=None if term is None else new[term])
    return with_operand(replace(stage, reduction=reduction), number, new[operand])


def with_all_axes_shared(copy: Kernel) -> Kernel:
    """Returns a weight's copy in canonical form, with a task for each element."""
    (stage,) = copy.stages
    return canonical(replace(copy, shared=(*copy.shared, *stage.axes), stages=(replace(stage, axes=()),)))


def _standalone(packed: Packing) -> tuple[Kernel, Tactic]:
    """Returns the copy as a kernel, with a task for each tile of its outermost axis."""
    copy, dtype = packed.copy, packed.copy.value.dtype
    buffers = Buffer("source", dtype, Role.INPUT), Buffer("packed", dtype, Role.OUTPUT)
    stage = Stage("packed", copy.index, load("source", copy.value.attrs["index"], dtype), copy.axes[1:])
    block = {axis.name: packed.how.width(axis.name) for axis in copy.axes[:1]}
    return Kernel(buffers, copy.axes[:1], (stage,)), Tactic((packed.how,), block)


def _copy_tactic(source: Dim, axes: Sequence[Var], how: StageTactic) -> StageTactic:
    vector = how.vector_among(axes)
    dot = {axis.name: how.dot[axis.name] for axis in axes if axis.name in how.dot}
    if vector is None:
        return StageTactic(dot=dot)
    if dot:
        order = (vector.name,) if stride(source, vector) == 1 else ()
        return StageTactic(
            vector.name, how.lanes, {vector.name: how.tile.get(vector.name, 1)}, order, dot=dot
        )
    if stride(source, vector) == 1:
        # A few rows go through all the panels at once, so that the source is read in long runs.
        tile = {axes[-1].name: _ROWS_AT_ONCE, vector.name: how.tile.get(vector.name, 1)}
        return StageTactic(vector.name, how.lanes, tile, (vector.name,))
    squares = [axis.name for axis in axes if stride(source, axis) == 1 and how.lanes <= LARGEST_SQUARE]
    return StageTactic(vector.name, how.lanes, dict.fromkeys(squares[:1], how.lanes))
