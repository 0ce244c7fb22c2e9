"""Checks that a tactic is legal for a kernel, on a CPU or within the limits of a GPU."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from glasswork.ir.choices import Json, StaleChoiceError
from glasswork.ir.target import GpuLimits
from glasswork.kernel.footprint import spelled_out, staged_sizes, workspace_bytes
from glasswork.kernel.kernel import Kernel, Stage, is_packed_at_load, is_plain_load
from glasswork.kernel.tactic import StageTactic, Tactic, can_stream, cuttable, packable, parse, word_sizes

# A tactics file is data from anywhere, and these keep one from taking hours to compile or all of memory.
MAX_UNROLLED = 512
MAX_GPU_LANES = 16
MAX_STAGED = 128  # elements of an operand that one thread copies at a time


def decode(data: Json, kernel: Kernel, gpu: GpuLimits | None = None) -> Tactic:
    """Returns a legal tactic, or raises TacticsError if malformed and StaleChoiceError if unfit."""
    tactic = parse(data)
    check(tactic, kernel, gpu)
    return tactic


def check(tactic: Tactic, kernel: Kernel, gpu: GpuLimits | None = None) -> None:
    """Raises StaleChoiceError, with the reason, unless the tactic is legal on that GPU, or else on a CPU."""
    kernel, count = spelled_out(kernel) if gpu else kernel, len(kernel.stages)
    _require(len(tactic.stages) == count, f"the kernel has {count} stages, not {len(tactic.stages)}")
    shared = [axis.name for axis in kernel.shared]
    cut = shared + [axis.name for axis in cuttable(kernel) if gpu]
    _require_among([*tactic.block, *tactic.order], cut, "shared axis")
    _require(not (gpu and tactic.skip), "a GPU skips no keys")
    for stage, how in zip(kernel.stages, tactic.stages, strict=True):
        _check_stage(how, stage, kernel)
        _require(not how.stream or can_stream(kernel, stage), "only an elementwise output can be streamed")
        if gpu:
            _check_on_gpu(how, stage, kernel, tactic.threads, gpu)
        else:
            _require(not (how.threads or how.share or how.image), "it is a tactic for a GPU")
            _require((how.vector is None) == (how.lanes == 1), "a vector axis and several lanes go together")
        for axis in dict.fromkeys([*shared, *tactic.block]):
            size, width = tactic.block.get(axis, 1), how.width(axis)
            _require(size == "all" or size % width == 0, f"tiles of {width} do not fill the block of {axis}")


def _check_stage(how: StageTactic, stage: Stage, kernel: Kernel) -> None:
    kept = [axis.name for axis in (*kernel.shared, *stage.axes)]
    reduced = [axis.name for axis in stage.reduced]
    _require_among([*how.tile, *how.threads, *([how.vector] if how.vector else [])], kept + reduced, "axis")
    _require_among(how.order, kept, "axis to order")
    _require_among(how.split, reduced, "reduced axis")
    _require(prod(how.tile.values()) <= MAX_UNROLLED, f"a tile may hold at most {MAX_UNROLLED} copies")
    for axis, size in how.split.items():
        _require(size % how.width(axis) == 0, f"tiles of {how.width(axis)} do not fill a chunk of {axis}")
    for operand in how.pack:
        _require(operand in packable(stage), f"there is no operand {operand} to pack")
    for axis, size in how.dot.items():
        is_across = how.vector == axis or how.vector in reduced
        _require(
            word_sizes(kernel, stage).get(axis, 1) >= size in (2, 4) and not is_across,
            f"{size} steps of {axis} make no word",
        )
    if stage.reduction and stage.reduction.term is not None:
        _require(how.vector not in reduced, "a sum in blocks cannot lie across lanes")
        _require_among(how.split, reduced[: stage.reduction.blocks], "axis of blocks")
    _require(not how.defer or stage.reduction is not None, "only a reduction has an epilogue to defer")
    if stage.is_ordered:
        reorders = how.split or how.defer or how.vector in reduced or how.tile.keys() & reduced[:-1]
        _require(not reorders, "its steps must be taken in order")
    _require(not (stage.is_sort and (how.vector or how.tile)), "a sort takes one row at a time")


def _check_on_gpu(how: StageTactic, stage: Stage, kernel: Kernel, threads: int, gpu: GpuLimits) -> None:
    _require(threads <= gpu.max_threads, f"a group may have {gpu.max_threads} threads, not {threads}")
    _require(how.vector is not None or how.lanes == 1, "several lanes need a vector axis")
    _require(how.lanes <= MAX_GPU_LANES, f"a thread may have at most {MAX_GPU_LANES} lanes")
    elements = how.lanes * prod(how.tile.values())
    _require(elements <= MAX_UNROLLED, f"a thread's tile may hold at most {MAX_UNROLLED} elements")
    _require(not (how.defer or how.dot), "a GPU defers no epilogue, and has no dot products")
    _require(not (how.claim or how.stream), "a GPU claims no lines, and streams none")
    _require(not how.turn, "a GPU turns no weights")
    for operand in how.pack:
        _require(is_packed_at_load(kernel, stage, stage.operands[operand]), "a GPU packs only weights")
    _require(set(how.image) <= set(how.pack), "only a packed weight can be an image")
    for operand in how.share:
        can_share = stage.is_contraction and is_plain_load(stage.operands[operand])
        _require(can_share, f"there is no operand {operand} to share")
        staged = prod(staged_sizes(stage, how, operand, kernel.shared).values())
        _require(
            staged <= MAX_STAGED * threads, f"a thread may copy at most {MAX_STAGED} elements of a chunk"
        )
    if stage.is_scatter:
        _require(
            all(axis.name not in how.threads for axis in stage.reduced), "its steps must be taken in order"
        )
    needed = workspace_bytes(stage, how, kernel.shared, threads)
    _require(needed <= gpu.shared_bytes, f"a group has {gpu.shared_bytes} bytes to share, not {needed}")


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise StaleChoiceError(reason)


def _require_among(names: Iterable[str], known: list[str], what: str) -> None:
    for name in names:
        _require(name in known, f"the kernel has no {what} {name!r}")
