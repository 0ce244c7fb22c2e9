"""`python -m benchmarks.programs [NAME...]`: other people's programs on Glasswork, beside ONNX Runtime.

The first run installs them in build/programs, and downloads and exports their models.
"""

import sys
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import click

from benchmarks.__main__ import COUNT, check_publishable, run_command
from benchmarks.engines import OURS
from benchmarks.models import ROOT
from benchmarks.programs.jobs import JOBS
from benchmarks.programs.running import REQUIREMENTS, difference, prepare, started
from benchmarks.reporting.page import publish
from benchmarks.reporting.report import speedup, table
from benchmarks.reporting.results import command_line, describe_hardware, describe_versions
from benchmarks.stats import interleave, ratios

PEER = "onnxruntime"
PAGE = ROOT / "docs" / "onnxruntime.md"
HEADER = (
    "program",
    "difference",
    "first result, s: empty cache",
    "filled cache",
    "ONNX Runtime",
    "warm, ms: Glasswork",
    "ONNX Runtime",
    "speed-up",
)


def row(name: str, rounds: int, seconds: float) -> list[str]:
    print(f"measuring {name}", file=sys.stderr)
    prepare(name)
    with TemporaryDirectory() as cache:
        with started(PEER, name, cache):
            pass  # Otherwise whoever went first would pay for reading the files from the disk.
        with started(OURS, name, cache) as cold:
            pass
        with started(OURS, name, cache) as ours, started(PEER, name, cache) as peer:
            error = max(difference(name, each.outcome, peer.outcome) for each in (cold, ours))
            race = interleave({OURS: partial(ours.time, seconds), PEER: partial(peer.time, seconds)}, rounds)
    firsts = [f"{each.first_seconds:.2f}" for each in (cold, ours, peer)]
    warm = [f"{1e3 * median(times):.1f}" for times in race.values()]
    return [name, f"{error:.1e}", *firsts, *warm, speedup(ratios(race[PEER], race[OURS]))]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(JOBS)))
@click.option("--rounds", type=COUNT, default=5)
@click.option("--seconds", type=float, default=0.3, help="The least length of each engine's turn.")
@click.option("--write", "publishes", is_flag=True, help="Rewrite the figures in docs/onnxruntime.md.")
def main(names: tuple[str, ...], rounds: int, seconds: float, publishes: bool) -> None:
    if publishes:
        check_publishable(bool(names), rounds)
    rows = [row(name, rounds, seconds) for name in names or JOBS]
    pins = [line.replace("==", " ") for line in REQUIREMENTS.read_text().splitlines() if line[0] != "#"]
    text = (
        f"{table(HEADER, rows)}\n\n- Command: `{command_line('benchmarks.programs')}`\n"
        f"- Hardware: {describe_hardware()}. Rounds: {rounds}\n"
        f"- Versions: {describe_versions([])}, {', '.join(pins)}"
    )
    click.echo(text)
    if publishes:
        publish(PAGE, "programs", text)


if __name__ == "__main__":
    run_command(main)
