"""Compares outputs with the values that they should have, and says where and how to go on if they differ."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from glasswork.cli.report import Report
from glasswork.cli.request import ModelRequest
from glasswork.engine.arrays import accept_expected, read_arrays
from glasswork.engine.draws import FIXED_SEED
from glasswork.engine.interpreted import ReferencePlanner
from glasswork.engine.model import Model
from glasswork.engine.options import Options
from glasswork.engine.planner import SegmentPlan
from glasswork.errors import InputError
from glasswork.ir.dtype import Array
from glasswork.program.domain import Sizes
from glasswork.program.source import Port, Source
from glasswork.reference.rounding import RoundingNoise
from glasswork.support.comparison import Comparison, Tolerance, compare, warn_unless_finite
from glasswork.support.wording import listing, printable

if TYPE_CHECKING:
    from glasswork.debug.blame import Blame
    from glasswork.debug.subject import Subject

_LAYERS_SHOWN = 6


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


def compare_all(
    got: Mapping[str, Array],
    want: Mapping[str, Array],
    tolerance: Tolerance,
    origin: str,
    reference: Reference,
) -> dict[str, Comparison]:
    """Compares each output that `want` holds. `origin` says where its values came from."""
    warn_unless_finite(want, origin)
    strict = {name: compare(got[name], want[name], tolerance) for name in got if name in want}
    return {
        name: reference.noise.compare(name, got[name], want[name], tolerance) if result.problem else result
        for name, result in strict.items()
    }


def read_expected(path: Path, outputs: Sequence[Port]) -> dict[str, Array]:
    """Reads expected outputs by name. An .npy file holds the only output."""
    found = read_arrays(path)
    if not isinstance(found, dict):
        if len(outputs) != 1:
            known = f"The model's outputs are {listing(repr(port.name) for port in outputs)}."
            raise InputError(
                f"{path}: expected an .npz file of outputs by name, but found one array. {known}"
            )
        found = {outputs[0].name: found}
    return accept_expected(found, outputs, str(path))


def diagnose(
    report: Report,
    request: ModelRequest,
    source: Source,
    plan: SegmentPlan,
    sizes: Sizes,
    feeds: Mapping[str, Array],
    failed: Collection[str],
) -> None:
    """Names the layer where the outputs began to go wrong, or to be not finite.

    `failed` holds "check" and "expect", if those comparisons did.
    """
    from glasswork.debug.blame import Cause, find_blame
    from glasswork.debug.subject import Subject

    subject = Subject(source, request.options, plan.domain.box, sizes, feeds, request.seed)
    tolerance = Tolerance(request.rtol, request.atol)
    blame = find_blame(subject, plan.program, plan.compiled.choices, tolerance)
    report.data["first_wrong"] = blame and asdict(blame)
    report.say("layer", *(_blame_lines(blame) if blame else ["every step agrees with the reference device"]))
    if "check" in failed or (failed and blame and blame.cause is not Cause.MODEL):
        words = [word for flag in request.inputs for word in ("--input", flag)]
        words += [word for flag in request.shapes for word in ("--shape", flag)]
        words += [] if "check" in failed else ["--expect", str(request.expect)]
        command = command_line("bisect", request.model, words, subject, tolerance)
        report.data["next"] = f"{command} -o fixed.json"
        report.say("next", printable(report.data["next"]))


def command_line(verb: str, model: str, words: Sequence[str], subject: Subject, tolerance: Tolerance) -> str:
    """Returns a shell command whose flags make it compile and compare as this one did."""
    options, usual = subject.options, Options()
    flags: dict[str, object] = {
        name: getattr(options, name)
        for name in ("device", "tactics", "weights", "precision", "target", "threads")
        if getattr(options, name) != getattr(usual, name)
    }
    flags |= {"disable": ",".join(sorted(options.disable)) or None, "random-tactics": subject.seed}
    flags |= {"rtol": tolerance.rtol, "atol": tolerance.atol}
    given = [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]
    given += [] if options.tuned else ["--no-tuned"]
    return shlex.join(["glasswork", verb, f"./{model}" if model.startswith("-") else model, *words, *given])


def _blame_lines(blame: Blame) -> list[str]:
    from glasswork.debug.blame import Cause

    others = listing((layer for layer in blame.layers if layer != blame.layer), _LAYERS_SHOWN)
    shared = f", which also computes {others}" if set(blame.layers) - {blame.layer} else ""
    cause = {
        Cause.KERNEL: f"It went wrong in the code of step {blame.step}{shared}.",
        Cause.GRAPH: "It is so before any kernel is made, by a rule, an algorithm or its weights' type.",
        Cause.MODEL: "It is so on the reference device too: look at the model and its inputs.",
    }[blame.cause]
    fault = "wrong" if blame.is_finite else "not finite"
    name = click.style(printable(blame.layer), fg="red", bold=True)
    return [f"{name} is the first that is {fault}: {blame.problem}", printable(cause)]
