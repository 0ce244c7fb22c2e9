"""Gives a kernel the fewest and plainest axes, under names that a tactic can use.

    b1[768*a + b] = b0[8192*(b // 64) + 64*a + b % 64]      a < 128, b < 768
    b1[768*i2 + 64*i1 + i0] = b0[8192*i1 + 64*i2 + i0]      after splitting b

An axis is split where that removes a division, and two are merged where every index walks them as one.
Shared axes are then called i0, i1..., a stage's own j0, j1... and reduced ones r0, r1..., from the innermost
outward, so that a batch axis coming or going renames nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, permutations

from glasswork.ir.index import Dim, Division, Expr, Var, stride
from glasswork.ir.node import walk
from glasswork.kernel.estimates import typical_stride
from glasswork.kernel.kernel import Axis, Kernel, Stage, indices_in


def canonical(kernel: Kernel) -> Kernel:
    fresh = (f"_{n}" for n in count())
    shared, stages = _simplify(kernel.shared, kernel.stages, fresh)
    stages = tuple(_simplify_own(stage, fresh) for stage in stages)
    shared, stages = _rename(shared, stages, "i", [stages[-1].index])
    borders = tuple(_simplify_own(border, fresh) for border in kernel.borders)
    return replace(kernel, shared=shared, stages=stages, borders=borders)


def _simplify_own(stage: Stage, fresh: Iterator[str]) -> Stage:
    axes, (stage,) = _simplify(stage.axes, [stage], fresh)
    axes, (stage,) = _rename(axes, [stage], "j", [stage.index])
    count = stage.reduction.blocks if stage.reduction else 0
    blocks, reduced = stage.reduced[:count], stage.reduced[count:]
    if not stage.is_ordered:
        reduced, (stage,) = _simplify(reduced, [stage], fresh)
    guides = indices_in(walk(stage.operands))  # A scatter has none.
    reduced, (stage,) = _rename(reduced, [stage], "r", guides)
    blocks, (stage,) = _rename(blocks, [stage], "r", guides, first=len(reduced))
    return stage.over(axes, (*blocks, *reduced))


def _simplify(
    axes: Sequence[Var], stages: Sequence[Stage], fresh: Iterator[str]
) -> tuple[tuple[Var, ...], tuple[Stage, ...]]:
    # Splitting ends, since it shrinks an extent each time. It comes first, so the two cannot undo each other.
    for find in (_find_split, _find_merge):
        while change := find(axes, [index for stage in stages for index in stage.indices], fresh):
            values, added = change
            at = min(map(axes.index, values))
            axes = [*axes[:at], *added, *(axis for axis in axes[at:] if axis not in values)]
            stages = [stage.substituted(values) for stage in stages]
    return tuple(axes), tuple(stages)


_Change = tuple[Mapping[Var, Dim], Sequence[Var]]  # what old axes become, and the new axes


def _find_split(axes: Sequence[Var], indices: Sequence[Dim], fresh: Iterator[str]) -> _Change | None:
    for division in _divisions(indices):
        for axis in axes:
            step = stride(division.top, axis)
            if isinstance(step, int) and step > 0 and division.bottom % step == 0:
                inner = division.bottom // step
                if inner not in (1, axis.extent) and axis.extent % inner == 0:
                    high, low = Axis(next(fresh), axis.extent // inner), Axis(next(fresh), inner)
                    return {axis: high.expr * inner + low.expr}, (high, low)
    return None


def _find_merge(axes: Sequence[Var], indices: Sequence[Dim], fresh: Iterator[str]) -> _Change | None:
    strides = {axis: [stride(index, axis) for index in indices] for axis in axes}
    for outer, inner in permutations(axes, 2):
        pairs = zip(strides[outer], strides[inner], strict=True)
        if all(low is not None and high == low * inner.extent for high, low in pairs):
            both = Axis(next(fresh), outer.extent * inner.extent)
            return {outer: 0, inner: both.expr}, (both,)
    return None


def _divisions(indices: Sequence[Dim]) -> Iterator[Division]:
    pending = list(indices)
    for index in pending:
        for atom in index.atoms() if isinstance(index, Expr) else ():
            if isinstance(atom, Division):
                pending.append(atom.top)
                yield atom


def _rename(
    axes: Sequence[Var], stages: Sequence[Stage], letter: str, guides: Sequence[Dim], first: int = 0
) -> tuple[tuple[Var, ...], tuple[Stage, ...]]:
    """Orders the axes as the guides lie in memory, and numbers them."""
    ordered = sorted(axes, key=lambda axis: [-typical_stride(index, axis) for index in guides])
    named = tuple(Axis(f"{letter}{first + len(axes) - 1 - k}", axis.extent) for k, axis in enumerate(ordered))
    values = {old: new.expr for old, new in zip(ordered, named, strict=True)}
    return named, tuple(stage.substituted(values) if values else stage for stage in stages)
