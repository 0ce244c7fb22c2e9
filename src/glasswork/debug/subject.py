"""Holds the model under investigation, with the inputs and options that it fails under."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from glasswork.compiler.pipeline import check_disabled
from glasswork.engine.engine import Engine
from glasswork.engine.feeds import accept_all
from glasswork.engine.interpreted import interpret_graph
from glasswork.engine.options import Options, resolve
from glasswork.engine.places import Place
from glasswork.engine.seeded import seeded_feeds
from glasswork.engine.shapes import Inputs
from glasswork.errors import OptionError, ShapeError, UnsupportedError
from glasswork.ir.copies import named_devices
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.node import Node
from glasswork.loading import open_source
from glasswork.program.domain import Box, Domain, Sizes, dims, point, split_zeros
from glasswork.program.source import Source
from glasswork.support.lock import compiling


class Subject:
    """Holds a model built for the `box`, to run at the `sizes`. Inputs not `given` are seeded."""

    def __init__(
        self,
        source: Source,
        options: Options,
        box: Box,
        sizes: Sizes,
        given: Mapping[str, Array],
        seed: int | None = None,
        place: Place | None = None,
    ) -> None:
        """The child of a fork can open no GPU, and is given its parent's `place`."""
        if options.device == "reference":
            raise OptionError(f"this is about compiled kernels, and the {options.device} device has none.")
        check_disabled(options.disable)
        self.source, self.options, self.sizes, self.seed = source, options, sizes, seed
        self.engine = Engine(options, seed, place=place)
        self.place, self.gate = self.engine.place, self.engine.gate  # A gate answers as it would for `run`.
        self.target, self.threads = self.place.target, self.place.threads
        part = next(part for part in split_zeros(box) if Domain(part).contains(sizes))
        with compiling:
            shapes = Inputs(source.name, source.signature().inputs).shapes(dims(part))
            self.graph, self.weights = source.build(shapes, Assumptions(sizes))
        if named_devices(self.graph):
            raise UnsupportedError(
                f"{source.name}: this takes a graph for one device, and not one with copies."
            )
        self.feeds = {**seeded_feeds(self.graph, sizes), **given}

    @staticmethod
    def of_call(model: Any, feeds: Mapping[str, Any] | None, options: Mapping[str, Any]) -> Subject:
        """Makes one from the arguments of a public function."""
        settings, source = resolve(options), open_source(model)
        inputs = Inputs(source.name, source.signature().inputs)
        given = accept_all(inputs, feeds) if feeds is not None else {}
        sizes = inputs.sizes({name: array.shape for name, array in given.items()})
        if open_ended := [name for name in inputs.unsettled(point(sizes)) if name not in given]:
            raise ShapeError(f"{source.name}: the shape of input {open_ended[0]!r} is open. Pass `feeds`.")
        return Subject(source, settings, point(sizes), sizes, given)

    def check_runnable(self) -> None:
        self.place.check_runnable(self.source.name)

    def outputs_of(self, graph: Graph) -> dict[str, Array]:
        """Runs any graph over the model's inputs and weights on the reference device."""
        return interpret_graph(graph, self.source, self.weights, self.feeds, self.sizes)

    def values_of(self, nodes: Iterable[Node]) -> dict[Node, Array]:
        wanted = {str(number): node for number, node in enumerate(dict.fromkeys(nodes))}
        values = self.outputs_of(Graph(self.graph.inputs, wanted, self.graph.layers))
        return {wanted[name]: value for name, value in values.items()}
