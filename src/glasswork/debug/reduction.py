"""Implements `reduce`, which saves a smallest failing part of an ONNX model with its inputs.

A part counts only if it fails in the same way as the whole, so that a wrong result is not traded for a crash.
A branch or a loop is first one node. If it alone is left, the search goes on inside it.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy.typing as npt

from glasswork.debug.paths import AnyPath, as_path
from glasswork.debug.search.cutting import Cutter, open_part
from glasswork.debug.search.judging import Criterion
from glasswork.debug.search.mixing import GoodSide
from glasswork.debug.search.opening import open_call
from glasswork.debug.search.parts import Submodel, declare_part, inputs_beside
from glasswork.debug.search.running import Attempt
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
from glasswork.onnx.source import OnnxSource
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
    inside: Sequence[str]  # the branches and trips that the part was taken from, the outermost first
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
    compare: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Any,
) -> ReducedModel:
    """Writes to `output` a smallest part of an ONNX model that fails a test, and its inputs beside it.

    The keywords are the flags of `glasswork reduce`, and the options. Without `feeds`, inputs are seeded.
    """
    subject = Subject.of_call(model, feeds, options)
    criterion = Criterion(test, tolerance=Tolerance(rtol, atol), timeout=timeout, peer=compare)
    return reduce_subject(subject, criterion, as_path(output), progress_for(subject.options))


def reduce_subject(subject: Subject, criterion: Criterion, output: Path, progress: Progress) -> ReducedModel:
    if criterion.command is None:
        subject.check_runnable()
    elif "{model}" not in criterion.command:
        raise OptionError("--test should hold {model}, which stands for the path of each model to test.")
    declare_part(output)
    return Reducer(subject, criterion, progress).run(output)


class Reducer:
    def __init__(
        self,
        subject: Subject,
        criterion: Criterion,
        progress: Progress,
        side: GoodSide | None = None,
        runs: int = 0,
    ) -> None:
        """A `side` makes the choices in the place of the subject's options. Tests count on from `runs`."""
        self._subject, self._criterion, self._progress, self._runs = subject, criterion, progress, runs
        self._gate = side.gate if side else subject.gate
        self._known: dict[tuple[object, ...], TrialResult] = {}
        self._kind = Kind.WRONG  # of the whole model's failure

    def run(self, output: Path | None) -> ReducedModel:
        source = self._subject.source
        if not isinstance(source, OnnxSource):
            raise UnsupportedError(
                f"{source.name}: reduce cuts ONNX models, but this is Glasswork's IR text."
            )
        cutter = Cutter.of_model(source, self._subject.feeds, self._criterion.oracle)
        total, whole = len(cutter.part(cutter.calls).layers), self._confirm(cutter, cutter.calls)
        if whole.fails is None:
            raise InconclusiveError(
                f"the test cannot tell whether the whole model is bad. {whole.reason}".strip()
            )
        if not whole.fails:
            return ReducedModel(0, [], [], total, None, True, None, None, self._runs)
        self._kind = whole.kind
        cutter, kept, is_minimal = self._narrow(cutter)
        failure, part = self._confirm(cutter, kept).reason, cutter.part(kept)
        if output:
            part.save(output)
        model, inputs = (str(output), str(inputs_beside(output))) if output else (None, None)
        layers, inside = part.layers, list(cutter.path)
        return ReducedModel(
            len(layers), layers, inside, total, failure, is_minimal, model, inputs, self._runs
        )

    def _narrow(self, cutter: Cutter) -> tuple[Cutter, list[OnnxCall], bool]:
        """Returns a smallest failing set of calls, in the innermost graph that still fails."""
        while True:
            kept, is_minimal = shrink(cutter.calls, partial(self._fails, cutter))
            inner = len(kept) == 1 and open_call(cutter, kept[0], lambda x: self._fails(x, x.calls))
            if not inner:
                return cutter, kept, is_minimal
            if [call.layer for call in inner.calls] == [kept[0].layer]:  # It is the loop, with fewer trips.
                return inner, list(inner.calls), is_minimal
            cutter = inner

    def _fails(self, cutter: Cutter, calls: Sequence[OnnxCall]) -> bool | None:
        outcome = self._test(cutter, calls)
        return outcome.fails and outcome.kind is self._kind

    def _test(self, cutter: Cutter, calls: Sequence[OnnxCall]) -> TrialResult:
        key = (cutter.path, *(call.layer for call in calls))
        if key not in self._known:
            self._known[key] = self._run(cutter.part(calls), _title(cutter, calls))
        return self._known[key]

    def _confirm(self, cutter: Cutter, calls: Sequence[OnnxCall]) -> TrialResult:
        first, title = self._test(cutter, calls), _title(cutter, calls)
        check_steady(title, first, self._run(cutter.part(calls), f"{title}, again"))
        return first

    def _run(self, part: Submodel, title: str) -> TrialResult:
        if not part.outputs:  # It gives only values that cannot be compared, such as sequences.
            return TrialResult(Kind.GOOD)
        with tempfile.TemporaryDirectory(prefix="glasswork-") as folder:
            part.save(path := Path(folder, "model.onnx"))
            outcome = self._outcome(path, part)
        self._runs += 1
        self._progress(f"test {self._runs}, {title}: {outcome.brief}")
        return outcome

    def _outcome(self, path: Path, part: Submodel) -> TrialResult:
        criterion = self._criterion
        if criterion.command:
            paths = {"model": path, "inputs": inputs_beside(path)}
            return run_command(criterion.command, paths, criterion.timeout)
        if criterion.peer:  # What it gives depends on what it fuses, so it runs this very part.
            try:
                want = criterion.oracle(open_part(path, self._subject.source.name), part.inputs)
            except UnsupportedError as error:
                return TrialResult(Kind.UNKNOWN, str(error))
            part = part._replace(outputs=want)
        return in_child(partial(self._try, path, part), criterion.timeout)[0]

    def _try(self, path: Path, part: Submodel, _: Note) -> TrialResult:
        """Compiles and judges the part. It runs in the forked child."""
        whole = self._subject
        source = open_part(path, whole.source.name)
        subject = Subject(source, whole.options, {}, {}, part.inputs, whole.seed, whole.place)
        attempt = Attempt(subject, lambda held, _: self._gate(held), lambda _: None)
        return self._criterion.judge(subject, attempt, part.outputs)


def _title(cutter: Cutter, calls: Sequence[OnnxCall]) -> str:
    size = count(len(cutter.part(calls).layers), "node")
    return f"{size} in {cutter.path[-1]}" if cutter.path else size
