"""`python -m benchmarks.torch_compile`: Glasswork against Inductor, as back ends of `torch.compile`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory

import click

from benchmarks.__main__ import COUNT, check_publishable, run_command
from benchmarks.engines import Setup
from benchmarks.measure import times, worst_error
from benchmarks.models import NAMES, ROOT, TOLERANCE, Model, prepare
from benchmarks.reporting.page import publish
from benchmarks.reporting.report import milliseconds, speedup, table
from benchmarks.reporting.results import command_line, describe_hardware, describe_versions
from benchmarks.stats import interleave, ratios
from benchmarks.worker import Round, Start, Worker
from glasswork.devices.cpu.targets import default_threads

PAGE = ROOT / "docs" / "torch.md"
MODELS = ("resnet50", "bert", "gpt2")
OURS, PEER = "torch-glasswork", "torch-inductor"
HEADER = (
    *("model", "compile: Glasswork", "Inductor", "ratio"),
    *("run: Glasswork", "Inductor", "speed-up", "error"),
)


def race(
    model: Model, threads: int, rounds: int, seconds: float
) -> tuple[dict[str, Start], dict[str, list[Round]]]:
    """Each compiles alone, from an empty cache. Then they take turns."""
    print(f"measuring {model.name}", file=sys.stderr)
    with ExitStack() as stack:
        starts, players = {}, {}
        for engine in (OURS, PEER):
            setup = Setup(threads, {"cache": stack.enter_context(TemporaryDirectory())})
            worker = stack.enter_context(Worker(engine, model, setup))
            starts[engine], players[engine] = worker.start, partial(worker.time, seconds)
        return starts, interleave(players, rounds)


def row(name: str, starts: dict[str, Start], rounds: dict[str, list[Round]]) -> Sequence[str]:
    ours, peer = starts[OURS].first_call_s, starts[PEER].first_call_s
    error = worst_error([starts[OURS], *rounds[OURS]])
    return [
        name,
        *(f"{ours:.1f} s", f"{peer:.1f} s", f"{ours / peer:.2f}"),
        *(f"{milliseconds(rounds[engine])} ms" for engine in (OURS, PEER)),
        speedup(ratios(times(rounds[PEER]), times(rounds[OURS]))),
        f"{error:.1e}" + ("" if error <= TOLERANCE else " **wrong**"),
    ]


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(NAMES), metavar="[MODEL]...")
@click.option("--threads", type=COUNT, default=default_threads())
@click.option("--rounds", type=COUNT, default=9)
@click.option("--seconds", type=click.FloatRange(min=0), default=0.5, help="Of each turn.")
@click.option("--write", is_flag=True, help="Rewrite the figures in docs/torch.md.")
def benchmark(names: tuple[str, ...], threads: int, rounds: int, seconds: float, write: bool) -> None:
    """Prints Markdown. Exits with 1 if a result of Glasswork's is wrong, and with 2 on an error."""
    if write:
        check_publishable(bool(names), rounds)
    versions = describe_versions(["torch", "transformers"])
    rows = [row(name, *race(prepare(name), threads, rounds, seconds)) for name in names or MODELS]
    text = (
        f"{table(HEADER, rows)}\n\n- Command: `{command_line('benchmarks.torch_compile')}`\n"
        f"- Hardware: {describe_hardware()}. Threads: {threads}. Rounds: {rounds}\n- Versions: {versions}"
    )
    click.echo(text)
    if write:
        publish(PAGE, "torch", text)
    sys.exit(1 if any("wrong" in each[-1] for each in rows) else 0)


if __name__ == "__main__":
    run_command(benchmark)
