"""Defines `load`, which joins the front end for a model to the planner for a device."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from glasswork.engine.model import AnyPlanner, Model
from glasswork.engine.options import Options, resolve
from glasswork.engine.text_source import HEAD_BYTES, TextSource, is_ir_text
from glasswork.errors import OptionError
from glasswork.program.source import Source
from glasswork.support.cache import Cache

if TYPE_CHECKING:
    from onnx import ModelProto


def load(
    model: str | os.PathLike[str] | bytes | ModelProto,
    *,
    shapes: Mapping[str, str | Sequence[int | str]] | None = None,
    **options: Any,
) -> Model:
    """Loads an ONNX model from a path, bytes, a ModelProto or `"hf:OWNER/NAME[@REVISION][/FILE]"`.

    With `shapes`, as in `{"input_ids": "1..32x1..512"}`, it is compiled now for every shape in the range.
    Without, it is compiled when it is called. The other keywords are options: see `glasswork.options`.
    """
    settings = resolve(options)
    if not isinstance(shapes, Mapping | None):
        raise OptionError(f'`shapes` should be a dict such as {{"input_ids": "1x128"}}, but is {shapes!r}.')
    planner = make_planner(open_source(model), settings)
    # Under `strict` there is no later time to compile, and a model with fixed shapes has none to declare.
    compiles_now = shapes is not None or (settings.strict and not planner.inputs.unsettled({}))
    # A load that compiles adds to the cache. A read-only one was meant to have it all.
    if settings.strict and (not compiles_now or Cache(settings.cache_folder()).is_read_only):
        planner.check_build()
    if compiles_now:
        planner.prepare(planner.inputs.declare(shapes or {}))
    return Model(planner)


def open_source(model: str | os.PathLike[str] | bytes | ModelProto) -> Source:
    """Opens IR text, known by its first line, or else hands the model to the ONNX front end."""
    if isinstance(model, str | os.PathLike) and os.path.isfile(model):
        with suppress(OSError), open(model, "rb") as file:
            if is_ir_text(head := file.read(HEAD_BYTES)):
                return TextSource(os.fspath(model), head + file.read())
    from glasswork.onnx.source import open_model

    return open_model(model)


def make_planner(source: Source, options: Options, seed: int | None = None) -> AnyPlanner:
    if options.device == "reference":
        from glasswork.engine.interpreted import ReferencePlanner

        return ReferencePlanner(source)
    from glasswork.engine.engine import Engine
    from glasswork.engine.planner import Planner

    return Planner(source, Engine(options, seed), _tune)


def _tune(*request: Any) -> Any:
    from glasswork.tuner.on_compile import tune_on_compile  # A warm start does without the tuner.

    return tune_on_compile(*request)
