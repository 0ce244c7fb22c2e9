"""Implements `reduce`, which saves a smallest failing part of an ONNX model with its inputs.

A part counts only if it fails in the same way as the whole, so that a wrong result is not traded for a crash.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy.typing as npt

from glasswork.compiler.pipeline import schedule_graph
from glasswork.debug.paths import AnyPath, as_path
from glasswork.debug.search.cutting import Cutter, Submodel, declare_part, inputs_beside
from glasswork.debug.search.judging import Criterion
from glasswork.debug.search.shrinking import shrink
from glasswork.debug.search.trials import (
    Kind,
    Note,
    Progress,
    TrialResult,
    check_steady,
    in_child,
    progress_for,
    run_command,
)
from glasswork.debug.subject import Subject
from glasswork.errors import InconclusiveError, OptionError, UnsupportedError
from glasswork.onnx.calls import OnnxCall
from glasswork.onnx.source import OnnxSource, open_model
from glasswork.support import outputs
from glasswork.support.comparison import Tolerance
from glasswork.support.wording import count
from glasswork.support.workers import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class ReducedModel:
    """Holds the result of `reduce`. If the whole model passes, it is empty and nothing is written."""

    nodes: int
    layers: Sequence[str]  # one for each node
    original_nodes: int
    failure: str | None
    is_minimal: bool  # False if the test could not tell about some smaller part
    model: str | None  # the files written
    inputs: str | None
    runs: int


@outputs.command()
def reduce(
    model: AnyPath | bytes | ModelProto,
    feeds: Mapping[str, npt.ArrayLike] | None = None,
    *,
    output: AnyPath,
    test: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Any,
) -> ReducedModel:
    """Writes to `output` a smallest part of an ONNX model that fails a test, and its inputs beside it.

    The keywords are the flags of `glasswork reduce`, and the options. Without `feeds`, inputs are seeded.
    """
    subject = Subject.of_call(model, feeds, options)
    criterion = Criterion(test, tolerance=Tolerance(rtol, atol), timeout=timeout)
    return reduce_subject(subject, criterion, as_path(output), progress_for(subject.options))


def reduce_subject(subject: Subject, criterion: Criterion, output: Path, progress: Progress) -> ReducedModel:
    source = subject.source
    if not isinstance(source, OnnxSource):
        raise UnsupportedError(f"{source.name}: reduce cuts ONNX models, but this is Glasswork's IR text.")
    if criterion.command is None:
        subject.check_runnable()
    elif "{model}" not in criterion.command:
        raise OptionError("--test should hold {model}, which stands for the path of each model to test.")
    declare_part(output)
    return _Reducer(subject, Cutter(source, subject.feeds), criterion, progress).run(output)


class _Reducer:
    def __init__(self, subject: Subject, cutter: Cutter, criterion: Criterion, progress: Progress) -> None:
        self._subject, self._cutter, self._criterion, self._progress = subject, cutter, criterion, progress
        self._known: dict[tuple[str, ...], TrialResult] = {}
        self._runs = 0

    def run(self, output: Path) -> ReducedModel:
        calls = self._cutter.calls
        whole = self._confirm(calls) if calls else TrialResult(Kind.GOOD)
        if whole.fails is None:
            raise InconclusiveError("the test cannot tell whether the whole model is bad.")
        if not whole.fails:
            return ReducedModel(0, [], len(calls), None, True, None, None, self._runs)

        def fails_alike(some: Sequence[OnnxCall]) -> bool | None:
            outcome = self._test(some)
            return outcome.fails and outcome.kind is whole.kind

        kept, is_minimal = shrink(calls, fails_alike)
        failure = self._confirm(kept).reason
        self._cutter.part(kept).save(output)
        layers, files = [call.layer for call in kept], (str(output), str(inputs_beside(output)))
        return ReducedModel(len(kept), layers, len(calls), failure, is_minimal, *files, self._runs)

    def _test(self, calls: Sequence[OnnxCall]) -> TrialResult:
        layers = tuple(call.layer for call in calls)
        if layers not in self._known:
            self._known[layers] = self._run(calls, count(len(calls), "node"))
        return self._known[layers]

    def _confirm(self, calls: Sequence[OnnxCall]) -> TrialResult:
        first, title = self._test(calls), count(len(calls), "node")
        check_steady(title, first, self._run(calls, f"{title}, again"))
        return first

    def _run(self, calls: Sequence[OnnxCall], title: str) -> TrialResult:
        part, command, timeout = self._cutter.part(calls), self._criterion.command, self._criterion.timeout
        with tempfile.TemporaryDirectory(prefix="glasswork-") as folder:
            part.save(path := Path(folder, "model.onnx"))
            if command:
                outcome = run_command(command, {"model": path, "inputs": inputs_beside(path)}, timeout)
            else:
                outcome, _ = in_child(partial(self._try, path, part), timeout)
        self._runs += 1
        self._progress(f"test {self._runs}, {title}: {outcome.brief}")
        return outcome

    def _try(self, path: Path, part: Submodel, _: Note) -> TrialResult:
        """Compiles and judges the part. It runs in the forked child."""
        whole = self._subject
        subject = Subject(open_model(path), whole.options, {}, {}, part.inputs, whole.seed, whole.place)
        gate = subject.gate()
        scheduled = schedule_graph(subject.graph, subject.target, gate)
        return self._criterion.judge(subject, scheduled, gate.made, part.outputs)
