"""Defines the commands that find what broke a result: `diff-tactics`, `bisect` and `reduce`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glasswork.cli.flags import (
    FOUND,
    MODEL_HELP,
    json_flag,
    model_flags,
    take_options,
    timeout_flag,
)
from glasswork.errors import OptionError
from glasswork.support.console import warn
from glasswork.support.system.processes import termination_as_interrupt
from glasswork.support.wording import printable

if TYPE_CHECKING:
    from glasswork.debug.search.judging import Criterion
    from glasswork.debug.subject import Subject

_TEST_HELP = "A shell command to run instead: status 0 is good, 125 cannot tell, and anything else bad."

_compare_flag = click.option(
    "--compare", type=click.Choice(["onnxruntime"]), help="Take that runtime's outputs as the right ones."
)


def _without(*names: str) -> Callable[[click.Command], click.Command]:
    """Takes from a command those of the shared flags that it has no use for."""

    def remove(command: click.Command) -> click.Command:
        command.params = [flag for flag in command.params if flag.name not in names]
        return command

    return remove


@click.command(
    "diff-tactics", epilog="The exit status is 1 if there are suspects, 0 if not, and 2 after an error."
)
@click.option("--dir", "folder", default=".", metavar="FOLDER", help="Holds good/ and bad/.")
@click.option("--good", metavar="PATH", help="A file of a good run, or a folder of them.")
@click.option("--bad", metavar="PATH", help="A file of a bad run, or a folder of them.")
@json_flag
@click.option("-v", "--verbose", count=True, help="List the files that were skipped, and every suspect.")
def diff_tactics(folder: str, good: str | None, bad: str | None, as_json: bool, verbose: int) -> int:
    """Find suspects in the tactics of good and bad runs.

    It reads Glasswork's tactics files, and the TensorRT tactic replays that Polygraphy writes.
    """
    from glasswork.cli.findings import report_suspects
    from glasswork.debug import suspects

    found = suspects.diff_tactics(folder, good=good, bad=bad)
    for path, reason in found.skipped.items() if verbose else ():
        _progress(f"Skipped {path}: {reason}.")
    report_suspects(found, as_json=as_json, in_full=bool(verbose))
    return FOUND if found.only_in_bad or found.ranked else 0


@_without("save_tactics")
@click.command("bisect", epilog=MODEL_HELP)
@click.option(
    "--good", type=Path, metavar="FILE", help="Tactics that pass. By default, all that is optional off."
)
@click.option(
    "--bad", type=Path, metavar="FILE", help="Tactics that fail. By default, those that `run` takes."
)
@click.option("--test", metavar="'CMD {tactics}'", help=_TEST_HELP)
@_compare_flag
@click.option("--slower-than", type=float, metavar="MS", help="Call a run bad if it takes longer than this.")
@timeout_flag
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Sort the tactics files that are tried into its good/ and bad/.",
)
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write tactics that avoid the failure.")
@model_flags
def bisect(**flags: Any) -> int:
    """Find the smallest set of choices that fails.

    Unless another test is given, the outputs are compared with the reference device's.
    """
    from glasswork.cli.check import read_expected
    from glasswork.cli.findings import report_bisection
    from glasswork.debug.bisection import bisect_subject

    if flags["bad"] and flags["tactics"]:
        raise OptionError("--bad and --tactics both name the tactics that fail. Give one of them.")
    subject = _subject(flags | {"tactics": flags["bad"] or flags["tactics"]})
    expected = flags["expect"] and read_expected(flags["expect"], subject.source.signature().outputs)
    criterion = _criterion(flags, slower_than=flags["slower_than"], expected=expected)
    with termination_as_interrupt():
        found = bisect_subject(subject, criterion, flags["good"], flags["keep"], flags["output"], _progress)
    report_bisection(found, flags["output"], as_json=flags["as_json"])
    return FOUND if found.culprits else 0


@_without("save_tactics", "expect")
@click.command("reduce", epilog=MODEL_HELP)
@click.option("--test", metavar="'CMD {model}'", help=f"{_TEST_HELP} {{inputs}} is the part's .npz file.")
@_compare_flag
@timeout_flag
@click.option("-o", "--output", type=Path, required=True, metavar="FILE", help="Where to save the part.")
@model_flags
def reduce(**flags: Any) -> int:
    """Cut an ONNX model down to the smallest part that still fails.

    Unless another test is given, the outputs are compared with the reference device's.
    """
    from glasswork.cli.check import command_line
    from glasswork.cli.findings import report_reduction
    from glasswork.debug.reduction import reduce_subject

    subject = _subject(flags)
    criterion = _criterion(flags)
    with termination_as_interrupt():
        found = reduce_subject(subject, criterion, flags["output"], _progress)
    command = None
    if found.model and found.inputs and criterion.compares:
        words = [
            "--input",
            found.inputs,
            "--check",
            *(["--compare", criterion.peer] if criterion.peer else []),
        ]
        command = command_line("run", found.model, words, subject.options, subject.seed, criterion.tolerance)
    report_reduction(found, command, as_json=flags["as_json"])
    return FOUND if found.nodes else 0


def _subject(flags: dict[str, Any]) -> Subject:
    from glasswork.cli.workload import read_workload
    from glasswork.debug.subject import Subject
    from glasswork.engine.shapes import Inputs
    from glasswork.loading import open_source

    options, source = take_options(dict(flags)), open_source(flags["model"])
    workload = read_workload(Inputs(source.name, source.signature().inputs), flags["inputs"], flags["shapes"])
    for name in ("strict", "trace", "tune"):
        if flags[name]:
            warn(f"--{name} has no effect on a search.")
    workload.say_defaults()
    return Subject(source, options, workload.box, workload.sizes, workload.given, flags["seed"])


def _criterion(flags: dict[str, Any], **tests: Any) -> Criterion:
    from glasswork.debug.search.judging import Criterion
    from glasswork.support.comparison import Tolerance

    tolerance = Tolerance(flags["rtol"], flags["atol"])
    criterion = Criterion(
        flags["test"], tolerance=tolerance, timeout=flags["timeout"], peer=flags["compare"], **tests
    )
    if flags["check"] and not (criterion.compares and criterion.expected is None and not criterion.peer):
        raise OptionError("--check is the test only if no other is given. Choose one.")
    return criterion


def _progress(line: str) -> None:
    click.echo(printable(line), err=True)
