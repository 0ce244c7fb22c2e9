"""A part of a graph that Glasswork runs, as a function of PyTorch's tensors. It compiles when called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx

from glasswork.devices.cpu.targets import default_threads
from glasswork.engine.options import Options, in_context, resolve
from glasswork.execute.results import on_host
from glasswork.ir.dtype import Array
from glasswork.ir.guards import Guard
from glasswork.program.observing import Origin
from glasswork.support.lock import compiling
from glasswork.support.memory import address
from glasswork.tensor.lazy.plans import Run, runnable
from glasswork.torch.lowering import fake_of, lower, scalar_dtype
from glasswork.torch.names import input_name, site_of
from glasswork.torch.sizes import Sizes
from glasswork.torch.tensors import dtype_of, inverse, memory_order, to_array, to_tensor
from glasswork.torch.weights import WeightCandidates


@dataclass(frozen=True)
class GraphInfo:
    """What all the pieces of one graph share."""

    name: str
    layers: Mapping[fx.Node, str]
    steady: frozenset[fx.Node]  # the placeholders that can be expected to hold the same in the next call
    keywords: Mapping[str, Any]  # the options that `torch.compile` was given
    is_training: bool = False  # whether it is the `forward` of an autograd function
    updates: Mapping[fx.Node, fx.Node] = field(default_factory=dict)  # the new values of changed inputs


class _Plan(NamedTuple):
    run: Run
    guards: Sequence[Guard]
    inputs: Sequence[tuple[int, str, Any]]  # each one's position and name, and what makes an array of it


class TorchPiece:
    """Takes its `inputs` and then the values of its `symbols`, and gives its `outputs`.

    It may overwrite the `donated` inputs, whose new values are among the outputs.
    """

    def __init__(
        self,
        subject: GraphInfo,
        nodes: Sequence[fx.Node],
        inputs: Sequence[fx.Node],
        symbols: Sequence[str],
        outputs: Sequence[fx.Node],
        donated: Sequence[fx.Node],
    ) -> None:
        self._subject, self._nodes, self._symbols = subject, nodes, symbols
        # Of several outputs with one value, the first is the one that a plan leaves in a donated input.
        self.outputs = list(dict.fromkeys([*(subject.updates[x] for x in donated), *outputs]))
        steady = [x for x in inputs if x in subject.steady]
        self.inputs = [*steady, *(x for x in inputs if x not in subject.steady)]
        self._candidates = WeightCandidates([subject.layers[x] for x in steady], subject.is_training)
        self._steady_count = len(steady)
        self._results = [
            (x.name, inverse(memory_order(fake_of(x))), dtype_of(fake_of(x).dtype)) for x in self.outputs
        ]
        # By the name of each donated input, its position and the name of its new value.
        self._donated = {subject.layers[x]: (self.inputs.index(x), subject.updates[x].name) for x in donated}
        self._plans: dict[object, Sequence[_Plan]] = {}
        self._latest: tuple[object, int, Options] | None = None

    def run(self, *args: Any) -> list[torch.Tensor]:
        sizes = dict(zip(self._symbols, args[len(self.inputs) :], strict=True))
        weights, positions = self._candidates.find(args[: self._steady_count])
        plan = self._plan(self._options(), positions, sizes)
        for k, _ in self._donated.values():
            args[k].data_ptr()  # This counts as a write, so graphs that hold it as a weight read it again.
        feeds = {name: convert(args[k]) for k, name, convert in plan.inputs}
        arrays = plan.run(feeds, sizes, weights)
        updated = self._updated_in_place(args, feeds, arrays) if self._donated else {}
        return [
            updated[name] if name in updated else to_tensor(on_host(arrays[name]), axes, dtype)
            for name, axes, dtype in self._results
        ]

    def _updated_in_place(
        self, args: Sequence[Any], feeds: Mapping[str, Array], arrays: dict[str, Array]
    ) -> dict[str, torch.Tensor]:
        """Returns the arguments that now hold their new values, by the names of those values.

        Any other result that was left in such an argument is replaced by a copy.
        """
        holders = {id(array): name for name, array in arrays.items()}
        updated = {}
        for name, (k, new) in self._donated.items():
            if (holder := holders.get(id(feeds[name]))) and address(feeds[name]) == args[k].data_ptr():
                if holder == new:
                    updated[new] = args[k].detach()
                else:
                    arrays[holder] = arrays[holder].copy()
        return updated

    def _options(self) -> Options:
        context, threads, latest = in_context(), torch.get_num_threads(), self._latest
        if latest is None or latest[0] is not context or latest[1] != threads:
            options = resolve(self._subject.keywords)
            if options.threads is None and threads < default_threads():
                options = replace(options, threads=threads)
            latest = self._latest = context, threads, options
        return latest[2]

    def _plan(self, options: Options, weights: frozenset[int], sizes: Mapping[str, int]) -> _Plan:
        key = options, weights, *((name, size) for name, size in sizes.items() if size < 1)

        def known() -> _Plan | None:
            return next((x for x in self._plans.get(key, ()) if all(g.holds(sizes) for g in x.guards)), None)

        if plan := known():
            return plan
        with compiling:
            if (plan := known()) is None:  # or else another thread was first
                plan = self._compile(options, weights, Sizes(sizes))
                self._plans[key] = [*self._plans.get(key, ()), plan]
            return plan

    def _compile(self, options: Options, weights: frozenset[int], sizes: Sizes) -> _Plan:
        layers = self._subject.layers
        graph = lower(
            self._nodes, self.inputs, {self.inputs[k] for k in weights}, self.outputs, layers, sizes
        )
        sites = {layers[node]: site_of(node) for node in self._nodes}

        def find_site(layer: str) -> tuple[str, int] | None:
            return sites.get(layer) or sites.get(layer.rpartition("/")[0])

        origin = Origin(self._subject.name, sizes=sizes.assume.hints, site_of=find_site)
        run = runnable(graph, options, origin, frozenset(self._donated))
        inputs = [
            (k, input_name(x, layers), _converter(x)) for k, x in enumerate(self.inputs) if k not in weights
        ]
        return _Plan(run, sizes.assume.guards, inputs)


def _converter(node: fx.Node) -> Any:
    if isinstance(fake := fake_of(node), torch.Tensor):
        return partial(to_array, order=memory_order(fake))
    return partial(np.array, dtype=scalar_dtype(node).numpy)
