"""`python -m benchmarks.tensors`: decoding, a training step, a small call and long loops, as Markdown."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median
from tempfile import TemporaryDirectory

import click

from benchmarks.__main__ import COUNT, run_command
from benchmarks.ceilings import read_rate
from benchmarks.reporting.report import spread, table
from benchmarks.reporting.results import command_line, describe_hardware, describe_versions
from benchmarks.stats import interleave, ratios
from benchmarks.tensors_jobs import LOOP_STEPS, TOKENS, Figures, JobWorker
from glasswork.devices.cpu.targets import default_threads, find_target

MODELS = {"gpt2": "GPT-2, float32", "smollm2": "SmolLM2-135M, bfloat16"}
LOOPS = {"jitted": "a jitted step", "read": "no jit, read at every step", "lazy": "no jit, never read"}
BANDWIDTH = "bandwidth"  # takes its turns like a job
LOSS_TOLERANCE = 1e-3


@dataclass
class Bench:
    threads: int
    rounds: int
    cache: str
    faults: list[str] = field(default_factory=list)

    def interleave(self, jobs: Sequence[str], rounds: int | None = None) -> list[list[Figures]]:
        """Each job's rounds. All are set up first, and the others sleep while one takes its turn."""
        click.echo(f"measuring {jobs[0]}", err=True)
        with ExitStack() as stack:
            players = {job: self._player(job, stack) for job in jobs}
            return list(interleave(players, rounds or self.rounds).values())

    def _player(self, job: str, stack: ExitStack) -> Callable[[], Figures]:
        if job == BANDWIDTH:
            return lambda: {"bytes_per_s": read_rate(find_target("native"), self.threads)}
        return stack.enter_context(JobWorker(job, self.threads, self.cache)).round


def decoding(bench: Bench) -> Iterator[str]:
    rows = []
    for name, title in MODELS.items():
        ours, peer, memory = bench.interleave([f"decode {name}", f"decode_in_transformers {name}", BANDWIDTH])
        if series(ours, "result") != series(peer, "result"):
            bench.faults.append(f"{name}: Glasswork's tokens are not those of transformers")
        times, theirs, limits = series(ours), series(peer), series(memory, "bytes_per_s")
        rates = ratios(series(ours, "weight_bytes"), times)
        speeds = [f"{1 / median(each):.1f}" for each in (times, theirs)]
        sizes = [f"{ours[0]['weight_bytes'] / 1e6:.0f}", *(f"{median(x) / 1e9:.1f}" for x in (rates, limits))]
        speedup, share = spread(ratios(theirs, times), "{:.2f}x"), spread(ratios(rates, limits), "{:.0%}")
        rows.append([title, *speeds, speedup, *sizes, share])
    yield "### Decoding"
    yield (
        f"Tokens per second over {TOKENS} greedy tokens after the prompt's, with transformers in float32.\n"
        "The bandwidth is the best of the read loop's trials in the same round. Weights that stay in a\n"
        "large last-level cache can be read faster than that."
    )
    reading = ["weights, MB", "read, GB/s", "bandwidth, GB/s", "share"]
    yield table(["model", "Glasswork", "transformers", "speed-up", *reading], rows)


def training(bench: Bench) -> Iterator[str]:
    ours, peer = bench.interleave(["train", "train_in_pytorch"])
    for got, want in zip(series(ours, "result"), series(peer, "result"), strict=True):
        if not math.isclose(got, want, rel_tol=LOSS_TOLERANCE):
            bench.faults.append(f"training: Glasswork's loss is {got}, and PyTorch's is {want}")
    times = [f"{1e3 * median(series(each)):.2f}" for each in (ours, peer)]
    yield "### Training"
    yield "Milliseconds for a step of the digits example: the loss, its gradients and AdamW's update."
    yield table(
        ["network", "Glasswork, jitted", "PyTorch, eager", "speed-up"],
        [["digits", *times, spread(ratios(series(peer), series(ours)), "{:.2f}x")]],
    )


def calls(bench: Bench) -> Iterator[str]:
    (rounds,) = bench.interleave(["call"])
    cost = spread([1e6 * seconds for seconds in series(rounds)], "{:.1f}")
    yield "### A cached call"
    yield table(["jitted function", "microseconds"], [["`tanh(x * y + 1)`, 16 elements", cost]])


def loops(bench: Bench) -> Iterator[str]:
    rows = []
    for kind, title in LOOPS.items():
        [[run]] = bench.interleave([f"loop {kind}"], rounds=1)
        if run["result"] != 2:  # the fixed point
            bench.faults.append(f"the loop with {title} ends at {run['result']}, not at 2")
        times = ", ".join(f"{1e6 * seconds:.0f}" for seconds in run["seconds"])
        rows.append([title, times, ", ".join(f"{nbytes / 2**20:.1f}" for nbytes in run["bytes"])])
    yield "### Long loops"
    yield f"{LOOP_STEPS:,} steps of `x = x * 0.5 + 1` on 1,024 elements, by quarters. The first compiles."
    yield table(["loop", "microseconds a step", "resident MiB"], rows)


PARTS = {"decoding": decoding, "training": training, "calls": calls, "loops": loops}
PEERS = {"decoding": ("torch", "transformers"), "training": ("torch",)}


def series(rounds: Sequence[Figures], name: str = "seconds") -> list:
    return [figures[name] for figures in rounds]


def circumstances(bench: Bench, parts: Sequence[str]) -> str:
    versions = describe_versions(name for part in parts for name in PEERS.get(part, ()))
    return (
        f"- Command: `{command_line('benchmarks.tensors')}`\n"
        f"- Hardware: {describe_hardware()}\n"
        f"- Threads: {bench.threads}. Figures are medians of {bench.rounds} interleaved rounds, with ranges\n"
        f"- Versions: {versions}"
    )


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--threads", type=COUNT, default=default_threads(), help="For every library.")
@click.option("--rounds", type=COUNT, default=5, help="Publish no figure from fewer than five.")
def benchmark(parts: tuple[str, ...], threads: int, rounds: int) -> None:
    """Measures the named parts, or all four, and prints Markdown.

    Needs Linux. Exits with 1 if a result of Glasswork's is wrong, and with 2 on an error.
    """
    parts = parts or tuple(PARTS)
    with TemporaryDirectory() as cache:
        bench = Bench(threads, rounds, cache)
        text = "\n\n".join([circumstances(bench, parts), *(x for part in parts for x in PARTS[part](bench))])
    click.echo(text)
    for fault in dict.fromkeys(bench.faults):
        click.echo(fault, err=True)
    sys.exit(1 if bench.faults else 0)


if __name__ == "__main__":
    run_command(benchmark)
