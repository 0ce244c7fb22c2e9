"""Lowers a kernel and its tactic to Loops for a CPU.

Whatever a tactic asks for beyond tiles is rewritten as more stages, which the one emitter then handles like
any other:

    pack      a copy before the contraction
    defer     the reduction into a temporary, then the epilogue
    split     the same, with the temporary cleared first and each chunk added to it
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import gcd, prod

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import (
    Dim,
    Var,
    bounds,
    ceil_div,
    flatten,
    product,
    row_major,
    stride,
    substitute,
    variables,
)
from glasswork.ir.node import Node, elementwise
from glasswork.ir.op import Op
from glasswork.kernel.blocks import block_step
from glasswork.kernel.cpu.keys import Parts, keys_in_chunk, keys_in_sight
from glasswork.kernel.cpu.masks import horizon
from glasswork.kernel.cpu.prefetch import (
    Lookahead,
    Places,
    next_lines,
    next_rows,
    next_squares,
    result_lines,
)
from glasswork.kernel.emit.builder import Values
from glasswork.kernel.emit.coverage import Cut
from glasswork.kernel.emit.emitter import Nest, emit
from glasswork.kernel.emit.lowering import Lowering, count_parts
from glasswork.kernel.emit.sorting import emit_sort
from glasswork.kernel.emit.values import Evaluator, Point
from glasswork.kernel.estimates import interleaved_copies
from glasswork.kernel.kernel import Kernel, Reduction, Role, Stage, codes_of, indices_in, is_plain_load, load
from glasswork.kernel.loops import Loops
from glasswork.kernel.packing import packing, transposed_axis, with_operand
from glasswork.kernel.tactic import Size, StageTactic, Tactic


class CpuLowering(Lowering):
    def __init__(self, kernel: Kernel, tactic: Tactic) -> None:
        super().__init__(kernel, tactic)
        self.streamed = {x.buffer for x, how in zip(kernel.stages, tactic.stages, strict=True) if how.stream}
        self.longest: dict[Var, Dim] = {}  # for each length that a task works out, the most that it can be

    def run(self) -> Loops:
        axes = [*self._in_task_order(self.kernel.shared), *filter(None, [self.kernel.chunk])]
        sizes = [self.tactic.block.get(axis.name, 1) for axis in axes]
        counts = list(map(count_parts, axes, sizes))
        task = Var("task.", 0, product(counts) - 1)
        parts = self._parts(axes, sizes, task.expr)
        shared = [parts[axis][0] for axis in self.kernel.shared]
        if chunk := self.kernel.chunk:  # No stage loops over it.
            own, at = parts[chunk]
            parts[chunk] = own, substitute(at, {own: 0})
        whole, kernel = {axis: at for axis, (_, at) in parts.items()}, self._with_own_keys(parts)
        cut = [
            (axis, size)
            for axis, size, n in zip(axes, sizes, counts, strict=True)
            if size != "all" and n != 1
        ]
        starts = []
        for k, (stage, how) in enumerate(zip(kernel.stages, self.tactic.stages, strict=True)):
            starts.append(len(self.builder.statements))
            rows = next_rows(kernel, k, how, cut[::-1]) if how.prefetch else []
            stage = self._place(stage.substituted(whole), how, shared)
            ahead = [(buffer, substitute(index, whole)) for buffer, index in rows]
            self._stage(replace(stage, axes=(*shared, *stage.axes)), how, ahead)
        parameters, symbols = tuple(self.kernel.parameters), tuple(self.kernel.symbols)
        return Loops(parameters, symbols, self.temporaries, self.scratch, task, *self._body(starts))

    def _with_own_keys(self, parts: Parts) -> Kernel:
        """Returns the kernel over only the keys that this task needs."""
        kernel, keys = self.kernel, None
        if kernel.chunk:
            keys = keys_in_chunk(kernel, parts[kernel.chunk][1], kernel.chunk.extent, self.builder)
        elif self.tactic.skip and (last_seen := horizon(kernel)):
            lanes = self.tactic.stages[-1].lanes
            keys = keys_in_sight(kernel, last_seen, parts, lanes, self.builder, self._scalar)
        if keys is None:
            return kernel
        self.longest = dict.fromkeys(variables(keys.length), keys.keys)
        return keys.narrowed(kernel)

    def _scalar(self, stage: Stage, how: StageTactic) -> Node:
        """Emits a stage that has one result, and returns that."""
        buffer = self._allocate(self.builder.name("scalar"), stage.value.dtype, 1)
        self._emit(replace(stage, buffer=buffer), how)
        return Evaluator(self.builder).value(load(buffer, 0, stage.value.dtype), Point({}))

    def _allocate(self, name: str, dtype: DType, size: Dim) -> str:
        return super()._allocate(name, dtype, substitute(size, self.longest))

    def _block(self, axis: Var, size: Size, number: Dim) -> tuple[Var, Dim]:
        """Shares a symbolic extent out evenly, since a few rows left over would read all the weights."""
        count = count_parts(axis, size)
        if isinstance(count, int) or size == "all":
            return self._part(axis, size, number)
        step = gcd(size, block_step(self.kernel, axis, self.tactic.stages))
        if size == step:
            return self._part(axis, size, number)
        let, name = self.builder.let, axis.name
        tiles = let(f"{name}.tiles", [ceil_div(ceil_div(axis.extent, step), count)], 1, size // step)
        start = step * let(f"{name}.first", [tiles * number], 0, ceil_div(axis.extent, step) - 1)
        length = let(f"{name}.length", [step * tiles, axis.extent - start], 1, size)
        return self._record(axis, Cut(axis.extent, count, number, start, length), size)

    def _stage(self, stage: Stage, how: StageTactic, ahead: Places) -> None:
        reduction = stage.reduction
        if stage.is_sort:
            emit_sort(stage, self.builder, self._allocate)
            return
        if reduction is None:
            if how.prefetch:
                ahead = ahead or next_squares(stage, how) or next_lines(stage, how)
            self._emit(stage, how, ahead)
            return
        claims = result_lines(self.kernel, stage, how) if how.claim else []
        if not (how.split or how.defer):
            self._nest(stage, how, claims)
            return
        partial = self._partial_results(stage, reduction, how)
        plain = _tactic_without_reduction(how, stage)
        store = Stage(partial.attrs["buffer"], partial.attrs["index"], reduction.result, stage.axes)
        if how.split:
            self._nest(replace(store, value=ops.identity(reduction.kind, partial.dtype)), plain)
            total = elementwise(reduction.kind, partial, ops.cast(reduction.result, partial.dtype))
            self._chunks(replace(store, value=total, reduction=reduction), how, how.split)
        else:
            self._nest(replace(store, reduction=reduction), how, claims)
        result = ops.cast(partial, reduction.result.dtype)
        epilogue = replace(stage, reduction=None).transformed(lambda x: result if x.op is Op.VALUE else x)
        if how.vector and (along := transposed_axis(stage, stage.axes, how.vector, how.lanes)):
            self._nest(epilogue, StageTactic(along.name, how.lanes, {how.vector: how.lanes}, (along.name,)))
        else:
            self._nest(epilogue, _with_rows_interleaved(plain, how, epilogue))

    def _partial_results(self, stage: Stage, reduction: Reduction, how: StageTactic) -> Node:
        dtype = reduction.result.dtype
        if how.split and dtype.is_float and reduction.kind is Op.ADD and not stage.is_contraction:
            dtype = DType.f64  # so that the error of a long sum is that of one chunk
        axes = sorted(stage.axes, key=lambda axis: axis.name == how.vector)
        shape = self._extents(axes)
        name = self._allocate(self.builder.name("partial"), dtype, product(shape))
        return load(name, flatten([axis.expr for axis in axes], row_major(shape)), dtype)

    def _chunks(self, stage: Stage, how: StageTactic, split: Mapping[str, int]) -> None:
        axis = next((axis for axis in stage.reduced if axis.name in split), None)
        if axis is None:
            self._nest(stage, how)
            return
        others = {name: size for name, size in split.items() if name != axis.name}

        def chunk(number: Dim, _: Values) -> Values:
            local, at = self._part(axis, split[axis.name], number)
            reduced = [local if old == axis else old for old in stage.reduced]
            self._chunks(stage.substituted({axis: at}).over(stage.axes, reduced), how, others)
            del self.cuts[axis.name], self.capacity[axis.name]
            return ()

        self.builder.loop(f"{axis.name}.chunk", count_parts(axis, split[axis.name]), (), chunk)

    def _nest(self, stage: Stage, how: StageTactic, claims: Places = ()) -> None:
        ahead = list(self._lookahead(stage, how)) if how.prefetch and stage.is_contraction else []
        for number in how.pack:
            operand = stage.operands[number]
            if self.kernel.buffer(codes_of(operand).attrs["buffer"]).role is not Role.PACKED:
                name = self.builder.name("packed")
                packed = packing(name, operand, stage.axes, stage.reduced, how, self.capacity)
                self._allocate(name, operand.dtype, packed.size)
                self._emit(packed.copy, packed.how)
                stage = with_operand(stage, number, packed.load)
        self._emit(stage, how, ahead, claims)

    def _lookahead(self, stage: Stage, how: StageTactic) -> Iterator[tuple[str, Dim]]:
        lookahead = Lookahead(stage, how, self.capacity, {x: cut.extent for x, cut in self.cuts.items()})
        codes = [codes_of(x) for x in stage.operands]
        loads = {k: self.kernel.buffer(x.attrs["buffer"]) for k, x in enumerate(codes) if is_plain_load(x)}
        has_weights = any(buffer.role is Role.PACKED for buffer in loads.values())
        for number, buffer in loads.items():
            if buffer.role is Role.PACKED:
                yield from lookahead.next_panel(codes[number], buffer.size)
            elif buffer.role is Role.TEMPORARY:
                continue
            elif has_weights:
                is_in_place = buffer.role is Role.INPUT and number not in how.pack
                yield from lookahead.next_run(codes[number]) if is_in_place else ()
            elif number in how.pack:
                yield from lookahead.next_source(codes[number])
            else:
                yield from lookahead.next_page(codes[number])
                yield from lookahead.next_tile(codes[number]) if len(self.kernel.stages) == 1 else ()

    def _emit(self, stage: Stage, how: StageTactic, ahead: Places = (), claims: Places = ()) -> None:
        ahead = [place for place in ahead if place[0] not in self.streamed]  # Their lines belong in no cache.
        # Prefetches are dealt out to the unrolled steps.
        rolled = None if ahead else _with_sum_rolled(how, stage)
        emit(Nest(stage, how, self.cuts, ahead, claims, rolled), self.builder)


def _with_sum_rolled(how: StageTactic, stage: Stage) -> StageTactic | None:
    """Returns the tactic with its sum not unrolled, if unrolling saves nothing but the loop's instructions.

    A symbolic axis has a remainder for each binary digit, and unrolled they would be most of the code.
    """
    vector = how.vector_among(stage.axes)
    if not stage.is_contraction or not stage.reduced or vector is None or how.dot or stage.term is not None:
        return None
    axis = stage.reduced[-1]
    if bounds(axis.extent)[1] <= how.width(axis.name) or not all(map(is_plain_load, stage.operands)):
        return None
    for index in indices_in(stage.operands):
        step = stride(index, axis)
        if step is None or (step == 1 and vector in variables(index)):  # Steps share a division or a load.
            return None
    return replace(how, tile={name: size for name, size in how.tile.items() if name != axis.name})


def _tactic_without_reduction(how: StageTactic, stage: Stage) -> StageTactic:
    """Returns the tactic for a pass over a reduction's results: its vectors, and no other unrolling."""
    if how.vector is None or how.vector not in (axis.name for axis in stage.axes):
        return StageTactic()
    return StageTactic(how.vector, how.lanes, {how.vector: how.tile.get(how.vector, 1)}, (how.vector,))


def _with_rows_interleaved(plain: StageTactic, how: StageTactic, epilogue: Stage) -> StageTactic:
    """Adds rows to the tile, as polynomials need more copies. They divide the reduction's tile's rows."""
    tile, copies = dict(plain.tile), interleaved_copies(epilogue)
    for name in (axis.name for axis in epilogue.axes if plain.vector not in (None, axis.name)):
        wanted = copies // prod(tile.values())
        if rows := [n for n in range(2, wanted + 1) if how.tile.get(name, 1) % n == 0]:
            tile[name] = rows[-1]
    return replace(plain, tile=tile)
