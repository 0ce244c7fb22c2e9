"""Gives the results that a model should have: the reference device's, or another runtime's.

The reference device shares the importer with the compiled code, so only another runtime shows a fault there.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property

from glasswork.engine.draws import FIXED_SEED
from glasswork.engine.interpreted import ReferencePlanner
from glasswork.engine.model import Model
from glasswork.errors import OptionError, UnsupportedError
from glasswork.ir.dtype import Array
from glasswork.onnx.source import OnnxSource
from glasswork.program.domain import Sizes
from glasswork.program.source import Source
from glasswork.reference.rounding import RoundingNoise

_LOG_ONLY_FATAL = 4  # Its errors reach us as exceptions, and would otherwise be printed twice.


class Reference:
    """Holds the reference device's outputs for one call, and their noise if the model is quantised."""

    def __init__(self, source: Source, sizes: Sizes, feeds: Mapping[str, Array]) -> None:
        self._source, self._sizes, self._feeds = source, sizes, feeds
        self.outputs = cache(self._run)

    @cached_property
    def noise(self) -> RoundingNoise:
        return RoundingNoise(
            self.outputs if ReferencePlanner(self._source).may_quantise(self._sizes) else None
        )

    def _run(self, nudge: float) -> dict[str, Array]:
        return Model(ReferencePlanner(self._source, nudge)).run(self._feeds, seed=FIXED_SEED)


class OnnxRuntime:
    """Runs a model in ONNX Runtime, for `--compare`. Nothing else needs that package."""

    def __init__(self, source: Source, threads: int) -> None:
        if not isinstance(source, OnnxSource):
            raise OptionError(f"{source.name}: --compare needs an ONNX model, but this is IR text.")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            import onnxruntime
        except ImportError:
            raise UnsupportedError(
                "--compare onnxruntime needs that package: pip install onnxruntime"
            ) from None
        if onnxruntime.__name__ != "onnxruntime":
            raise UnsupportedError(
                "--compare onnxruntime needs ONNX Runtime itself, but replace_onnxruntime() has put "
                "Glasswork in its place."
            )
        onnxruntime.disable_telemetry_events()
        self.name = f"ONNX Runtime {onnxruntime.__version__}"
        self._model = source.name
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _LOG_ONLY_FATAL
        with self._failing("load"):
            self._session = onnxruntime.InferenceSession(source.original, options, ["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        with self._failing("run"):
            return dict(zip(self._outputs, self._session.run(None, feeds), strict=True))

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Its own classes have no common base but this.
            raise UnsupportedError(f"{self._model}: {self.name} cannot {verb} it: {error}") from None
