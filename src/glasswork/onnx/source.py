"""Opens an ONNX model as a `Source`.

Opening holds its files open and hashes its skeleton, in milliseconds. The onnx package is imported only by
`signature` and `segment`, which a cached plan does not call.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from glasswork.errors import ModelError
from glasswork.ir.dtype import Array
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Shape
from glasswork.onnx.files import ModelFiles
from glasswork.onnx.messages import about
from glasswork.program.segments import Entry
from glasswork.program.source import Segment, Signature, Span
from glasswork.support import hub
from glasswork.support.reading import HeldFile, beside

if TYPE_CHECKING:
    from onnx import ModelProto

    from glasswork.onnx.model import ParsedModel

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"

USUAL_FILES = ("model.onnx", "onnx/model.onnx")


def open_model(model: ModelLike) -> OnnxSource:
    """Opens a path, a file's bytes, a ModelProto, or "hf:OWNER/NAME[@REVISION][/FILE]"."""
    name = os.fsdecode(model) if isinstance(model, str | os.PathLike) else "<model in memory>"
    with about(name):
        return OnnxSource(name, _files(model, name))


def _files(model: ModelLike, name: str) -> ModelFiles:
    if isinstance(model, str) and model.startswith(hub.PREFIX):
        path, locate = hub.find(model, USUAL_FILES)
        return ModelFiles(HeldFile(path, "the file"), locate)
    if isinstance(model, str | os.PathLike):
        return ModelFiles(HeldFile(Path(name), "the file"), beside(Path(name)))
    if isinstance(model, bytes | bytearray | memoryview):
        return ModelFiles(bytes(model))
    return ModelFiles(_serialise(model))


def _serialise(model: object) -> bytes:
    from google.protobuf.message import EncodeError  # type: ignore[import-untyped]
    from onnx import ModelProto

    if not isinstance(model, ModelProto):
        raise ModelError(
            f"expected a path, bytes, a ModelProto or an hf: name, but got {type(model).__name__}"
        )
    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError):
        raise ModelError(
            "a ModelProto is limited to 2 GB. Save it with external data, and load the file"
        ) from None


@cache
def _installed_onnx() -> str:
    """Returns the onnx package's version as its folder of metadata spells it.

    Importing that package, or even `importlib.metadata`, would slow every start from the cache.
    """
    spec = find_spec("onnx")
    folders = Path(spec.origin).parents[1].glob("onnx-*-info") if spec and spec.origin else ()
    return " ".join(sorted(folder.name for folder in folders))


class OnnxSource:
    takes_untyped_outputs = False  # `reduce` makes every value an output, before it knows their types.

    def __init__(self, name: str, files: ModelFiles) -> None:
        self.name, self._files = name, files
        self.skeleton = files.skeleton
        self.key = hashlib.sha256(self.skeleton).hexdigest()
        self.libraries = _installed_onnx()  # Schemas and some operators' definitions come from it.

    @property
    def original(self) -> bytes | Path:
        """Returns what another runtime can load."""
        return self._files.original

    def signature(self) -> Signature:
        return self.model.signature

    def segment(self, entry: Entry | None, shapes: Mapping[str, Shape], assume: Assumptions) -> Segment:
        from glasswork.onnx.importer import segment

        model = self.model
        with about(self.name):
            return segment(model, entry, shapes, assume)

    def read(self, span: Span) -> Array:
        with about(self.name):
            return self._files.read(span)

    def unrolled(self, trips: int) -> OnnxSource:
        """Returns the model with every loop unrolled that is known to make at most that many trips."""
        from glasswork.onnx.script import LoopHeader

        script = self.model.script
        instructions = [
            replace(x, most_unrolled=max(x.most_unrolled, trips)) if isinstance(x, LoopHeader) else x
            for x in script.instructions
        ]
        if not any(isinstance(x, LoopHeader) for x in instructions):
            return self
        twin = copy(self)
        twin.key = hashlib.sha256(f"{self.key} unrolled to {trips}".encode()).hexdigest()
        twin.model = replace(self.model, script=replace(script, instructions=instructions))
        return twin

    @cached_property
    def model(self) -> ParsedModel:
        from glasswork.onnx.model import parse

        with about(self.name):
            model = parse(self.skeleton, takes_untyped_outputs=self.takes_untyped_outputs)
            for tensor in model.tensors.values():
                if isinstance(tensor.data, Span):
                    self._files.check(tensor.data)
            return model
