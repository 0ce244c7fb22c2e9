"""Holds the model under investigation, with the inputs and options that it fails under."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from glasswork.compiler.pipeline import check_disabled
from glasswork.debug.oracles import Reference
from glasswork.engine.engine import Engine
from glasswork.engine.feeds import accept_all
from glasswork.engine.interpreted import ReferencePlanner
from glasswork.engine.options import Options, resolve
from glasswork.engine.places import Place
from glasswork.engine.seeded import seeded_inputs
from glasswork.engine.shapes import Inputs
from glasswork.engine.text_source import TextSource
from glasswork.errors import OptionError, ShapeError, UnsupportedError
from glasswork.ir.copies import named_devices
from glasswork.ir.dtype import Array
from glasswork.ir.guards import Assumptions
from glasswork.loading import open_source
from glasswork.program.domain import Box, Domain, Sizes, point, split_zeros
from glasswork.program.source import Source, refuse_containers
from glasswork.support.lock import compiling


class Subject:
    """Holds a model to compile for the `box`, and to run at the `sizes`. Inputs not `given` are seeded."""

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
        engine = Engine(options, seed, place=place)
        self.place, self.gate = engine.place, engine.gate  # A gate answers as it would for `run`.
        self.box = next(part for part in split_zeros(box) if Domain(part).contains(sizes))
        self._inputs = Inputs(source.name, source.signature().inputs)
        self._check_kind()
        # Only indices need the model to be seeded, and its import may fail.
        has_indices = any(x.dtype.is_integer and x.name not in given for x in self._inputs.ports.values())
        tables = ReferencePlanner(source).tables(sizes) if has_indices else {}
        self.feeds = seeded_inputs(self._inputs, sizes, tables, given)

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

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.source, self.sizes, self.feeds)

    def check_runnable(self) -> None:
        self.place.check_runnable(self.source.name)

    def _check_kind(self) -> None:
        source, signature = self.source, self.source.signature()
        refuse_containers(source.name, signature.inputs, signature.outputs, "but this compares tensors")
        if isinstance(source, TextSource):
            with compiling:
                graph = source.segment(None, self._inputs.shapes(self.sizes), Assumptions()).graph
            if named_devices(graph):
                raise UnsupportedError(
                    f"{source.name}: this takes a graph for one device, and not one with copies."
                )
