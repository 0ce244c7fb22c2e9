"""`python -m benchmarks`: makes the models that are missing, measures, and prints or publishes the tables."""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import TextIO

import click

from benchmarks.engines import COMPILERS, PEERS
from benchmarks.measure import Bench
from benchmarks.models import DEFAULT_FOLDER, ROOT, BenchmarkError
from benchmarks.parts import PARTS
from benchmarks.reporting.page import places, publish
from benchmarks.reporting.results import command_line, describe_hardware, describe_versions
from glasswork.devices.cpu.targets import default_threads, find_target
from glasswork.errors import Error

PAGE = ROOT / "docs" / "performance.md"
LEAST_ROUNDS = 5  # for a time that is published
COUNT = click.IntRange(min=1)
CASES = "\n\n".join(f"{name}: {', '.join(part.cases)}" for name, part in PARTS.items())


@click.command(context_settings={"show_default": True}, epilog=f"The parts and their cases:\n\n{CASES}")
@click.argument("patterns", nargs=-1, metavar="[CASE]...")
@click.option(
    "--part",
    "parts",
    multiple=True,
    type=click.Choice([*PARTS, "all"]),
    metavar="PART",
    help="Repeatable; or `all`.",
)
@click.option("--peer", "peers", multiple=True, type=click.Choice(PEERS), default=PEERS, help="Repeatable.")
@click.option("--compilers", is_flag=True, help="Add torch.compile and tinygrad to the part `speed`.")
@click.option("--threads", type=COUNT, default=default_threads(), help="For every engine.")
@click.option("--target", default="native", help="The CPU that Glasswork compiles for.")
@click.option("--rounds", type=COUNT, help="In place of each part's own number.")
@click.option("--seconds", type=click.FloatRange(min=0), help="Of each turn, in place of each part's own.")
@click.option("--models", "folder", type=click.Path(file_okay=False, path_type=Path), default=DEFAULT_FOLDER)
@click.option("--json", "json_file", type=click.File("w", lazy=False), help="Write the raw rounds here.")
@click.option("--write", is_flag=True, help="Rewrite the tables of docs/performance.md, and no others.")
def benchmark(
    patterns: tuple[str, ...],
    parts: tuple[str, ...],
    peers: tuple[str, ...],
    compilers: bool,
    threads: int,
    target: str,
    rounds: int | None,
    seconds: float | None,
    folder: Path,
    json_file: TextIO | None,
    write: bool,
) -> None:
    """Measures Glasswork, and prints Markdown. With no arguments, the six models against the peers.

    A CASE, which may be a pattern such as 'conv-*', narrows the parts to it. Without --part, it is measured
    in the first part that has it.

    Needs Linux. Exits with 1 if a result of Glasswork's is wrong, and with 2 on an error.
    """
    chosen = select(parts, patterns)
    if write:
        check_publishable(bool(patterns), rounds)
        chosen = on_the_page(chosen, "all" in parts)
    further = COMPILERS if compilers else ()
    describe_versions([*peers, *further])  # so that a missing peer is found before anything is measured
    raw, faults = {}, []
    for name, cases in chosen.items():
        part, began = PARTS[name], time.monotonic()
        turn = part.seconds if seconds is None else seconds
        chart = PAGE.with_suffix(".svg") if write else None
        bench = Bench(
            threads, rounds or part.rounds, turn, target, folder, peers, further, chart, details=not write
        )
        blocks = list(part.measure(bench, cases))
        text = "\n\n".join(
            [*blocks, *(f"**Wrong:** {x}." for x in dict.fromkeys(bench.faults)), circumstances(bench)]
        )
        click.echo(f"## {name}\n\n{text}\n")
        click.echo(f"{name} took {time.monotonic() - began:.0f} s", err=True)
        if write:
            publish(PAGE, name, text)
        raw[name] = bench.raw
        faults += bench.faults
    if json_file:
        json.dump(raw, json_file, indent=1, default=asdict)
    sys.exit(1 if faults else 0)


def check_publishable(narrowed: bool, rounds: int | None) -> None:
    if narrowed:
        raise click.UsageError(
            "--write replaces whole tables, so it cannot be narrowed to some of their rows."
        )
    if rounds and rounds < LEAST_ROUNDS:
        raise click.UsageError(f"--write needs at least {LEAST_ROUNDS} rounds, but --rounds is {rounds}.")


def on_the_page(chosen: dict[str, list[str]], everything: bool) -> dict[str, list[str]]:
    """Returns the parts that the page shows. To ask for another by name is an error."""
    shown = places(PAGE)
    if not everything and (others := [name for name in chosen if name not in shown]):
        raise click.UsageError(f"{PAGE.name} shows only {', '.join(shown)}. Run {others[0]} without --write.")
    return {name: cases for name, cases in chosen.items() if name in shown}


def select(parts: Sequence[str], patterns: Sequence[str]) -> dict[str, list[str]]:
    """The cases to measure, by part."""
    named = list(PARTS) if "all" in parts else parts
    if not patterns:
        return {name: list(PARTS[name].cases) for name in named or ["speed"]}
    chosen: dict[str, list[str]] = {}
    for pattern in patterns:
        found = [
            (name, case)
            for name in named or PARTS
            for case in PARTS[name].cases
            if fnmatchcase(case, pattern)
        ]
        if not found:
            raise click.UsageError(f"no case of {', '.join(named or PARTS)} matches {pattern!r}.")
        for name, case in found:
            if (named or name == found[0][0]) and case not in chosen.setdefault(name, []):
                chosen[name].append(case)
    return chosen


def circumstances(bench: Bench) -> str:
    return (
        f"- Command: `{command_line('benchmarks')}`\n"
        f"- Hardware: {describe_hardware()}. Target: {find_target(bench.target).name}. "
        f"Threads: {bench.threads}. Rounds: {bench.rounds}\n"
        f"- Versions: {describe_versions(bench.packages)}"
    )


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
