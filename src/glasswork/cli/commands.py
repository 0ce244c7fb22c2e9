"""Defines the commands. Nothing heavy is imported until one runs, so `--help` is quick."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from glasswork.cli.comparing import diff, replay
from glasswork.cli.debugging import bisect, diff_tactics, reduce
from glasswork.cli.devices import devices
from glasswork.cli.explain import explain
from glasswork.cli.exporting import export
from glasswork.cli.flags import MODEL_HELP, declare_trace, model_flags, take_options, to_write
from glasswork.cli.request import ModelRequest
from glasswork.cli.view import view
from glasswork.support.outputs import NPZ, TACTICS, TREES, growing
from glasswork.tuner.search.searches import SEARCHES
from glasswork.tuner.settings import DEFAULT_BUDGET, Settings
from glasswork.version import __version__

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


@click.group(context_settings=_SETTINGS)
@click.version_option(__version__, message="%(prog)s %(version)s")
def glasswork() -> None:
    """A tensor compiler that you can see through."""


@glasswork.command("run", epilog=MODEL_HELP)
@click.option("-o", "--output", **to_write(NPZ), metavar="OUT.npz", help="Save the outputs.")
@click.option("--bench", is_flag=True, help="Time repeated runs.")
@click.option("--profile", is_flag=True, help="Print the table of kernels by time.")
@click.option(
    "--compare", type=click.Choice(["onnxruntime"]), help="Add that runtime's error, and interleaved times."
)
@model_flags
def run(**flags: Any) -> int:
    """Compile a model and run it."""
    return _perform(flags, always_run=True)


@glasswork.command("compile", epilog=MODEL_HELP)
@model_flags
def compile_(**flags: Any) -> int:
    """Compile a model into the cache, ahead of time."""
    return _perform(flags, always_run=False)


@glasswork.command("tune", epilog=MODEL_HELP)
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help=f"How long to take. {DEFAULT_BUDGET:.0f}, unless --trials is given.",
)
@click.option(
    "--max-error",
    type=float,
    metavar="E",
    help="Also choose each layer's precision, within this relative L2 error of the float model's outputs.",
)
@click.option("--samples", type=Path, metavar="FOLDER", help="An .npz file of inputs for each sample.")
@click.option("--trials", type=int, metavar="N", help="Stop after measuring this many candidates.")
@click.option("--search", type=click.Choice(list(SEARCHES)), default="mcts", help="How to search.")
@click.option("--seed", "search_seed", type=int, default=0, metavar="N", help="The search's seed.")
@click.option("--cluster", metavar="ADDRESS", help="A dask scheduler, whose workers search the kernels.")
@click.option(
    "-o", "--output", **to_write(TACTICS), metavar="FILE", help="Write the result as a tactics file."
)
@click.option(
    "--trees", **to_write(TREES), metavar="FILE", help="Write the search trees as .dot, .svg or .json."
)
@model_flags
def tune(**flags: Any) -> int:
    """Search for faster choices, and keep them for later runs."""
    settings = Settings(
        *map(flags.pop, ("budget", "trials", "search", "search_seed", "cluster", "max_error"))
    )
    return _perform(flags | {"tuning": settings}, always_run=False)


glasswork.add_command(export)
glasswork.add_command(view)
glasswork.add_command(explain)
glasswork.add_command(diff)
glasswork.add_command(replay)
glasswork.add_command(diff_tactics)
glasswork.add_command(bisect)
glasswork.add_command(reduce)
glasswork.add_command(devices)


def _perform(flags: dict[str, Any], *, always_run: bool) -> int:
    options = take_options(flags)
    declare_trace(options.trace)
    request = ModelRequest(options=options, always_run=always_run, **flags)
    from glasswork.cli.job import ModelJob
    from glasswork.engine.recording.switch import record

    if not options.trace:
        return ModelJob(request).perform()
    from glasswork.trace.file import TRACE

    with growing(options.trace, TRACE), record(options.trace):
        return ModelJob(request).perform()
