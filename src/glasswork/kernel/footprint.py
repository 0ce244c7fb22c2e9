"""Sizes the shared memory in which a stage's threads cooperate, for both legality and lowering."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from glasswork.ir.dtype import DType
from glasswork.ir.index import Var, flatten, row_major
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, load
from glasswork.kernel.tactic import StageTactic

ALIGNMENT = 16  # bytes: the widest access of one thread


class Box(NamedTuple):
    """Describes how a chunk of an operand lies in shared memory."""

    strides: Mapping[Var, int]
    size: int  # in elements, padding included


@lru_cache(maxsize=16)
def spelled_out(kernel: Kernel) -> Kernel:
    """Returns the kernel with the shared axes in its temporaries' indices, as they depend on those."""
    point = flatten([x.expr for x in kernel.shared], row_major([x.extent for x in kernel.shared]))
    starts = {x.name: point * x.size for x in kernel.buffers if x.role is Role.TEMPORARY}

    def moved(node: Node) -> Node:
        if node.op is not Op.LOAD or (buffer := node.attrs["buffer"]) not in starts:
            return node
        return load(buffer, starts[buffer] + node.attrs["index"], node.dtype, *node.inputs)

    stages = (replace(x.transformed(moved), index=starts.get(x.buffer, 0) + x.index) for x in kernel.stages)
    return replace(kernel, stages=tuple(stages))


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def chunk_size(how: StageTactic, axis: Var) -> int:
    return how.split.get(axis.name, how.width(axis.name))


def staged_sizes(stage: Stage, how: StageTactic, operand: int, shared: Sequence[Var] = ()) -> dict[Var, int]:
    """Returns the part of each of an operand's axes that the group holds at a time."""
    used = axes_of(stage.operands[operand])
    sizes = {axis: chunk_size(how, axis) for axis in stage.reduced}
    sizes |= {axis: how.width(axis.name) for axis in (*shared, *stage.axes)}
    return {axis: size for axis, size in sizes.items() if axis in used}


def box(stage: Stage, how: StageTactic, sizes: Mapping[Var, int], dtype: DType) -> Box:
    """Lays a chunk out with one row for each step of the reduction, and each thread's tile contiguous.

    If the vector axis is a reduced one, the rows run along that instead. Rows that would start in the same
    few banks are made one access longer, so that the threads which fill a column do not wait on each other.
    """
    across = any(axis.name == how.vector for axis in stage.reduced)
    axes = sorted(sizes, key=lambda axis: (axis.name == how.vector, axis.name in how.tile))
    row = [axis for axis in axes if (axis in stage.reduced) == across]
    strides, size = {}, 1
    for axis in reversed(row):
        strides[axis], size = size, size * sizes[axis]
    if size * dtype.itemsize % (2 * ALIGNMENT) == 0:
        size += ALIGNMENT // dtype.itemsize
    for axis in reversed([axis for axis in axes if axis not in row]):
        strides[axis], size = size, size * sizes[axis]
    return Box(strides, size)


def reducing_threads(stage: Stage, how: StageTactic) -> int:
    """Counts the threads that share the work on one result."""
    return prod(how.threads.get(axis.name, 1) for axis in stage.reduced)


def workspace_bytes(stage: Stage, how: StageTactic, shared: Sequence[Var], threads: int) -> int:
    """Returns the shared bytes for the operands' chunks, and afterwards the threads' partial results.

    The stage is one of a kernel that is `spelled_out`.
    """
    if not stage.operands or stage.is_sort:
        return 0
    assert stage.reduction is not None
    dtype = stage.reduction.result.dtype
    boxes = [box(stage, how, staged_sizes(stage, how, operand, shared), dtype) for operand in how.share]
    kept = [axis.name for axis in (*shared, *stage.axes)]
    results = prod(how.width(name) // how.threads.get(name, 1) for name in kept)
    partial = results * threads if reducing_threads(stage, how) > 1 else 0
    return max(sum(aligned(each.size * dtype.itemsize) for each in boxes), aligned(partial * dtype.itemsize))
