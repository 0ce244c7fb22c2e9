"""Reports what `diff-tactics`, `bisect` and `reduce` found."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from glasswork.cli.report import Report
from glasswork.support.wording import count, listing, printable

if TYPE_CHECKING:
    from glasswork.debug.bisection import Bisection
    from glasswork.debug.reduction import ReducedModel
    from glasswork.debug.search.mixing import Departure
    from glasswork.debug.suspects import Suspect, Suspects

_RANKED_SHOWN = 10
_REVERTED_SHOWN = 5
_NOT_PROVED = "the test could not tell about some smaller ones, so this may not be the smallest"


def report_suspects(found: Suspects, *, as_json: bool, in_full: bool) -> None:
    report = _report_of(found, as_json)
    skipped = f", and skipped {count(len(found.skipped), 'unrelated file')}" if found.skipped else ""
    report.say("read", f"{count(found.good, 'good run')} and {count(found.bad, 'bad run')}{skipped}")
    if found.only_in_bad:
        report.say("only bad", *(_line(layer, x) for layer, some in found.only_in_bad.items() for x in some))
    else:
        report.say("only bad", "no tactic is used by bad runs alone. More runs would help.")
    shown = found.ranked if in_full else found.ranked[:_RANKED_SHOWN]
    lines = [line for suspect in shown for line in _ranked_lines(suspect, found)]
    if hidden := len(found.ranked) - len(shown):
        lines.append(f"and {hidden:,} more, which -v lists")
    report.say("ranked", *lines)
    report.finish()


def report_bisection(found: Bisection, output: Path | None, *, as_json: bool) -> None:
    report = _report_of(found, as_json)
    if not found.culprits:
        report.say("culprit", f"none: the bad end passes the test, in {count(found.runs, 'run')}")
        report.finish()
        return
    if not found.choices:
        _report_layers(report, found, output)
        return
    together = ["these fail only together"] if len(found.choices) > 1 and found.is_minimal else []
    report.say("culprit", *_changes(found.choices), *together, *([] if found.is_minimal else [_NOT_PROVED]))
    report.say("failure", printable(found.failure or ""))
    report.say("tests", printable(f"{found.runs}, from the good end: {found.good_end}"))
    if others := [each for each in found.reverted if each not in found.choices]:
        hidden = [f"and {len(others) - _REVERTED_SHOWN:,} more"] * (len(others) > _REVERTED_SHOWN)
        heading = "the model still fails without that, unless these are avoided too:"
        report.say("also", heading, *_changes(others[:_REVERTED_SHOWN]), *hidden)
    saved = f"saved to {printable(str(output))}" if output else "write it to a file with -o"
    report.say("fix", f"the bad end passes with {count(len(found.reverted), 'choice')} changed; {saved}")
    report.finish()


def _report_layers(report: Report, found: Bisection, output: Path | None) -> None:
    """Prints the layers at which two runtimes part, whatever the choices are."""
    layers = click.style(printable(listing(found.culprits)), bold=True)
    cause = "No choice is to blame, so look at how each runtime reads the operator."
    report.say("culprit", f"{layers}: the runtimes part here, even with all that is optional off", cause)
    report.say("failure", printable(found.failure or ""))
    report.say("tests", str(found.runs))
    unwritten = f", so {printable(str(output))} was not written" if output else ""
    report.say("fix", f"no tactics avoid it{unwritten}. `glasswork reduce` saves that part as a model.")
    report.finish()


def report_reduction(found: ReducedModel, command: str | None, *, as_json: bool) -> None:
    """Prints the result of `reduce`, with the `command` that shows the part's failure again."""
    report = _report_of(found, as_json)
    if found.nodes:
        size = f"{found.nodes:,} of {count(found.original_nodes, 'node')}: {listing(found.layers)}"
        inside = [printable(f"from {', in '.join(reversed(found.inside))}")] if found.inside else []
        report.say("part", printable(size), *inside, *([] if found.is_minimal else [_NOT_PROVED]))
        report.say("failure", printable(found.failure or ""))
        report.say("tests", str(found.runs))
        report.say("saved", printable(f"{found.model}, and its inputs to {found.inputs}"))
        report.say("next", *([printable(command)] if command else []))
    else:
        report.say("part", f"none: the whole model passes the test, in {count(found.runs, 'run')}")
    report.finish()


def _report_of(found: Suspects | Bisection | ReducedModel, as_json: bool) -> Report:
    report = Report(as_json=as_json)
    report.data = asdict(found)
    return report


def _line(layer: str, text: str) -> str:
    return f"{click.style(printable(layer), bold=True)}: {printable(text)}"


def _ranked_lines(suspect: Suspect, found: Suspects) -> Iterable[str]:
    runs = f"{suspect.bad} of {found.bad} bad runs, and {suspect.good} of {found.good} good"
    yield f"{suspect.score:.2f}  in {runs}"
    for layer, tactic in zip(suspect.layers, suspect.tactics, strict=True):
        yield f"      {_line(layer, tactic)}"


def _changes(choices: Sequence[Departure]) -> Iterable[str]:
    for each in choices:
        where = "" if each.key == each.layer else f" of {each.key}"
        yield _line(
            each.layer, f"{each.name}{where} = {json.dumps(each.bad)} (good: {json.dumps(each.good)})"
        )
