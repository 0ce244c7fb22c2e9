"""Estimates sizes for decisions that affect only speed, and counts a kernel's work for reports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import prod

from glasswork.ir.index import Dim, Var, bounds, evaluate, substitute, total, variables
from glasswork.ir.node import Node, walk
from glasswork.ir.op import ELEMENTWISE, FLOAT_FUNCTIONS, ROUNDINGS, Op
from glasswork.kernel.kernel import Axis, Kernel, Stage, axes_of, loads_in, points
from glasswork.support.wording import duration

# What a symbolic extent is taken to be. It is not the size in the first call, so that a plan is the same
# whichever call caused it. Blocks for this size stay efficient for much smaller and much larger ones.
TYPICAL_EXTENT = 128

# A polynomial with its range reduction, in units of one addition.
_FUNCTION_COST = 16
_COSTLY = FLOAT_FUNCTIONS - ROUNDINGS | {Op.POW}
# The functions that are one long chain of multiply-adds. The others have work to do while a step waits.
_POLYNOMIALS = frozenset({Op.EXP, Op.EXPM1, Op.TANH, Op.ERF})
_INTERLEAVED = 6  # On 16 registers some values then spill, which costs less than waiting for each step.
_LONGEST_INTERLEAVED = 48  # instructions; copies of more would be slow to compile
CACHE_LINE = 64  # bytes
FMAS_PER_CYCLE = 2  # whole vectors, on one core
BYTES_PER_CYCLE = 6  # from main memory, to one core
# Rows this far apart, or a multiple of it, compete for the same few sets of the L1 cache.
COLLIDING_BYTES = 2048
_GIGAHERTZ = 3  # Estimates are in cycles, and are shown as times on a core of this speed.
ESTIMATED = f"as estimated for one core at {_GIGAHERTZ} GHz"


def estimates_text(cycles: Iterable[tuple[str, float]]) -> str:
    """Returns named counts of cycles as times, such as `winograd4 410 us, direct 930 us`."""
    return ", ".join(f"{name} {duration(each / _GIGAHERTZ / 1e9)}" for name, each in cycles)


def typical(extent: Dim) -> int:
    low, high = bounds(extent)
    return int(max(low, min(high, TYPICAL_EXTENT)))


def typical_points(axes: Iterable[Var]) -> int:
    return prod(typical(axis.extent) for axis in axes)


def typical_bytes(operand: Node) -> int:
    """Returns the size in memory of all that an operand reads."""
    return sum(typical_points(axes_of(x)) * x.dtype.itemsize for x in loads_in(operand))


def least(extent: Dim) -> int:
    """Returns the least extent, at least 1, since work has to be shared well for a batch of one too."""
    return int(max(1, bounds(extent)[0]))


def least_points(axes: Iterable[Var]) -> int:
    return prod(least(axis.extent) for axis in axes)


def typical_stride(index: Dim, axis: Var) -> int:
    """Returns how far the first step along an axis moves an index, or if not at all, all its steps."""
    found = variables(index)
    if axis not in found:
        return 0
    origin = {var: 0 if isinstance(var, Axis) else typical(var.expr) for var in found}
    first, second, last = (
        evaluate(substitute(index, origin | {axis: at}), {}) for at in (0, 1, typical(axis.extent) - 1)
    )
    return abs(second - first) or abs(last - first)


def shares(roots: Iterable[Node]) -> dict[Node, float]:
    """Returns the fraction of the points at which each node is computed. A pick's options take turns."""
    found = dict.fromkeys(roots, 1.0)
    for node in reversed(walk(list(found))):
        share = found[node] / (len(node.inputs) if node.op is Op.PICK else 1)
        for x in node.inputs:
            found[x] = max(found.get(x, 0), share)
    return found


def arithmetic(roots: Iterable[Node]) -> int:
    """Estimates how many instructions the expressions take, loads aside."""
    return round(
        sum(
            share * (_FUNCTION_COST if node.op in _COSTLY else 1)
            for node, share in shares(roots).items()
            if node.op in ELEMENTWISE
        )
    )


def interleaved_copies(stage: Stage) -> int:
    """Returns how many points a CPU should interleave. A reduction leaves no registers for that."""
    if stage.reduction or not any(node.op in _POLYNOMIALS for node in stage.nodes):
        return 1
    return _INTERLEAVED if arithmetic([stage.value]) <= _LONGEST_INTERLEAVED else 1


def traffic(kernel: Kernel, sizes: Sequence[Dim]) -> Dim:
    """Returns the bytes that the kernel's indices reach, each once, given each parameter's size."""
    if kernel.condition is not None:
        return 0
    reached: dict[str, set[tuple[Dim, Dim]]] = defaultdict(set)
    for stage in kernel.stages:
        axes = {*kernel.shared, *stage.axes, *stage.reduced}
        reached[stage.buffer].add((stage.index, points([*kernel.shared, *stage.axes])))
        for load in stage.loads:
            reached[load.attrs["buffer"]].add((load.attrs["index"], points(axes & axes_of(load))))
    parts = [total(n for _, n in reached[x.name]) * x.dtype.itemsize for x in kernel.parameters]
    # Windows reach elements many times over.
    return total(min(pair, key=_typical_value) for pair in zip(parts, sizes, strict=True))


def _typical_value(dim: Dim) -> int:
    return evaluate(dim, {var.name: typical(var.expr) for var in variables(dim)})


def flops(kernel: Kernel) -> Dim:
    """Counts operations as is usual for models: two for a multiply-add, and one for anything else."""

    def count(roots: Iterable[Node]) -> int:
        return round(sum(share for node, share in shares(roots).items() if node.op in ELEMENTWISE))

    def step(stage: Stage) -> int:  # Decoding weights is not counted.
        return 2 if stage.is_contraction else len(stage.operands) + count(stage.operands)

    if kernel.condition is not None:
        return 0
    return points(kernel.shared) * total(
        points(stage.axes) * (count([stage.value]) + points(stage.reduced) * step(stage))
        for stage in kernel.stages
    )
