"""Writes the file of weights: a header, and then each distinct buffer as the kernels read it, once.

A target's weights are packed by its own plans. If this machine cannot run those, the same loops are compiled
for one that it can run.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from typing import BinaryIO

import numpy as np

from glasswork.compiler.pipeline import compile_schedule, schedule_graph
from glasswork.devices.cpu.targets import find_target
from glasswork.engine.planner import SegmentPlan
from glasswork.execute.arena import aligned
from glasswork.execute.launcher import Linked
from glasswork.execute.weights import WeightStore
from glasswork.export.native.language import WORD
from glasswork.export.native.models import scramble
from glasswork.export.native.records import HEADER_WORDS
from glasswork.ir.dtype import Array
from glasswork.program.program import Program
from glasswork.program.slots import Home, Slot
from glasswork.schedule.plan import Plan

MAGIC = b"\x89GWWGHTS"
_PIECE_BYTES = 1 << 20  # that are checked at a time, so that a large table is never copied whole


@dataclass
class WeightBlock:
    """Describes one target's weights, as they lie in memory."""

    offsets: dict[Slot, int] = field(default_factory=dict)
    by_digest: dict[bytes, int] = field(default_factory=dict)
    extents: list[int] = field(default_factory=list)  # pairs of an offset in the file and a size
    nbytes: int = 0
    checksum: int = 0

    def append(self, start: int, array: Array) -> int:
        """Adds the buffer that lies there in the file, and returns its offset in memory."""
        offset, size = self.nbytes, aligned(array.size)
        if self.extents and sum(self.extents[-2:]) == start:
            self.extents[-1] += size
        else:
            self.extents += [start, size]
        for done in range(0, array.size, _PIECE_BYTES):
            piece = array[done : done + _PIECE_BYTES]
            words = np.pad(piece, (0, aligned(piece.size) - piece.size)).view(np.uint64)
            positions = np.arange(words.size, dtype=np.uint64) + (offset + done) // WORD
            self.checksum = (self.checksum + int(scramble(words, positions).sum())) % 2**64
        self.nbytes += size
        return offset


class WeightsWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._starts: dict[bytes, int] = {}  # in the file, by digest
        self.nbytes = file.write(bytes(WORD * HEADER_WORDS))

    def add(self, plan: SegmentPlan, block: WeightBlock) -> None:
        """Adds to the block what it lacks of the plan's weights, in the order of use."""
        if all(slot in block.offsets for slot in plan.program.main.slots(Home.WEIGHT, Home.PREPARED)):
            return
        place = plan.engine.place
        program = plan.program if place.can_run else _preparing_here(plan)
        store, code = WeightStore(plan.weights.files), Linked(program, {})
        for slot, array in store.provide(program, code, plan.weights.data, place.threads).items():
            if slot not in block.offsets:
                digest = hashlib.sha256(array.data).digest()
                if digest not in block.by_digest:
                    block.by_digest[digest] = block.append(self._start(digest, array), array)
                block.offsets[slot] = block.by_digest[digest]

    def finish(self) -> list[int]:
        """Writes the header, and returns its words."""
        header = (MAGIC + hashlib.sha256(b"".join(self._starts)).digest()).ljust(WORD * HEADER_WORDS, b"\0")
        self._file.seek(0)
        self._file.write(header)
        return [int(word) for word in np.frombuffer(header, np.int64)]

    def _start(self, digest: bytes, array: Array) -> int:
        if digest not in self._starts:
            self._starts[digest] = self.nbytes
            self.nbytes += self._file.write(array.data) + self._file.write(
                bytes(aligned(array.size) - array.size)
            )
        return self._starts[digest]


def _preparing_here(plan: SegmentPlan) -> Program:
    """Returns the plan's program with code for this machine in the routines that prepare its weights."""
    engine, compiled = plan.engine, plan.compiled
    target = replace(engine.place.target, cores=compiled.cores)
    scheduled = schedule_graph(plan.graph(), target, engine.gate(compiled.suited), plan.key.donated)
    here = replace(find_target("native"), has_fma=target.has_fma)  # so that it rounds as the target does
    program = compile_schedule(replace(scheduled, plan=Plan((), {})), here, engine.cache)
    return replace(program, main=compiled.program.main)
