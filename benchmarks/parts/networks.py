"""Whole networks: against the peers, and against themselves under other options."""

import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median

from benchmarks.ceilings import multiply_add_rate
from benchmarks.engines import OURS
from benchmarks.flops import count_flops
from benchmarks.measure import Bench, Entry, Race, times
from benchmarks.models import TOLERANCE, BenchmarkError, Model
from benchmarks.reporting.report import FAILS, error, milliseconds, speed_table, speedup, spread, table, title
from benchmarks.stats import ratios
from glasswork.devices.cpu.targets import find_target

TUNING_S = 60

# Rounding the weights costs accuracy, which the table shows. Beyond this, the result is simply wrong.
HALF_TOLERANCE = 0.5

OTHERS = ("resnet18", "unet", "efficientnet", "convnext", "distilbert", "whisper")
SHAPES = ("resnet50-batch8", "minilm-batch8", "minilm-16", "minilm-512")
LENGTHS = ("minilm-16", "minilm-77", "minilm", "minilm-512")
ANY_LENGTH = {"input_ids": "1x1..512"}
HALF_TYPES = ("float16", "bfloat16")


def speed(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    entries = bench.against_peers() | {engine: Entry(engine) for engine in bench.compilers}
    races, flops, ceiling = {}, {}, 0.0
    for model in map(bench.model, names):
        races[model.name] = bench.race(model, entries)
        if bench.details:
            flops[model.name] = count_flops(model.onnx_file, model.feeds())
            ceiling = max(ceiling, multiply_add_rate(find_target("native"), bench.threads, trials=3))
    if bench.chart:
        from benchmarks.reporting.chart import draw

        draw(races, bench.chart)
        yield f"![Each engine's speed on each model, relative to the fastest peer's]({bench.chart.name})"
    yield speed_table(races)
    if bench.details:
        yield from details(races, flops, ceiling)


def details(races: Mapping[str, Race], flops: Mapping[str, int], ceiling: float) -> Iterator[str]:
    contestants = list(next(iter(races.values())))
    titles = list(map(title, contestants))
    yield f"Relative L2 error from PyTorch, in the worst round. Glasswork's limit is {TOLERANCE:.0e}."
    yield table(["model", *titles], ([name, *map(error, race.values())] for name, race in races.items()))
    yield (
        f"GFLOP/s, and its share of the machine's {ceiling / 1e9:.0f} GFLOP/s of multiply-adds. The count is "
        "the direct algorithm's,\nso a share can pass 100% where an engine multiplies less."
    )
    rows = []
    for name, race in races.items():
        rates = [flops[name] / median(times(rounds)) if rounds else None for rounds in race.values()]
        cells = [f"{rate / 1e9:.0f} ({rate / ceiling:.0%})" if rate else FAILS for rate in rates]
        rows.append([name, f"{flops[name] / 1e9:.1f}", *cells])
    cores = [[each.cores for race in races.values() for each in race[name]] for name in contestants]
    rows.append(["cores kept busy", "", *(f"{median(used):.1f}" if used else FAILS for used in cores)])
    yield table(["model", "GFLOP", *titles], rows)


def against_peers(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    yield speed_table({name: bench.race(bench.model(name), bench.against_peers()) for name in names})


def one_thread(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    bench.threads = 1
    yield from against_peers(bench, names)


def tuned(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    races = {}
    for model in map(bench.model, names):
        ours = Entry(options={"tactics": str(tuned_tactics(bench, model))})
        races[model.name] = bench.race(model, {"untuned": Entry()} | bench.against_peers() | {OURS: ours})
    yield speed_table(races)


def tuned_tactics(bench: Bench, model: Model) -> Path:
    """The file that this part or `benchmarks.tuning` left. It is made if it is missing."""
    file = model.tactics_file(TUNING_S)
    if file.exists():
        print(f"following {file}; delete it to tune again", file=sys.stderr)
        return file
    command = [sys.executable, "-m", "glasswork", "tune", model.onnx_file, "--input", model.feeds_file]
    command += ["--budget", str(TUNING_S), "--threads", str(bench.threads), "--target", bench.target]
    # Descriptor 2 is standard error: standard output is kept for the tables.
    if subprocess.run([*command, "--no-tuned", "-o", file], stdout=2).returncode:
        raise BenchmarkError(f"could not tune {model.name}")
    return file


def symbolic(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    rows = []
    for model in map(bench.model, names):
        race = bench.race(model, {"specialised": Entry(), "symbolic": Entry(options={"shapes": ANY_LENGTH})})
        cost = spread(ratios(times(race["symbolic"]), times(race["specialised"])), "{:.2f}x")
        length = model.feeds()["input_ids"].shape[1]
        rows.append([str(length), *map(milliseconds, race.values()), cost, error(race["symbolic"])])
    yield table(["tokens", "specialised", "symbolic", "symbolic / specialised", "error"], rows)


def weights(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    entries = {"float32": Entry()}
    entries |= {kind: Entry(options={"weights": kind}, tolerance=HALF_TOLERANCE) for kind in HALF_TYPES}
    rows = []
    for model in map(bench.model, names):
        with bench.workers(model, entries) as workers:
            race = bench.time(model, entries, workers)
        for kind, rounds in race.items():
            gains = ratios(times(race["float32"]), times(rounds))
            gain = speedup(gains) if kind in HALF_TYPES else ""
            start = workers[kind].start
            sizes = [f"{nbytes / 2**20:.0f}" for nbytes in (start.resident_bytes, start.peak_bytes)]
            rows.append([model.name, kind, milliseconds(rounds), gain, *sizes, error(rounds)])
    yield table(
        ["model", "weights", "ms", "speed-up over float32", "resident MiB", "peak MiB", "error"], rows
    )
