"""`python -m benchmarks`: makes the models that are missing, measures, and prints the tables."""

import json
import os
import shlex
import sys
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import TextIO

import click

from benchmarks import measure
from benchmarks.ceilings import highest, measure_ceilings
from benchmarks.engines import OURS, PEERS
from benchmarks.flops import count_flops
from benchmarks.models import DEFAULT_FOLDER, NAMES, TOLERANCE, BenchmarkError, prepare
from benchmarks.report import report
from benchmarks.results import Results, describe_hardware, find_versions
from glasswork.devices.cpu.targets import default_threads, find_target
from glasswork.errors import Error

PARTS = ("speed", "ceilings", "startup")
COUNT = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), default=PARTS, help="Repeatable.")
@click.option("--peer", "peers", multiple=True, type=click.Choice(PEERS), default=PEERS, help="Repeatable.")
@click.option("--threads", type=COUNT, default=default_threads(), help="For every engine.")
@click.option("--target", default="native", help="The CPU that Glasswork compiles for.")
@click.option("--rounds", type=COUNT, default=7, help="Of speed. Publish no figure from fewer than five.")
@click.option("--seconds", type=click.FloatRange(min=0), default=1.0, help="Per engine in each round.")
@click.option("--starts", type=COUNT, default=3, help="Rounds of start-up.")
@click.option("--models", "folder", type=click.Path(file_okay=False, path_type=Path), default=DEFAULT_FOLDER)
@click.option("--json", "json_file", type=click.File("w", lazy=False), help="Write the raw rounds here.")
def benchmark(
    names: tuple[str, ...],
    parts: tuple[str, ...],
    peers: tuple[str, ...],
    threads: int,
    target: str,
    rounds: int,
    seconds: float,
    starts: int,
    folder: Path,
    json_file: TextIO | None,
) -> None:
    """Measures Glasswork against its peers on the named models, or on all six, and prints Markdown.

    Needs Linux. Exits with 1 if a result of Glasswork's is too far from PyTorch's, and with 2 on an error.
    """
    engines = list(dict.fromkeys((OURS, *peers)))
    versions = find_versions([*engines, measure.STARTUP_PEER])
    results = Results(command_line(), describe_hardware(), versions, threads, find_target(target).name)
    models = [prepare(name, folder) for name in names or NAMES] if {"speed", "startup"} & set(parts) else []

    if "ceilings" in parts:
        results.ceilings = measure_ceilings(threads)
    for model in models:
        click.echo(f"measuring {model.name}", err=True)
        if "speed" in parts:
            results.flops[model.name] = count_flops(model.onnx_file, model.feeds())
            results.speed[model.name] = measure.speed(model, engines, threads, target, rounds, seconds)
        if "startup" in parts:
            results.startup[model.name] = measure.startup(model, threads, target, starts)
    if results.ceilings and models:  # Again, since a busy spell can outlast one measurement.
        results.ceilings = highest([results.ceilings, measure_ceilings(threads)])
    finish(results, json_file)


def finish(results: Results, json_file: TextIO | None) -> None:
    click.echo(report(results))
    if json_file:
        json.dump(asdict(results), json_file, indent=1)
    inaccurate = results.inaccurate()
    for name, error in inaccurate.items():
        click.echo(f"{name}: Glasswork is {error:.1e} from PyTorch; the limit is {TOLERANCE:.0e}", err=True)
    sys.exit(1 if inaccurate else 0)


def command_line() -> str:
    """With the variables that set Glasswork's options, since they change the figures as flags do."""
    options = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("GLASSWORK_")]
    return shlex.join([*options, "python", "-m", "benchmarks", *sys.argv[1:]])


def run_command(command: click.Command) -> None:
    """A benchmark that cannot run ends with one message and the status 2."""
    try:
        command()
    except PackageNotFoundError as error:
        click.echo(f"error: {error.name} is not installed. `make bench` installs the peers.", err=True)
    except (BenchmarkError, Error) as error:
        click.echo(f"error: {error}", err=True)
    sys.exit(2)


if __name__ == "__main__":
    run_command(benchmark)
