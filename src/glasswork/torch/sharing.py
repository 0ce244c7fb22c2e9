"""Finds out whether something may already hold a pointer through which it could write to a tensor.

A storage's flag is cleared when a pointer is taken, not when it is used. So the flag says nothing about an
array that was made earlier, by `.numpy()` or DLPack, nor about memory that PyTorch did not allocate.
"""

from __future__ import annotations

import gc
import mmap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from glasswork.support.memory import address
from glasswork.support.system.pages import privately_mapped_files
from glasswork.torch.storages import owns_memory


def holders(tensor: torch.Tensor) -> tuple[int, int]:
    """Returns how many other tensors use its storage, and how many references C++ has to the tensor."""
    users = torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)
    return users - 2, tensor._use_count() - 1  # One user is the storage's Python object.


class AliasFinder:
    """Looks through the process, at most once and only if a tensor's reference counts leave a doubt."""

    def __init__(self, is_training: bool) -> None:
        self._held_by_call = _held_by_a_function() if is_training else 0

    def make_private(self, tensor: torch.Tensor) -> bool:
        """Returns whether every write has to ask the storage. It moves a checkpoint out of its file."""
        if self._may_be_exported(tensor):
            return False
        if owns_memory(tensor):
            return True
        where, storage = tensor.const_data_ptr(), tensor.untyped_storage()
        if not any(where in x for x in self._private_files) or any(where in x for x in self._python_maps):
            return False
        storage._swap_data_ptr_(storage.clone())  # Pages that are mapped would follow a change to the file.
        return True

    def _may_be_exported(self, tensor: torch.Tensor) -> bool:
        """Says whether C++ holds a reference that is neither a view's nor autograd's, as DLPack would."""
        others, references = holders(tensor)
        if (others, references) == (0, self._held_by_call):
            return False
        storage = tensor.untyped_storage()
        if others > tensor._is_view() and not storage.resizable():
            return True  # `.numpy()` leaves that mark, and keeps a tensor of its own.
        aliases = self._tensors.get(storage._cdata, {})
        explained = Counter(id(x._base) for x in aliases.values()) + Counter({id(tensor): self._held_by_call})
        return len(aliases) != 1 + others or any(
            holders(x)[1] > explained[key] + self._held_by_graphs[key] for key, x in aliases.items()
        )

    @cached_property
    def _objects(self) -> Sequence[Any]:
        return [x for x in gc.get_objects() if issubclass(type(x), (torch.Tensor, mmap.mmap))]

    @cached_property
    def _in_graphs(self) -> Sequence[torch.Tensor]:
        with torch._C.DisableTorchFunction():
            return list(_graph_contents(x for x in self._objects if isinstance(x, torch.Tensor)))

    @cached_property
    def _held_by_graphs(self) -> Counter[int]:
        return Counter(map(id, self._in_graphs))

    @cached_property
    def _tensors(self) -> Mapping[int, Mapping[int, torch.Tensor]]:
        """Maps each storage to the tensors that use it, by their ids."""
        found: dict[int, dict[int, torch.Tensor]] = defaultdict(dict)
        with torch._C.DisableTorchFunction():
            for x in (*self._objects, *self._in_graphs):
                if isinstance(x, torch.Tensor):
                    with suppress(RuntimeError):  # Sparse tensors and `torch.func`'s wrappers have none.
                        found[x.untyped_storage()._cdata][id(x)] = x
        return found

    @cached_property
    def _python_maps(self) -> Sequence[range]:
        """The addresses that an `np.memmap`, or any other user of Python's `mmap`, can write to."""
        maps = (x for x in self._objects if isinstance(x, mmap.mmap) and not x.closed)
        arrays = (np.frombuffer(x, np.uint8) for x in maps)
        return [range(address(x), address(x) + x.size) for x in arrays]

    @cached_property
    def _private_files(self) -> Sequence[range]:
        """The addresses of files that are mapped for this process alone, as checkpoints are when loaded."""
        return privately_mapped_files()


def _graph_contents(results: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Yields a tensor for each reference that the autograd graphs of these results hold."""
    pending, seen = [], {None}
    for result in results:
        with suppress(RuntimeError):  # PyTorch refuses some views whose base has been written to.
            pending.append(result.grad_fn)
    while pending:
        node: Any = pending.pop()
        if node not in seen:
            seen.add(node)
            with suppress(RuntimeError):  # A node may have freed what it saved.
                pending += (parent for parent, _ in node.next_functions)
                yield from (x for x in _node_contents(node) if isinstance(x, torch.Tensor))


def _node_contents(node: Any) -> Iterator[object]:
    if isinstance(node, torch._C._functions.AccumulateGrad):
        yield node.variable
    for name in dir(type(node)):
        if name.startswith("_raw_saved_"):
            saved = getattr(node, name)
            yield from (x.data for x in (saved if isinstance(saved, tuple) else [saved]) if x is not None)


@cache
def _held_by_a_function() -> int:
    """Returns how many references autograd has to an argument while a function's `forward` runs."""
    counts = []

    def forward(_: object, x: torch.Tensor) -> None:
        counts.append(holders(x)[1])

    probe: Any = type("Probe", (torch.autograd.Function,), {"forward": staticmethod(forward)})
    probe.apply(torch.empty(1))
    return counts[0]
