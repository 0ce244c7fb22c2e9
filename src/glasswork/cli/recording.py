"""Records a model for a command that reads traces.

That is done in a child process, so a compilation that kills its process can still be looked at.
"""

from __future__ import annotations

import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from glasswork.cli.flags import FOUND
from glasswork.errors import OptionError
from glasswork.support.console import ERROR_STATUS
from glasswork.support.workers import Installation

_NOT_FOR_RUN = {"model", "second", "layer", "port", "no_browser", "export", "perfetto", "as_json", "trace"}


def _run_flags() -> list[str]:
    """Returns the flags of `run` that were given, spelled out again."""
    context, words = click.get_current_context(), []
    for flag in context.command.params:
        name = str(flag.name)
        if name in _NOT_FOR_RUN or context.get_parameter_source(name) is not ParameterSource.COMMANDLINE:
            continue
        assert isinstance(flag, click.Option)
        value = context.params[name]
        if flag.is_flag or flag.count:
            words += [flag.opts[-1]] * value if value else flag.secondary_opts
        else:
            words += [f"{flag.opts[-1]}={each}" for each in (value if flag.multiple else [value])]
    return words


def refuse_model_flags(flags: dict[str, Any]) -> None:
    if given := _run_flags() + ["--trace"] * bool(flags["trace"]):
        raise OptionError(
            f"{given[0].partition('=')[0]} applies to a model, but {flags['model']} is a trace."
        )


def recording_path(flags: dict[str, Any], stack: ExitStack) -> Path:
    from glasswork.trace.file import SUFFIX, is_folder

    name = Path(flags["model"]).stem + SUFFIX
    path = Path(flags["trace"] or stack.enter_context(tempfile.TemporaryDirectory(prefix="glasswork-")))
    if not is_folder(path):
        return path
    with suppress(OSError):  # Recording then says what is wrong.
        path.mkdir(parents=True, exist_ok=True)
    return path / name


def record_model(flags: dict[str, Any], path: Path, verb: str = "run") -> int:
    """Returns the exit status of `run` or `compile`, whose report goes to standard error."""
    python = Installation.current()
    command = python.command("-m", "glasswork", verb, f"--trace={path}", *_run_flags(), "--", flags["model"])
    # It is no worker: it stays in the foreground, where it can draw on the terminal and hear Ctrl-C.
    status = subprocess.run(command, env=python.environment(), stdout=2).returncode
    if status < 0:
        click.echo(f"Error: the process that compiled the model was ended by signal {-status}.", err=True)
    return status if status in (0, FOUND) else ERROR_STATUS
