"""`python -m benchmarks.exported`: C programs against Python and ONNX Runtime, and the recipe's cache."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np

import glasswork as gw
from benchmarks.decoding.files import decoder_folder
from benchmarks.exported.program import Call, CProgram, have_same_bits
from benchmarks.models import DEFAULT_FOLDER, ROOT, prepare
from benchmarks.parts.quantised import write
from benchmarks.reporting.report import speedup, spread, table
from benchmarks.stats import interleave, ratios
from glasswork.devices.cpu.targets import default_threads, find_target

RECIPE = "x86-64-v3,x86-64-v3-vnni,x86-64-v4,x86-64-v4-vnni"  # of docs/usage.md
DECODER = "smollm2-int4"
SHAPES = {
    "minilm": {"input_ids": "1..8x1..256"},
    "resnet50-qdq": {},
    DECODER: {"input_ids": "1x1..512", "attention_mask": "1x1..2048"},
}
PROMPT, TOKENS, REPEATS = 32, 32, 5
PEER = """
import sys, time, numpy, onnxruntime
def resident(field):
    return next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith(field)) / 1024
feeds, options = dict(numpy.load(sys.argv[2])), onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
before, start = resident("VmRSS"), time.perf_counter()
onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"]).run(None, feeds)
print(time.perf_counter() - start, resident("VmHWM"), resident("VmHWM") - before, flush=True)
"""


class Case:
    def __init__(self, name: str, folder: Path, threads: int) -> None:
        self.name, self.threads, self.folder = name, threads, ROOT / "build" / "exported" / name
        if name == DECODER:
            self.file, self.calls = decoder_folder(name, folder) / "model.onnx", list(decoding_calls())
        else:
            self.model = prepare(name, folder, partial(write, folder) if "-" in name else None)
            self.file, self.calls = self.model.onnx_file, [self.model.feeds()] * REPEATS

    def export(self) -> None:
        shapes = [f"--shape={name}={shape}" for name, shape in SHAPES[self.name].items()]
        command = ["glasswork", "export", self.file, *shapes, "--target", RECIPE, "-o", self.folder]
        subprocess.run([sys.executable, "-m", *command], stdout=2, check=True)

    def load(self, target: str) -> gw.Model:
        shapes = None if self.name == DECODER else SHAPES[self.name]
        model = gw.load(self.file, shapes=shapes, target=target, threads=self.threads)
        self.calls = [
            {port.name: x[port.name] for port in model.inputs if port.name in x} for x in self.calls
        ]
        return model

    def in_python(self, model: gw.Model, results: list[Call] | None = None) -> list[float]:
        """Returns each call's seconds."""
        state, seconds = model.new_state() if self.name == DECODER else None, []
        for feeds in self.calls:
            start = time.perf_counter()
            outputs = model.run(feeds, state=state)
            seconds.append(time.perf_counter() - start)
            if results is not None:
                results.append(outputs)
        return seconds


def decoding_calls() -> Iterator[Call]:
    total, random = 0, np.random.default_rng(0)
    for length in (PROMPT, *[1] * TOKENS):
        total += length
        ids = random.integers(10_000, size=(1, length))
        yield {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}


@contextmanager
def running(command: Sequence[str]) -> Iterator[tuple[Callable[[], list[float]], int]]:
    """Starts the program with no environment and awaits its first pass. Yields another pass, and its id."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}, bufsize=0) as child:

        def again() -> list[float]:
            child.stdin.write(b"\n")
            return [int(word) / 1e9 for word in child.stdout.readline().split()]

        if not child.stdout.readline():
            raise click.ClickException("the C program failed")
        yield again, child.pid


def speed_rows(case: Case, rounds: int) -> Iterator[list[str]]:
    listed, native = case.load(RECIPE), case.load("native")
    case.in_python(listed, want := [])
    case.in_python(native)
    program = CProgram(case.folder)
    with running(program.command(case.calls, want[0], case.threads)) as (in_c, _):
        players = {"c": in_c, "python": partial(case.in_python, listed)}
        passes = interleave(players | {"native": partial(case.in_python, native)}, rounds)
    bits = "the same" if have_same_bits(program.results(want[0]), want) else "**different**"
    parts = {f", prompt of {PROMPT}": slice(1), ", a token": slice(1, None)}
    for label, part in (parts if case.name == DECODER else {"": slice(1, None)}).items():
        c, python, own = ([median(x[part]) for x in passes[name]] for name in ("c", "python", "native"))
        figures = [f"{1e3 * median(x):.2f}" for x in (c, python)]
        recipe = spread(ratios(python, own), "{:.2f}x")
        yield [case.name + label, bits, *figures, speedup(ratios(python, c)), recipe]


def startup_table(case: Case, rounds: int) -> str:
    program, like = CProgram(case.folder), {"y": case.model.expected()}
    command = program.command(case.calls[:1], like, case.threads)

    def ours() -> list[float]:
        start = time.perf_counter()
        with running(command) as (_, pid):
            seconds, status = time.perf_counter() - start, Path(f"/proc/{pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
        return [seconds, seconds, peak, peak]

    def theirs() -> list[float]:
        arguments = [case.file, case.model.feeds_file, str(case.threads)]
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, "-c", PEER, *arguments], stdout=subprocess.PIPE) as child:
            line, seconds = child.stdout.readline(), time.perf_counter() - start
        return [seconds, *map(float, line.split())]

    found: Mapping[str, list[list[float]]] = interleave({"ours": ours, "theirs": theirs}, rounds)
    labels = {
        "seconds from the start of the process": "{:.3f}",
        "the same, without Python's start and imports": "{:.3f}",
        "peak resident MiB": "{:.0f}",
        "the same, without Python's and the imports'": "{:.0f}",
    }
    rows = [
        [label, form.format(median(a)), form.format(median(b)), spread(ratios(a, b), "{:.2f}x")]
        for (label, form), a, b in zip(
            labels.items(), *(zip(*found[x], strict=True) for x in ("ours", "theirs")), strict=True
        )
    ]
    rows.append(["the program's MB, with four targets", f"{program.path.stat().st_size / 1e6:.2f}", "", ""])
    return table([f"{case.name}'s first result", "C", "ONNX Runtime", "ratio"], rows)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(SHAPES)))
@click.option("--threads", type=click.IntRange(min=1), default=default_threads())
@click.option("--rounds", type=click.IntRange(min=1), default=9)
@click.option("--models", "folder", type=click.Path(file_okay=False, path_type=Path), default=DEFAULT_FOLDER)
@click.option("--export/--no-export", default=True, help="Export afresh, or take build/exported as it is.")
def benchmark(names: Sequence[str], threads: int, rounds: int, folder: Path, export: bool) -> None:
    """Measures exported libraries, and prints Markdown. Exits with 1 if their bits are not Python's."""
    cases = [Case(name, folder, threads) for name in names or SHAPES]
    for case in cases if export else ():
        case.export()
    rows = [row for case in cases for row in speed_rows(case, rounds)]
    header = ["model", "bits", "C, ms", "Python, ms", "speed-up", "the recipe's time over `native`'s"]
    print(table(header, rows), end="\n\n")
    for case in (case for case in cases if case.name == "minilm"):
        print(startup_table(case, rounds), end="\n\n")
    target = find_target(RECIPE).name
    print(f"CPU: {find_target('native').cpu}. Target: {target}. Threads: {threads}. Rounds: {rounds}")
    sys.exit(any(row[1] != "the same" for row in rows))


if __name__ == "__main__":
    benchmark()
