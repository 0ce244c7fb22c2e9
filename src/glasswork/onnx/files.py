"""The bytes of a model and of its external data.

A model may come from a stranger, so its external data must lie in its own folder.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from glasswork.errors import MissingFileError, ModelError
from glasswork.ir.dtype import Array
from glasswork.onnx import wire
from glasswork.onnx.formats import refuse_other_formats
from glasswork.program.source import Span
from glasswork.support.reading import HeldFile, stays_inside


class ModelFiles:
    """Opens all of a model's files at once, so that no weight can come from a later version of one.

    `locate` gives the path of an external data file from its relative name.
    """

    def __init__(self, model: bytes | HeldFile, locate: Callable[[str], Path] | None = None) -> None:
        self._model, self._locate = model, locate
        self.original = model.path if isinstance(model, HeldFile) else model
        self._external: dict[str, HeldFile] = {}
        with model.unchanged() if isinstance(model, HeldFile) else nullcontext():
            refuse_other_formats(model)
            self.skeleton = wire.skeleton(model, self._open)

    def check(self, span: Span) -> None:
        """Raises if the span is not all there."""
        if isinstance(file := self._holder(span), HeldFile):
            file.check_reaches(span.offset + span.size)
        elif span.offset + span.size > len(file):
            raise ModelError("a weight lies past the end of the model")

    def read(self, span: Span) -> Array:
        self.check(span)
        if isinstance(file := self._holder(span), HeldFile):
            return file.read(span.offset, span.size)
        return np.frombuffer(file, np.uint8, span.size, span.offset)

    def _holder(self, span: Span) -> bytes | HeldFile:
        if span.file and span.file not in self._external:
            raise ModelError(f"it names the external data {span.file!r} in a place where none is supported")
        return self._external[span.file] if span.file else self._model

    def _open(self, name: str) -> HeldFile:
        if name not in self._external:
            if not stays_inside(name):
                raise ModelError(f"its external data {name!r} lies outside the model's folder")
            if self._locate is None:
                raise MissingFileError(
                    f"it has external data in {name!r}, which can be found only if it is loaded by path"
                )
            self._external[name] = HeldFile(self._locate(name), f"its external data file {name!r}")
        return self._external[name]
