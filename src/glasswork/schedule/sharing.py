"""Works out which axes the drafts of a group can share: those along which each reads the others in step."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import TypeAlias

from glasswork.ir.index import Dim, Division, Expr, Var, as_var, stride, variables
from glasswork.ir.node import Node
from glasswork.schedule.drafts import Draft

Shared: TypeAlias = "Mapping[Draft, tuple[Var, ...]]"  # each draft's own variables for the shared axes


def with_whole_runs(draft: Draft, producers: Container[Node]) -> Draft:
    """Splits each axis along which the draft reads at `axis // d`, so that it can share the runs of `d`."""
    if draft.reduction and draft.reduction.ordered:
        return draft
    for axis in draft.axes:
        entries = [at for value, index in draft.reads if value in producers for at in index]
        moving = [at for at in entries if at is not None and axis in variables(at)]
        runs = {d for at in moving if isinstance(d := _divisor(at, axis), int) and axis.extent % d == 0}
        if len(runs) == 1 and all(stride(at, axis) is None for at in moving):
            return with_whole_runs(draft.split(axis, *runs), producers)
    return draft


def joined(shared: Shared, producer: Draft, weights: Container[Node]) -> dict[Draft, tuple[Var, ...]] | None:
    """Returns the group with the producer added. Only the first, or one under a window, may cost axes."""
    padded = (
        at
        for at, n, whole in zip(producer.index, producer.shape, producer.target.shape, strict=True)
        if n != whole
    )
    rows = set(producer.axes) - _columns(producer, weights) - variables(*padded)
    matches = [set(rows) for _ in next(iter(shared.values()))]
    for reader, axes in shared.items():
        for value, index in reader.reads:
            if value is producer.target:
                for axis, found in zip(axes, matches, strict=True):
                    found &= in_step(producer, index, axis)
    kept = [k for k, found in enumerate(matches) if len(found) == 1]
    if len(shared) > 1 and len(kept) < len(matches) and not _is_under_window(shared, producer.target):
        return None
    narrowed = {draft: tuple(axes[k] for k in kept) for draft, axes in shared.items()}
    return narrowed | {producer: tuple(matches[k].pop() for k in kept)}


def in_step(producer: Draft, index: Sequence[Dim | None], axis: Var) -> set[Var]:
    """Returns the producer's axes that a read at `index` walks point for point with the reader's `axis`."""
    same = [own for own, at in zip(producer.index, index, strict=True) if at == axis.expr]
    return {own for own in map(as_var, same) if own and own.last == axis.last}


def _divisor(at: Dim, axis: Var) -> Dim | None:
    """Returns the `d` of an index that is `axis // d`."""
    divisions = [atom for atom in at.atoms() if isinstance(atom, Division)] if isinstance(at, Expr) else []
    return next((atom.bottom for atom in divisions if at == axis.expr // atom.bottom), None)


def _columns(draft: Draft, weights: Container[Node]) -> frozenset[Var]:
    """Returns the axes that only a product's weights have. A task for each would reread the input."""
    theirs = [at for read in draft.factors if read.value in weights for at in read.known]
    others = [at for read in draft.factors if read.value not in weights for at in read.known]
    return variables(*theirs) - variables(*others)


def _is_under_window(shared: Shared, value: Node) -> bool:
    """Tells whether some index into the value moves with a shared axis and a reduced one together."""
    return any(
        not variables(at).isdisjoint(axes) and not variables(at).isdisjoint(reader.reduction.axes)
        for reader, axes in shared.items()
        for read in reader.reads
        if read.value is value and reader.reduction
        for at in read.known
    )
