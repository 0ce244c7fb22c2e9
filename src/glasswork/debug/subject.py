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
from glasswork.engine.seeded import seeded_array
from glasswork.engine.shapes import Inputs
from glasswork.engine.text_source import TextSource
from glasswork.errors import OptionError, ShapeError, UnsupportedError
from glasswork.ir.copies import named_devices
from glasswork.ir.dtype import Array
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate
from glasswork.loading import open_source
from glasswork.program.domain import Box, Domain, Sizes, point, split_zeros
from glasswork.program.source import Source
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
        self.feeds = {
            name: given[name] if name in given else self._seeded(name) for name in self._inputs.ports
        }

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
        for port in (*signature.inputs, *signature.outputs):
            if port.is_sequence or (port.is_optional and port in signature.outputs):
                kind = "a sequence" if port.is_sequence else "optional"
                raise UnsupportedError(f"{source.name}: this compares tensors, but {port.name!r} is {kind}.")
        if isinstance(source, TextSource):
            with compiling:
                graph = source.segment(None, self._inputs.shapes(self.sizes), Assumptions()).graph
            if named_devices(graph):
                raise UnsupportedError(
                    f"{source.name}: this takes a graph for one device, and not one with copies."
                )

    def _seeded(self, name: str) -> Array:
        """Returns what `run` seeds the input with. Only indices need the model, whose import may fail."""
        dtype = self._inputs.ports[name].dtype
        tables = ReferencePlanner(self.source).tables(self.sizes) if dtype.is_integer else {}
        extents = [evaluate(extent, self.sizes) for extent in tables.get(name, ())]
        return seeded_array(name, dtype, self._inputs.shape(name, self.sizes), extents)
