"""Lends a run the memory that it has to itself, on all devices. Between runs, all plans share it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from glasswork.execute.arena import rounded_up

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu
    from glasswork.ir.dtype import Array

T = TypeVar("T")

_MEMOS_KEPT = 256  # for each plan


class Lease:
    """Holds blocks that only ever grow, and what each plan has worked out from their addresses."""

    def __init__(self) -> None:
        self._blocks: dict[Hashable, Any] = {}
        self._memos: WeakKeyDictionary[object, dict[Hashable, Any]] = WeakKeyDictionary()
        self._staging: dict[tuple[Gpu, Hashable], Array] = {}  # No memo refers to these.

    def block(self, key: Hashable, nbytes: int, allocate: Callable[[int], T]) -> T:
        """Returns the block with that key, which has at least that size."""
        if key in self._blocks and self._blocks[key].nbytes < nbytes:
            del self._blocks[key]  # first, and with all that refers to it: there may be no room for both
            self._memos.clear()
        if key not in self._blocks:
            self._blocks[key] = allocate(nbytes)
        found: T = self._blocks[key]
        return found

    def staging(self, gpu: Gpu, key: Hashable, nbytes: int) -> Array:
        """Returns so many pinned bytes."""
        found = self._staging.get((gpu, key))
        if found is None or found.size < nbytes:
            found = self._staging[gpu, key] = gpu.allocate_pinned(rounded_up(nbytes))
        return found[:nbytes]

    def memo(self, owner: object, key: Hashable, make: Callable[[], T]) -> T:
        """Returns what `make` gives, for as long as the blocks stay. It must not refer to its owner."""
        found: T | None = self._memos.get(owner, {}).pop(key, None)
        found = make() if found is None else found
        memos = self._memos.setdefault(owner, {})
        memos[key] = found
        if len(memos) > _MEMOS_KEPT:
            del memos[next(iter(memos))]
        return found


class Pool:
    """Keeps the idle leases, and so their memory, for as long as any plan holds it."""

    def __init__(self) -> None:
        self._idle: list[Lease] = []  # Popping and appending are atomic.

    def take(self) -> Lease:
        try:
            return self._idle.pop()
        except IndexError:
            return Lease()

    def give_back(self, lease: Lease) -> None:
        self._idle.append(lease)


_pools: WeakValueDictionary[None, Pool] = WeakValueDictionary()


def shared_pool() -> Pool:
    return _pools.setdefault(None, Pool())
