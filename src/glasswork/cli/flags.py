"""Defines the flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from glasswork.engine.options import SPECS, Options, Spec, resolve
from glasswork.support.outputs import TACTICS, FileKind, declare_output
from glasswork.support.workers import DEFAULT_TIMEOUT

Command = TypeVar("Command", bound=Callable[..., Any])

FOUND = 1  # the exit status of a command that found a difference or a fault

MODEL_HELP = (
    "MODEL is an ONNX file, hf:OWNER/NAME[@REVISION][/FILE], or a file of Glasswork's IR text. "
    "The exit status is 0 if all is well, 1 if a comparison found a mismatch, and 2 after an error."
)


def to_write(kind: FileKind) -> dict[str, Any]:
    """Returns the settings of a flag that names an output."""

    def declare(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
        if path is not None:
            declare_output(path, kind)
        return path

    return {"type": Path, "callback": declare}


def declare_trace(path: Path | None) -> None:
    from glasswork.trace.file import TRACE, is_folder

    if path is not None and not is_folder(path):
        declare_output(path, TRACE)


_TOLERANCE: dict[str, Any] = {"type": float, "metavar": "X"}

json_flag = click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON object.")
timeout_flag = click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help=f"A compilation or a run that takes longer has failed. By default, {DEFAULT_TIMEOUT:g}.",
)
shape_flag = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=SHAPE",
    help="An input's shape, as 1x128 or 1..32x1..512. Inputs that share its dimensions follow.",
)
input_flag = click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="FILE.npz|NAME=FILE.npy",
    help="Values of inputs. The others are seeded.",
)


def _option_flag(name: str, spec: Spec) -> Callable[[Command], Command]:
    match spec.flag:
        case "switch":
            return click.option(f"--{name}/--no-{name}", default=None, help=spec.help)
        case "count":
            return click.option(f"-{name[0]}", f"--{name}", count=True, help=spec.help)
    flag = f"--{name.replace('_', '-')}"
    return click.option(flag, metavar=spec.metavar, multiple=spec.flag == "list", help=spec.help)


def option_flags(command: Command) -> Command:
    """Adds a flag for each option."""
    for name, spec in reversed(SPECS.items()):
        command = _option_flag(name, spec)(command)
    return command


def model_flags(command: Command) -> Command:
    """Adds the flags that all commands with a model share."""
    flags = [
        click.argument("model"),
        input_flag,
        shape_flag,
        click.option("--check", is_flag=True, help="Compare the outputs with the reference device's."),
        click.option("--expect", type=Path, metavar="OUT.npz", help="Compare the outputs with saved ones."),
        click.option("--rtol", **_TOLERANCE, help="Compare by NumPy's rule, with this relative tolerance."),
        click.option("--atol", **_TOLERANCE, help="Compare by NumPy's rule, with this absolute tolerance."),
        click.option(
            "--save-tactics",
            **to_write(TACTICS),
            metavar="FILE",
            help="Write every choice made to a tactics file.",
        ),
        click.option(
            "--random-tactics", "seed", type=int, metavar="SEED", help="Choose legal tactics at random."
        ),
        json_flag,
        option_flags,
    ]
    for flag in reversed(flags):
        command = flag(command)
    return command


def take_options(flags: dict[str, Any]) -> Options:
    """Removes the options from a command's flags."""
    given = {name: flags.pop(name) for name in SPECS}
    # For a count or a list that was not given, click has 0 or (), which would hide the variable.
    return resolve({n: (v or None) if SPECS[n].flag in ("count", "list") else v for n, v in given.items()})
