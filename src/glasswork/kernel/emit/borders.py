"""Has a kernel's tasks fill the borders of its output, each an equal share, after their own work.

A convolution's halo is a few percent of its buffer. A step of its own would cost more in waiting for the
threads, or in a launch on a GPU, than in stores. There is nothing to choose, so borders have no tactic.
"""

from __future__ import annotations

from dataclasses import replace

from glasswork.ir.index import Dim, Var, ceil_div, product, stride, substitute, unflatten
from glasswork.kernel.emit.builder import LoopBuilder, Values
from glasswork.kernel.emit.coverage import Cut
from glasswork.kernel.emit.emitter import Nest, emit
from glasswork.kernel.estimates import CACHE_LINE, typical
from glasswork.kernel.kernel import Axis, Kernel, Stage, points
from glasswork.kernel.loops import Access, Loops, Store
from glasswork.kernel.tactic import StageTactic

_LONGEST_PIECE = 1024  # elements. A whole row of an image in one task would hold up the others.


def with_borders(loops: Loops, kernel: Kernel) -> Loops:
    if loops.then:  # Only the last launch is sure to have a task: the first may share out an empty sum.
        return replace(loops, then=with_borders(loops.then, kernel))
    builder = _BorderBuilder()
    for border in kernel.borders:
        if loops.thread is None:
            _fill_by_runs(border, loops.task, builder)
        else:
            _fill_by_threads(border, loops.task, loops.thread, builder)
    return replace(loops, body=(*loops.body, *builder.statements))


class _BorderBuilder(LoopBuilder):
    def name(self, stem: str) -> str:
        return super().name(f"border.{stem}")  # The stages' names came from another builder.


def _fill_by_runs(border: Stage, task: Var, builder: LoopBuilder) -> None:
    """Gives a task neighbouring pieces, which lie near its own results if the tasks go row by row."""
    line = CACHE_LINE // border.value.dtype.itemsize
    runs = [axis for axis in border.axes if stride(border.index, axis) == 1 and typical(axis.extent) >= line]
    sizes = {axis: _LONGEST_PIECE if axis in runs[:1] else 1 for axis in border.axes}
    counts = [ceil_div(axis.extent, size) for axis, size in sizes.items()]
    pieces = product(counts)
    first, end = (pieces * k // task.extent for k in (task.expr, task.expr + 1))

    def piece(step: Dim, _: Values) -> Values:
        number = builder.let("piece", [first + step], 0, pieces - 1)
        digits = zip(border.axes, unflatten(number, counts), strict=True)
        places = {x: builder.let("place", [k], 0, x.extent) if x in runs[:1] else k for x, k in digits}
        at = {x: k * sizes[x] for x, k in places.items()}
        stage, how, cuts = border.over((), ()), StageTactic(), {}
        for run in runs[:1]:
            left = builder.let("length", [_LONGEST_PIECE, run.extent - at[run]], 1, _LONGEST_PIECE)
            cuts[run.name] = Cut(run.extent, ceil_div(run.extent, _LONGEST_PIECE), places[run], at[run], left)
            part = Axis(run.name, left)
            at[run] += part.expr
            stage, how = border.over([part], ()), StageTactic(run.name, line)
        emit(Nest(stage.substituted(at), how, cuts), builder)
        return ()

    builder.loop("step", builder.let("pieces", [end - first], 0, pieces), (), piece)


def _fill_by_threads(border: Stage, task: Var, thread: Var, builder: LoopBuilder) -> None:
    """Fills a border so that neighbouring threads take neighbouring elements."""
    count, threads = points(border.axes), task.extent * thread.extent

    def element(step: Dim, _: Values) -> Values:
        number = step * threads + task.expr * thread.extent + thread.expr
        with builder.when([count - number]):
            inside = builder.let("element", [number], 0, count - 1)
            at = dict(zip(border.axes, unflatten(inside, [x.extent for x in border.axes]), strict=True))
            builder.add(Store(border.value, Access(border.buffer, substitute(border.index, at))))
        return ()

    builder.loop("step", ceil_div(count, threads), (), element)
