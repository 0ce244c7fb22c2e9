"""The model under investigation, with the inputs and options that it fails under, and how to judge a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from glasswork.devices.cpu.targets import can_run, default_threads, find_target
from glasswork.errors import OptionError, ShapeError
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.node import Node
from glasswork.loading import open_source
from glasswork.reference import interpret
from glasswork.runtime.cache import Cache
from glasswork.runtime.database import ANSWERS, open_database
from glasswork.runtime.domain import Box, Domain, Sizes, dims, point, split_zeros
from glasswork.runtime.executable import Executable
from glasswork.runtime.feeds import accept_all
from glasswork.runtime.interpreted import view_weights
from glasswork.runtime.lock import compiling
from glasswork.runtime.options import Options, resolve
from glasswork.runtime.pipeline import check_disabled, compile_schedule
from glasswork.runtime.shapes import Inputs
from glasswork.runtime.source import Source
from glasswork.runtime.tactics import read_tactics
from glasswork.runtime.weights import WeightStore
from glasswork.schedule.plan import Schedule
from glasswork.tuner.on_compile import seeded_call


class Subject:
    """It is compiled for the `box` and run at the `sizes`. Inputs that are not `given` are seeded."""

    def __init__(
        self,
        source: Source,
        options: Options,
        box: Box,
        sizes: Sizes,
        given: Mapping[str, Array],
        seed: int | None = None,
    ) -> None:
        if options.device != "cpu":
            raise OptionError(f"this is about compiled kernels, and the {options.device} device has none.")
        check_disabled(options.disable)
        self.source, self.options, self.sizes, self.seed = source, options, sizes, seed
        self.target, self.threads = find_target(options.target), options.threads or default_threads()
        self.forced = read_tactics(options.tactics).layers if options.tactics else {}
        self._tuned = open_database(options, self.target, self.threads).read(ANSWERS)
        part = next(part for part in split_zeros(box) if Domain(part).contains(sizes))
        with compiling:
            shapes = Inputs(source.name, source.signature().inputs).shapes(dims(part))
            self.graph, self.weights = source.build(shapes, Assumptions(sizes))
        self.feeds = {**seeded_call(self.graph, sizes).feeds, **given}

    @staticmethod
    def of_call(model: Any, feeds: Mapping[str, Any] | None, options: Mapping[str, Any]) -> Subject:
        """From the arguments of a public function."""
        settings, source = resolve(options), open_source(model)
        inputs = Inputs(source.name, source.signature().inputs)
        given = accept_all(inputs, feeds) if feeds is not None else {}
        sizes = inputs.sizes({name: array.shape for name, array in given.items()})
        if open_ended := [name for name in inputs.unsettled(point(sizes)) if name not in given]:
            raise ShapeError(f"{source.name}: the shape of input {open_ended[0]!r} is open. Pass `feeds`.")
        return Subject(source, settings, point(sizes), sizes, given)

    def gate(self) -> Choices:
        """A fresh one, which answers as it would for `run`."""
        return self.options.gate(self.forced, self.seed, self._tuned)

    def check_runnable(self) -> None:
        if not can_run(self.target):
            raise OptionError(f"code for the target {self.target.name} cannot be run on this machine.")

    def link(self, scheduled: Schedule) -> Executable:
        program = compile_schedule(scheduled, self.target, Cache(self.options.cache_folder()))
        return Executable(program, self.weights, WeightStore(self.source), self.threads)

    def reference(self, nodes: Iterable[Node]) -> dict[Node, Array]:
        """The reference's values for nodes over the graph's inputs and weights."""
        wanted = {str(number): node for number, node in enumerate(nodes)}
        graph = Graph(self.graph.inputs, wanted, self.graph.layers)
        parameters = {**view_weights(self.source, graph, self.weights), **self.feeds}
        return {wanted[name]: x for name, x in interpret(graph, parameters, self.sizes).items()}
