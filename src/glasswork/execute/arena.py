"""Gives each of a plan's intermediate buffers a place in one block, reusing memory as soon as it is dead.

Places are worked out in numbers for each set of sizes, so a symbolic plan takes what a call needs.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

from glasswork.support.memory import ALIGNMENT

T = TypeVar("T", bound=Hashable)


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def rounded_up(nbytes: int) -> int:
    """Rounds a size that varies up by an eighth at most, or to a page, so that neighbours share a layout."""
    unit = 1 << max(12, nbytes.bit_length() - 4)
    return -(-nbytes // unit) * unit


def plan_arena(uses: Sequence[Sequence[T]], sizes: Mapping[T, int]) -> tuple[dict[T, int], int]:
    """Returns each buffer's offset, and the arena's size. `uses` lists the buffers that each step touches.

    A buffer takes the lowest gap that fits, which tends to be memory that is still in the cache.
    """
    last_use = {buffer: number for number, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[T, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last use, by start
    total = 0
    for number, buffers in enumerate(uses):
        live = [block for block in live if block[2] >= number]
        for buffer in buffers:
            if buffer not in offsets:
                size = aligned(sizes[buffer])
                offsets[buffer] = start = _lowest_gap(live, size)
                insort(live, (start, start + size, last_use[buffer]))
                total = max(total, start + size)
    return offsets, total


def _lowest_gap(live: Sequence[tuple[int, int, int]], size: int) -> int:
    at = 0
    for start, end, _ in live:
        if start - at >= size:
            break
        at = max(at, end)
    return at
