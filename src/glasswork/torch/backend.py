"""What `torch.compile(module, backend="glasswork")` calls with each graph that Dynamo captures.

AOTAutograd derives the backward graph, and takes mutations and tensor subclasses out of both. It puts their
effects back round each call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch._guards import TracingContext
from torch.utils.checkpoint import CheckpointPolicy

from glasswork.engine.options import resolve
from glasswork.errors import OptionError
from glasswork.torch.decompositions import decompositions
from glasswork.torch.donation import find_updates, unshared
from glasswork.torch.lowering import fake_of
from glasswork.torch.names import name_layers, path_of
from glasswork.torch.partition import is_draw, partition
from glasswork.torch.piece import GraphInfo
from glasswork.torch.sizes import symbols_in
from glasswork.torch.tensors import is_dense


def compile_module(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    if mode is not None:
        raise OptionError(f"the mode {mode!r} is Inductor's. To tune, pass options={{'tune': SECONDS}}.")
    keywords = dict(options or {})
    resolve(keywords)
    compiler = _Compiler(module, keywords)
    return aot_autograd(
        inference_compiler=partial(compiler.forward, is_training=False),
        fw_compiler=partial(compiler.forward, is_training=True),
        bw_compiler=compiler.backward,
        partition_fn=_split_joint,
        decompositions=decompositions(),
    )(module, examples)


def _split_joint(joint: fx.GraphModule, *args: Any, **keywords: Any) -> Any:
    """Returns the forward and backward graphs, in which each random draw has one value.

    PyTorch's partitioner knows only some of the random operators. It merges two equal calls of any other,
    and to save memory it may repeat any draw in the backward graph. It restores the generator only for a
    draw that is marked as part of a checkpoint, so those that it repeats are marked and it is run again.
    """
    with config.patch(cse=config.cse and not _draws(joint)):
        while True:
            forward, backward = min_cut_rematerialization_partition(joint, *args, **keywords)
            repeated = _draws(forward).keys() & _draws(backward).keys()
            if not (
                unmarked := [x for k, x in _draws(joint).items() if k in repeated and not must_recompute(x)]
            ):
                return forward, backward
            for node in unmarked:
                node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE


def _draws(module: fx.GraphModule) -> dict[str, fx.Node]:
    return {node.name: node for node in module.graph.nodes if is_draw(node)}


class _Compiler:
    """Compiles the graphs derived from one of Dynamo's, which alone knows where their inputs come from."""

    def __init__(self, module: fx.GraphModule, keywords: Mapping[str, Any]) -> None:
        placeholders = module.graph.find_nodes(op="placeholder")
        sources = (getattr(node, "_dynamo_source", None) for node in placeholders)
        self._paths = {k: path_of(source.name) for k, source in enumerate(sources) if source}
        self._of_modules = {
            k
            for k, x in enumerate(placeholders)
            if x.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        }
        self._name = f"torch.compile {module.meta.get('dynamo_compile_id', '')}".strip()
        self._keywords = keywords

    def forward(self, module: fx.GraphModule, _: Sequence[Any], *, is_training: bool) -> Callable[..., Any]:
        placeholders = module.graph.find_nodes(op="placeholder")
        origins = {node: getattr(node.meta.get("desc"), "idx", None) for node in placeholders}
        facts = TracingContext.get().fw_metadata
        updates = find_updates(module.graph, is_training)
        changing = updates.keys() | {
            node
            for node, info in zip(placeholders, facts.input_info, strict=False)
            if info.mutates_data or (is_training and info.requires_grad)
        }
        steady = (
            x for x, k in origins.items() if k in self._of_modules and x not in changing and _can_pack(x)
        )
        paths = {node: self._paths[k] for node, k in origins.items() if k in self._paths}
        layers = name_layers(module.graph, paths, is_backward=False)
        subject = GraphInfo(self._name, layers, frozenset(steady), self._keywords, is_training, updates)
        return self._compile(module, subject)

    def backward(self, module: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        layers = name_layers(module.graph, {}, is_backward=True)
        return self._compile(module, GraphInfo(f"{self._name} backward", layers, frozenset(), self._keywords))

    def _compile(self, module: fx.GraphModule, subject: GraphInfo) -> Callable[..., Any]:
        donated = [k for k, x in enumerate(module.graph.find_nodes(op="placeholder")) if x in subject.updates]
        boxed: Callable[..., Any] = make_boxed_func(unshared(partition(module, subject).forward, donated))
        return boxed


def _can_pack(node: fx.Node) -> bool:
    fake = fake_of(node)
    return isinstance(fake, torch.Tensor) and not symbols_in(fake) and fake.numel() > 0 and is_dense(fake)
