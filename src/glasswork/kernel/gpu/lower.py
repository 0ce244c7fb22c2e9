"""Lowers a kernel for a GPU, with a group of threads for each task and a barrier between stages.

Temporaries lie in shared memory as far as it goes, and then in scratch memory. Where the blocks cut a reduced
axis too, each task leaves a partial result there, and a second launch combines those in a fixed order:

    out[i] = f(sum(x[i, r] for r))      partial[c, i] = sum(x[i, 4096*c + r] for r)
                                        out[i] = f(sum(partial[c, i] for c))
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import gcd

from glasswork.errors import UnsupportedError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, bounds, ceil_div, flatten, grain, product, row_major, substitute
from glasswork.ir.node import Node, make
from glasswork.ir.op import Op
from glasswork.ir.target import GpuLimits
from glasswork.ir.types import Type
from glasswork.kernel.emit.lowering import Lowering, count_parts
from glasswork.kernel.footprint import ALIGNMENT, aligned, spelled_out, workspace_bytes
from glasswork.kernel.gpu.emit import accumulator, emit_for_group
from glasswork.kernel.gpu.group import Team, ThreadGroup
from glasswork.kernel.gpu.sorting import emit_group_sort
from glasswork.kernel.gpu.streams import simple_tactic
from glasswork.kernel.kernel import Axis, Kernel, Reduction, Stage, load, points
from glasswork.kernel.loops import Barrier, Loop, Loops, MemorySpace, Statement, Temporary, each_statement
from glasswork.kernel.tactic import StageTactic, Tactic, cuttable

_PARTIAL = "partial."


def lower_for_gpu(kernel: Kernel, tactic: Tactic, gpu: GpuLimits) -> Loops:
    if not gpu.has_float64:
        kernel = replace(kernel, stages=tuple(_without_float64(stage, gpu) for stage in kernel.stages))
    sizes = {axis: tactic.block.get(axis.name, "all") for axis in cuttable(kernel)}
    cut = {axis: size for axis, size in sizes.items() if size != "all" and count_parts(axis, size) != 1}
    if not cut:
        return _GroupLowering(kernel, tactic, gpu).run()
    (stage,), shared = kernel.stages, [axis.expr for axis in kernel.shared]
    assert stage.reduction is not None
    counts = [count_parts(axis, size) for axis, size in cut.items()]
    chunk, result = Axis("r0", product(counts)), stage.reduction.result
    strides = row_major([axis.extent for axis in (chunk, *kernel.shared)])

    number = flatten([axis.expr // size for axis, size in cut.items()], row_major(counts))
    partial = Stage(_PARTIAL, flatten([number, *shared], strides), result, (), stage.reduction)
    first = _GroupLowering(replace(kernel, stages=(partial,)), tactic, gpu, list(cut)).run()

    operand = load(_PARTIAL, flatten([chunk.expr, *shared], strides), result.dtype)
    combining = replace(stage, reduction=Reduction(stage.reduction.kind, (chunk,), (operand,)))
    rest = replace(kernel, stages=(combining,))
    second = _GroupLowering(rest, simple_tactic(rest, gpu), gpu).run()

    def whole(loops: Loops, then: Loops | None) -> Loops:
        temporaries = {**loops.temporaries, _PARTIAL: Temporary(result.dtype, 0)}
        nbytes = points([chunk, *kernel.shared]) * result.dtype.itemsize
        symbols = tuple(kernel.symbols)
        return replace(loops, symbols=symbols, temporaries=temporaries, scratch_bytes=nbytes, then=then)

    return whole(first, whole(second, None))


def _without_float64(stage: Stage, gpu: GpuLimits) -> Stage:
    """Narrows running sums to float32, and raises if the model itself computes in float64."""

    def narrowed(node: Node) -> Node:
        if node.op is Op.VALUE and stage.reduction:
            return make(Op.VALUE, name=node.attrs["name"], type=Type(accumulator(stage.reduction, gpu)))
        return ops.cast(node.inputs[0], node.dtype) if node.op is Op.CAST else node

    if any(node.dtype is DType.f64 and node.op is not Op.VALUE for node in stage.nodes):
        raise UnsupportedError("this device has no float64. Use float32, or another device.")
    return stage.transformed(narrowed)


def _closed(statement: Statement) -> Statement:
    """Ends each loop that holds a barrier with one.

    A driver that runs a group on one CPU core cuts the code at its barriers, and PoCL's aborts where threads
    go different ways on their way from the last barrier to the loop's test.
    """
    if not isinstance(statement, Loop) or Barrier() not in each_statement(statement.body):
        return statement
    body = tuple(map(_closed, statement.body))
    return replace(statement, body=body if body[-1] == Barrier() else (*body, Barrier()))


class _GroupLowering(Lowering):
    def __init__(self, kernel: Kernel, tactic: Tactic, gpu: GpuLimits, cut: Sequence[Var] = ()) -> None:
        """`cut` are the reduced axes of which a task has only a part."""
        super().__init__(kernel, tactic)
        self.group = ThreadGroup(self.builder, gpu, Var("thread.", 0, tactic.threads - 1), self.temporaries)
        self.axes = [*cut, *kernel.shared]
        self.pairs = list(zip(kernel.stages, tactic.stages, strict=True))
        spelled = zip(spelled_out(kernel).stages, tactic.stages, strict=True)
        self.shared_bytes = max(workspace_bytes(*pair, kernel.shared, tactic.threads) for pair in spelled)
        self.scratch = 0
        self.task = Var("task.", 0, 0)
        self.bases: dict[str, Dim] = {}  # where this task's part of each temporary starts
        self.starts: list[int] = []

    def run(self) -> Loops:
        self._emit_stages()
        body, starts = self._body(self.starts)
        return Loops(
            tuple(self.kernel.parameters),
            tuple(self.kernel.symbols),
            self.temporaries,
            self.scratch,
            self.task,
            tuple(map(_closed, body)),
            starts,
            self.group.thread,
            self.shared_bytes,
        )

    def _emit_stages(self) -> None:
        axes = self._in_task_order(self.axes)
        sizes = [self.tactic.block.get(axis.name, 1) for axis in axes]
        self.task = Var("task.", 0, product(map(count_parts, axes, sizes)) - 1)
        parts = self._parts(axes, sizes, self.task.expr)
        shared = [parts[axis][0] for axis in self.kernel.shared]
        for stage, how in self.pairs:
            if self.starts:
                self.group.barrier()
            self.starts.append(len(self.builder.statements))
            stage = stage.substituted({axis: at for axis, (_, at) in parts.items()})
            reduced = [parts[axis][0] if axis in parts else axis for axis in stage.reduced]
            if stage.buffer == _PARTIAL:  # Every step of the task's part has the same place there.
                stage = replace(stage, index=substitute(stage.index, dict.fromkeys(reduced, 0)))
            else:
                stage = self._place(stage, how, shared)
            self._for_group(stage.over((*shared, *stage.axes), reduced), how)

    def _for_group(self, stage: Stage, how: StageTactic) -> None:
        grains = {name: gcd(grain(cut.extent), grain(self.capacity[name])) for name, cut in self.cuts.items()}
        team = Team(self.group, stage, how, grains)
        if stage.is_sort:
            emit_group_sort(stage, how, team, lambda *what: (name := self._allocate(*what), self.bases[name]))
        else:
            emit_for_group(stage, how, team)

    def _allocate(self, name: str, dtype: DType, size: Dim) -> str:
        most = bounds(size)[1] * dtype.itemsize
        if most + ALIGNMENT <= self.group.gpu.shared_bytes - self.shared_bytes:
            self.temporaries[name], self.bases[name] = (
                Temporary(dtype, self.shared_bytes, MemorySpace.SHARED),
                0,
            )
            self.shared_bytes += aligned(max(1, int(most)))
        else:
            size = ceil_div(size, ALIGNMENT // dtype.itemsize) * (ALIGNMENT // dtype.itemsize)
            self.temporaries[name], self.bases[name] = Temporary(dtype, self.scratch), self.task.expr * size
            self.scratch += self.task.extent * size * dtype.itemsize
        return name

    def _reuse(self, name: str, spent: str) -> None:
        super()._reuse(name, spent)
        self.bases[name] = self.bases[spent]

    def _index(self, buffer: str, index: Dim) -> Dim:
        return self.bases.get(buffer, 0) + super()._index(buffer, index)
