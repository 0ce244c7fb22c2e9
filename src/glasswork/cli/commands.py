"""The commands and their flags. Nothing heavy is imported until one runs, so `--help` is quick."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from glasswork.cli.request import Request
from glasswork.runtime.options import SPECS, Spec, resolve
from glasswork.tuner.searches import SEARCHES
from glasswork.tuner.settings import DEFAULT_BUDGET, Settings
from glasswork.version import __version__

Command = TypeVar("Command", bound=Callable[..., Any])

_MODEL_HELP = (
    "MODEL is an ONNX file, hf:OWNER/NAME[@REVISION][/FILE], or a file of Glasswork's IR text. "
    "The exit status is 0 if all is well, 1 if a comparison found a mismatch, and 2 after an error."
)
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


def _writable(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Said before a long compilation, and not after."""
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}.")
    return path


def _tolerance(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter(f"expected a finite number that is not negative, but found {value}.")
    return value


_TO_WRITE: dict[str, Any] = {"type": click.Path(dir_okay=False, path_type=Path), "callback": _writable}
_TOLERANCE: dict[str, Any] = {"type": float, "callback": _tolerance, "metavar": "X"}


def _option_flag(name: str, spec: Spec) -> Callable[[Command], Command]:
    match spec.flag:
        case "switch":
            return click.option(f"--{name}/--no-{name}", default=None, help=spec.help)
        case "count":
            return click.option(f"-{name[0]}", f"--{name}", count=True, help=spec.help)
    return click.option(f"--{name}", metavar=spec.metavar, multiple=spec.flag == "list", help=spec.help)


def _model_flags(command: Command) -> Command:
    """What all commands that take a model share."""
    flags = [
        click.argument("model"),
        click.option(
            "--input",
            "inputs",
            multiple=True,
            metavar="FILE.npz|NAME=FILE.npy",
            help="Values of inputs. The others are seeded.",
        ),
        click.option(
            "--shape",
            "shapes",
            multiple=True,
            metavar="NAME=SHAPE",
            help="An input's shape, as 1x128 or 1..32x1..512. Inputs that share its dimensions follow.",
        ),
        click.option("--check", is_flag=True, help="Compare the outputs with the reference device's."),
        click.option("--expect", type=Path, metavar="OUT.npz", help="Compare the outputs with saved ones."),
        click.option("--rtol", **_TOLERANCE, help="Compare by NumPy's rule, with this relative tolerance."),
        click.option("--atol", **_TOLERANCE, help="Compare by NumPy's rule, with this absolute tolerance."),
        click.option("--save-tactics", **_TO_WRITE, help="Write every choice made to a tactics file."),
        click.option(
            "--random-tactics", "seed", type=int, metavar="SEED", help="Choose legal tactics at random."
        ),
        click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON object."),
        *(_option_flag(name, spec) for name, spec in SPECS.items()),
    ]
    for flag in reversed(flags):
        command = flag(command)
    return command


@click.group(context_settings=_SETTINGS)
@click.version_option(__version__, message="%(prog)s %(version)s")
def glasswork() -> None:
    """A tensor compiler that you can see through."""


@glasswork.command("run", epilog=_MODEL_HELP)
@click.option("-o", "--output", **_TO_WRITE, metavar="OUT.npz", help="Save the outputs.")
@click.option("--bench", is_flag=True, help="Time repeated runs.")
@click.option("--profile", is_flag=True, help="Print the table of kernels by time.")
@click.option(
    "--compare", type=click.Choice(["onnxruntime"]), help="Add that runtime's error, and interleaved times."
)
@_model_flags
def run(**flags: Any) -> int:
    """Compile a model and run it."""
    return _perform(flags, always_run=True)


@glasswork.command("compile", epilog=_MODEL_HELP)
@_model_flags
def compile_(**flags: Any) -> int:
    """Compile a model into the cache, ahead of time."""
    return _perform(flags, always_run=False)


@glasswork.command("tune", epilog=_MODEL_HELP)
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help=f"How long to take. {DEFAULT_BUDGET:.0f}, unless --trials is given.",
)
@click.option("--trials", type=int, metavar="N", help="Stop after measuring this many candidates.")
@click.option("--search", type=click.Choice(list(SEARCHES)), default="mcts", help="How to search.")
@click.option("--seed", "search_seed", type=int, default=0, metavar="N", help="The search's seed.")
@click.option("--cluster", metavar="ADDRESS", help="A dask scheduler, whose workers search the kernels.")
@click.option("-o", "--output", **_TO_WRITE, metavar="FILE", help="Write the result as a tactics file.")
@click.option("--trees", **_TO_WRITE, metavar="FILE", help="Write the search trees as .dot, .svg or .json.")
@_model_flags
def tune(**flags: Any) -> int:
    """Search for faster choices, and keep them for later runs."""
    settings = Settings(*map(flags.pop, ("budget", "trials", "search", "search_seed", "cluster")))
    return _perform(flags | {"tuning": settings}, always_run=False)


def _perform(flags: dict[str, Any], *, always_run: bool) -> int:
    given = {name: flags.pop(name) for name in SPECS}
    # For a count or a list that was not given, click has 0 or (), which would hide the variable.
    options = resolve({n: (v or None) if SPECS[n].flag in ("count", "list") else v for n, v in given.items()})
    request = Request(options=options, always_run=always_run, **flags)
    from glasswork.cli.job import Job

    return Job(request).perform()
