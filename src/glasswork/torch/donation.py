"""Lets a graph write a part of an input in the input's own memory, as it does for a key-value cache.

AOTAutograd turns `cache.index_copy_(...)` into a new value that the graph returns, and after the call runs
`cache.copy_(new)`. That is two copies of the whole cache. A piece that is donated the cache updates it in
place and returns it as the new value. PyTorch skips a copy of a tensor onto itself, but still counts it as a
write for autograd.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._guards import TracingContext


def find_updates(graph: fx.Graph, is_training: bool) -> dict[fx.Node, fx.Node]:
    """Returns the new value of each input whose memory may hold that value."""
    facts = TracingContext.get().fw_metadata
    if any(x.mutates_metadata or x.mutates_storage_metadata for x in facts.input_info):
        return {}  # After `set_`, for one, the old memory must keep its contents.
    output = graph.output_node()
    # A graph that saves the generator's state for a checkpoint has lost the roles of its results.
    results, roles = output.args[0], output.meta.get("desc", ())
    inputs = {x.meta.get("desc"): x for x in graph.find_nodes(op="placeholder")}
    return {
        inputs[role.mutated_input]: new
        for role, new in zip(roles, results, strict=False)
        if isinstance(role, InputMutationAOTOutput) and role.mutated_input in inputs
        # A value that is saved for the backward graph has to outlast the next update.
        if not is_training or (len(new.users) == 1 and results.count(new) == 1)
    }


def unshared(function: Callable[..., Any], donated: Collection[int]) -> Callable[..., Any]:
    """Wraps a function, so that it gets a copy of a donated argument that overlaps another argument.

    Dynamo does not check in every call that tensors which were apart when it traced them still are.
    """

    def call(*args: Any) -> Any:
        shared = _overlapping(args).intersection(donated)
        return function(*(x.clone() if k in shared else x for k, x in enumerate(args)))

    return call if donated else function


def _overlapping(args: Sequence[Any]) -> set[int]:
    """Returns the positions of the tensors whose range of addresses meets another's."""
    spans = sorted((*_span(x), k) for k, x in enumerate(args) if _has_memory(x))
    found, reach, farthest = set[int](), 0, 0
    for start, end, k in spans:
        if start < reach:
            found |= {k, farthest}
        if end > reach:
            reach, farthest = end, k
    return found


def _has_memory(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided and value.numel() > 0


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    start = tensor.const_data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.itemsize
