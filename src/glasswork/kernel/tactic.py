"""Defines the tactic, a small record of how a kernel is computed that names axes but no extents.

The shared axes are cut into blocks, and each block is a task for one thread. A task runs the stages in turn.
A stage walks its part in tiles, and a tile is unrolled into registers. Any size is legal for any extent:
what is left over runs as a smaller tile.

On a GPU a task is a group of threads, and each thread has one of several tiles that lie side by side.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from math import prod
from typing import Literal, TypeAlias

from glasswork.errors import TacticsError
from glasswork.ir.choices import Json
from glasswork.ir.index import Var, stride
from glasswork.kernel.kernel import Kernel, Role, Stage, is_plain_load, loads_in

Size: TypeAlias = "int | Literal['all']"

LANES = (1, 2, 4, 8, 16, 32, 64)
MAX_SIZE = 1 << 24  # A larger block or chunk could take all of memory.


@dataclass(frozen=True)
class StageTactic:
    vector: str | None = None  # the axis that lies across a register's lanes
    lanes: int = 1
    tile: Mapping[str, int] = field(default_factory=dict)  # copies per axis; whole vectors on `vector`
    order: tuple[str, ...] = ()  # of the loops over tiles, outermost first; axes left out go outside
    split: Mapping[str, int] = field(default_factory=dict)  # reduces these axes in chunks, one after another
    pack: tuple[int, ...] = ()  # operands to copy into reading order: weights at load, others in each task
    turn: bool = False  # copies the weights that the epilogue would gather into reading order, at load
    prefetch: bool = False  # asks the caches for what comes next: a panel of weights, rows, or squares
    claim: bool = False  # each tile of a reduction first asks for the lines that it will store
    stream: bool = False  # stores an output past the caches
    defer: bool = False  # runs the epilogue as a loop of its own, instead of on the tile's registers
    # Neighbours that each lane takes as one word: steps of a dot product, or narrow results to store.
    dot: Mapping[str, int] = field(default_factory=dict)
    # Only on a GPU:
    threads: Mapping[str, int] = field(default_factory=dict)  # side by side along each axis, a tile for each
    share: tuple[int, ...] = ()  # operands that the group copies to shared memory, a chunk at a time
    image: tuple[int, ...] = ()  # packed weights to keep as 2-D images, where the device can

    def vector_among(self, axes: Iterable[Var]) -> Var | None:
        return next((axis for axis in axes if axis.name == self.vector), None)

    def width(self, axis: str) -> int:
        """Returns the elements that a tile covers along an axis, or on a GPU the tiles of all the threads."""
        each = self.lanes if axis == self.vector else self.dot.get(axis, 1)
        return self.tile.get(axis, 1) * each * self.threads.get(axis, 1)


@dataclass(frozen=True)
class Tactic:
    stages: tuple[StageTactic, ...]
    block: Mapping[str, Size] = field(default_factory=dict)  # a task's part of each shared axis, else 1
    order: tuple[str, ...] = ()  # of the tasks, outermost first; axes left out go outside
    skip: bool = False  # leaves out the keys that a causal mask hides from all of a task's rows

    @property
    def threads(self) -> int:
        """Returns the number of threads in a group. Some of them sit out a stage that has fewer."""
        return max(prod(how.threads.values()) for how in self.stages)


def encode(tactic: Tactic) -> Json:
    """Returns the tactic as JSON, without the parts that have their default values."""
    stages = [_without_defaults(stage, StageTactic()) for stage in tactic.stages]
    return _without_defaults(tactic, Tactic(())) | {"stages": stages}


def parse(data: Json) -> Tactic:
    """Returns the tactic that `encode` wrote, which may fit no kernel. Raises TacticsError if malformed."""
    parts = _record(data, _TACTIC_PARTS)
    stages = tuple(StageTactic(**_record(stage, _STAGE_PARTS)) for stage in parts.pop("stages", ()))
    return Tactic(stages, **parts)


def can_stream(kernel: Kernel, stage: Stage) -> bool:
    return stage.reduction is None and kernel.buffer(stage.buffer).role is Role.OUTPUT


def packable(stage: Stage) -> list[int]:
    """Returns the operands that a tactic may pack."""
    loads = [loads_in(x) for x in stage.operands] if stage.is_contraction else []
    return [k for k, each in enumerate(loads) if each and all(map(is_plain_load, each))]


def word_sizes(kernel: Kernel, stage: Stage) -> dict[str, int]:
    """Returns the axis along which a `dot` may take neighbours, and how many of them fit 32 bits.

    That is a contraction's innermost sum, or the axis along which narrow results lie side by side.
    """
    if reduction := stage.reduction:
        has_words = stage.is_contraction and (reduction.accumulator.bits == 32 or reduction.in_halves)
        axes = stage.reduced[reduction.blocks :][-1:] if has_words else ()
        return {axis.name: 32 // max(x.dtype.bits for x in stage.operands) for axis in axes}
    is_output = kernel.buffer(stage.buffer).role is Role.OUTPUT and stage.value.dtype.is_integer
    axes = tuple(x for x in (*kernel.shared, *stage.axes) if is_output and stride(stage.index, x) == 1)
    return {axis.name: 32 // stage.value.dtype.bits for axis in axes[-1:]}


def cuttable(kernel: Kernel) -> tuple[Var, ...]:
    """Returns the reduced axes that a GPU may cut into blocks, whose results a second launch combines."""
    (stage, *others) = kernel.stages
    return () if others or stage.is_ordered or stage.axes else stage.reduced


def _without_defaults(record: Tactic | StageTactic, blank: Tactic | StageTactic) -> dict[str, Json]:
    parts = {part.name: getattr(record, part.name) for part in fields(record)}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in parts.items()
        if value != getattr(blank, name)
    }


def _is_size(value: Json) -> bool:
    return type(value) is int and 1 <= value <= MAX_SIZE


def _is_set_of(kind: type, value: Json) -> bool:
    return isinstance(value, list) and all(type(x) is kind for x in value) and len(set(value)) == len(value)


_AXES = (lambda v: _is_set_of(str, v), "a list of distinct axes")
_FLAG = (lambda v: isinstance(v, bool), "true or false")
_SIZES = (lambda v: isinstance(v, dict) and all(map(_is_size, v.values())), "a positive size for each axis")
_OPERANDS = (lambda v: _is_set_of(int, v) and set(v) <= {0, 1}, "a list of the operands 0 and 1")
_TACTIC_PARTS = {
    "stages": (lambda v: isinstance(v, list), "a list"),
    "block": (
        lambda v: isinstance(v, dict) and all(size == "all" or _is_size(size) for size in v.values()),
        'a positive size or "all" for each axis',
    ),
    "order": _AXES,
    "skip": _FLAG,
}
_STAGE_PARTS = {
    "vector": (lambda v: v is None or (isinstance(v, str) and v != ""), "an axis"),
    "lanes": (lambda v: type(v) is int and v in LANES, f"one of {LANES}"),
    "tile": _SIZES,
    "order": _AXES,
    "split": _SIZES,
    "pack": _OPERANDS,
    "turn": _FLAG,
    "prefetch": _FLAG,
    "claim": _FLAG,
    "stream": _FLAG,
    "defer": _FLAG,
    "dot": _SIZES,
    "threads": (
        lambda v: isinstance(v, dict) and all(_is_size(n) and n.bit_count() == 1 for n in v.values()),
        "a power of two for each axis",
    ),
    "share": _OPERANDS,
    "image": _OPERANDS,
}


def _record(data: Json, parts: Mapping[str, Json]) -> dict[str, Json]:
    if not isinstance(data, dict):
        raise TacticsError(f"expected an object, but found {data!r}.")
    for name, value in data.items():
        if name not in parts:
            raise TacticsError(f"there is no part {name!r}. The parts are {', '.join(parts)}.")
        is_valid, expected = parts[name]
        if not is_valid(value):
            raise TacticsError(f"{name!r} must be {expected}, but is {value!r}.")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in data.items()}
