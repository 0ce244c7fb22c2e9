"""A module's parameters and buffers as weights: packed once, and again after any write.

A tensor's version counter would not do. It misses writes through `.data` and `.numpy()`, fused optimisers and
batch norm's statistics, and inference tensors have none. But all of those ask the storage for a pointer to
write through, which clears a flag that is set here (storages.py).
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import torch

from glasswork.engine.weights import WeightSet
from glasswork.support.console import warn
from glasswork.support.lock import compiling
from glasswork.support.wording import listing
from glasswork.torch.sharing import AliasFinder, holders
from glasswork.torch.storages import is_flagged, set_flag
from glasswork.torch.tensors import memory_order, read_in_place

# A weight that has changed before this many calls in a row is not worth packing ahead of them.
_PATIENCE = 3

_address: Callable[[torch.Tensor], int] = torch.Tensor.const_data_ptr  # `data_ptr` counts as a write.


class _Watch:
    """Stands for a storage's contents. It dies with the storage, or when that is found to be written to."""

    count = 0  # of all that were ever made

    def __init__(self) -> None:
        _Watch.count += 1
        self.number = _Watch.count


_watches: weakref.WeakKeyDictionary[torch.UntypedStorage, _Watch] = weakref.WeakKeyDictionary()
# All graphs that read the same weights share their packed forms. An entry goes with any of its watches.
_sets: dict[frozenset[Hashable], TorchWeights] = {}


class TorchWeights(WeightSet):
    """Some tensors' contents. It holds no tensor, so it may be read only during a call that passes them."""

    is_guest = True  # Dynamo gives all the modules of a class one graph.

    def __init__(self, tensors: Mapping[str, torch.Tensor], lifelines: Sequence[weakref.ref[_Watch]]) -> None:
        super().__init__()
        self.data |= {name: read_in_place(tensor, memory_order(tensor)) for name, tensor in tensors.items()}
        self._lifelines = lifelines


class _Found(NamedTuple):
    weights: weakref.ref[TorchWeights]
    watches: Mapping[int, weakref.ref[_Watch]]  # by position among the candidates
    positions: frozenset[int]
    unwatched: Mapping[int, tuple[int, int]]  # the holders of each, which is tried again when they are fewer
    as_of: int  # `_Watch.count`. While that stands, no flag has been cleared and then set again.


class WeightCandidates:
    """The inputs of a piece that are parameters or buffers. Each module that calls it brings its own."""

    def __init__(self, names: Sequence[str], is_training: bool) -> None:
        self._names, self._is_training = names, is_training
        self._found: dict[tuple[int, ...], _Found] = {}  # by the tensors' addresses
        self._restless: set[int] = set()
        self._changes_in_a_row = 0
        self._has_warned = False

    def find(self, tensors: Sequence[torch.Tensor]) -> tuple[TorchWeights, frozenset[int]]:
        """Returns the tensors that serve as weights in this call, with their positions. Others are inputs."""
        found = self._found.get(tuple(map(_address, tensors)))
        if (
            found is not None
            and found.as_of == _Watch.count
            and (weights := found.weights()) is not None
            and all(map(is_flagged, map(tensors.__getitem__, found.positions)))
            and all(holders(tensors[k]) >= before for k, before in found.unwatched.items())
        ):
            self._changes_in_a_row = 0
            return weights, found.positions
        with compiling:
            return self._find_anew(tensors)

    def _find_anew(self, tensors: Sequence[torch.Tensor]) -> tuple[TorchWeights, frozenset[int]]:
        aliases = AliasFinder(self._is_training)
        seen = {k: _watch(tensor, aliases) for k, tensor in enumerate(tensors) if k not in self._restless}
        self._note_changes()
        watches = {k: watch for k, watch in seen.items() if watch and k not in self._restless}
        unwatched = {k: holders(tensors[k]) for k, watch in seen.items() if watch is None}
        self._warn_of([self._names[k] for k in unwatched])
        key = frozenset((self._names[k], watch.number, _view(tensors[k])) for k, watch in watches.items())
        if (weights := _sets.get(key)) is None:
            lifelines = [weakref.ref(watch, lambda _: _sets.pop(key, None)) for watch in watches.values()]
            weights = _sets[key] = TorchWeights({self._names[k]: tensors[k] for k in watches}, lifelines)
        alive = {k: weakref.ref(watch) for k, watch in watches.items()}
        found = _Found(weakref.ref(weights), alive, frozenset(watches), unwatched, _Watch.count)
        # An input may be at another address in every call, so only the latest are kept for these weights.
        others = {where: x for where, x in self._found.items() if x.weights() not in (None, weights)}
        self._found = others | {tuple(map(_address, tensors)): found}
        return weights, found.positions

    def _note_changes(self) -> None:
        changed = {k for found in self._found.values() for k, watch in found.watches.items() if not watch()}
        self._changes_in_a_row = self._changes_in_a_row + 1 if changed else 0
        if self._changes_in_a_row >= _PATIENCE:
            self._restless |= changed

    def _warn_of(self, unwatched: Sequence[str]) -> None:
        if unwatched and not self._has_warned:
            self._has_warned = True
            warn(
                f"the memory of {listing(unwatched, most=3)} may be shared with an array or a process, "
                "which could write to it unseen. Such a weight is packed on every call, which is slower. "
                "`weight.data = weight.data.clone()` gives it memory of its own."
            )


def _watch(tensor: torch.Tensor, aliases: AliasFinder) -> _Watch | None:
    """Returns the storage's watch, which lasts until a write, or None if a write could go unseen."""
    storage = tensor.untyped_storage()
    if storage in _watches and is_flagged(tensor):
        return _watches[storage]
    _watches.pop(storage, None)
    if not aliases.make_private(tensor):
        return None
    set_flag(tensor)
    if not is_flagged(tensor):
        return None
    watch = _watches[storage] = _Watch()
    return watch


def _view(tensor: torch.Tensor) -> Hashable:
    """Returns a key for which of its storage's bytes the tensor covers, and how it reads them."""
    return _address(tensor), tensor.dtype, tensor.shape, tensor.stride()
