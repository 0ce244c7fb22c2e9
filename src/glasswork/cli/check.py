"""Compares outputs with the values that they should have, and says where and how to go on if they differ."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from glasswork.cli.report import Report
from glasswork.cli.request import ModelRequest
from glasswork.debug.oracles import Reference
from glasswork.engine.arrays import accept_expected, read_arrays
from glasswork.engine.options import Options
from glasswork.engine.planner import Planner
from glasswork.errors import InputError
from glasswork.ir.choices import Layers
from glasswork.ir.dtype import Array
from glasswork.program.source import Port
from glasswork.support.comparison import Comparison, Tolerance, compare, warn_unless_finite
from glasswork.support.wording import listing, printable

if TYPE_CHECKING:
    from glasswork.debug.blame import Blame

_LAYERS_SHOWN = 6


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
    planner: Planner,
    feeds: Mapping[str, Array],
    choices: Layers,
    failed: Collection[str],
) -> None:
    """Names the layer where the outputs began to go wrong, or to be not finite.

    `failed` holds "check" and "expect", if those comparisons did.
    """
    from glasswork.debug.blame import Cause, find_blame

    blame = find_blame(planner, feeds, choices, Tolerance(request.rtol, request.atol))
    report.data["first_wrong"] = blame and asdict(blame)
    report.say("layer", *(_blame_lines(blame) if blame else _agreement_lines(planner)))
    if "check" in failed or (failed and blame and blame.cause is not Cause.MODEL):
        suggest_bisect(report, request, [] if "check" in failed else ["--expect", str(request.expect)])


def suggest_bisect(report: Report, request: ModelRequest, test: Sequence[str]) -> None:
    """Says which command to run next. `test` holds the flags of the comparison that failed."""
    words = [word for flag in request.inputs for word in ("--input", flag)]
    words += [word for flag in request.shapes for word in ("--shape", flag)]
    tolerance = Tolerance(request.rtol, request.atol)
    command = command_line("bisect", request.model, [*words, *test], request.options, request.seed, tolerance)
    report.data["next"] = f"{command} -o fixed.json"
    report.say("next", printable(report.data["next"]))


def command_line(
    verb: str, model: str, words: Sequence[str], options: Options, seed: int | None, tolerance: Tolerance
) -> str:
    """Returns a shell command whose flags make it compile and compare as this one did."""
    usual = Options()
    flags: dict[str, object] = {
        name: getattr(options, name)
        for name in ("device", "tactics", "weights", "precision", "target", "threads")
        if getattr(options, name) != getattr(usual, name)
    }
    flags |= {"disable": ",".join(sorted(options.disable)) or None, "random-tactics": seed}
    flags |= {"rtol": tolerance.rtol, "atol": tolerance.atol}
    given = [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]
    given += [word for each in options.force for word in ("--force", each)]
    given += [] if options.tuned else ["--no-tuned"]
    return shlex.join(["glasswork", verb, f"./{model}" if model.startswith("-") else model, *words, *given])


def _agreement_lines(planner: Planner) -> list[str]:
    apart = "Each run of a segment was checked on its own inputs, so small errors may still add up."
    return ["every step agrees with the reference device", *[apart] * any(x.handover for x in planner.plans)]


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
    trip = f", on trip {blame.trip:,} of its loop" * (blame.trip > 1)
    return [f"{name} is the first that is {fault}{trip}: {blame.problem}", printable(cause)]
