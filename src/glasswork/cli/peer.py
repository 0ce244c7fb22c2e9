"""Wraps ONNX Runtime for `--compare`. Nothing else needs it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from glasswork.engine.text_source import TextSource
from glasswork.errors import OptionError, UnsupportedError
from glasswork.ir.dtype import Array
from glasswork.onnx.source import USUAL_FILES
from glasswork.program.source import Source
from glasswork.support import hub

_LOG_ONLY_FATAL = 4  # Its errors reach us as exceptions, and would otherwise be printed twice.


class OnnxRuntime:
    def __init__(self, source: Source, threads: int) -> None:
        if isinstance(source, TextSource):
            raise OptionError(f"{source.name}: --compare needs an ONNX model, but this is IR text.")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            import onnxruntime
        except ImportError:
            raise UnsupportedError(
                "--compare onnxruntime needs that package: pip install onnxruntime"
            ) from None
        onnxruntime.disable_telemetry_events()
        self.name = f"ONNX Runtime {onnxruntime.__version__}"
        self._model = source.name
        path = hub.find(source.name, USUAL_FILES)[0] if source.name.startswith(hub.PREFIX) else source.name
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _LOG_ONLY_FATAL
        with self._failing("load"):
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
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
