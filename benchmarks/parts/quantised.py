"""Files from ONNX Runtime's quantisers: their speed, distance from the float model, and memory."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.engines import OURS
from benchmarks.measure import Bench, Entry, Race, times, worst_error
from benchmarks.models import ROOT, BenchmarkError, Model, prepare
from benchmarks.parts.networks import ANY_LENGTH, HALF_TOLERANCE
from benchmarks.parts.resources import PEER, relative, series
from benchmarks.reporting.report import error, milliseconds, speed_table, spread, table, title
from benchmarks.stats import ratios

EIGHT_BITS = ("minilm-int8", "bert-int8", "vit-int8", "resnet50-qdq", "mobilenetv2-qdq")
FILES = (*EIGHT_BITS, "minilm-q4", "minilm-fp16")
# Results are compared with the float model's, so only one that is far from it counts as wrong.
GLASSWORK = Entry(tolerance=HALF_TOLERANCE)


def quantised(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    models = [prepare(name, bench.folder, partial(write, bench.folder)) for name in names]
    races = {model.name: bench.race(model, bench.against_peers() | {OURS: GLASSWORK}) for model in models}
    if eight := {name: race for name, race in races.items() if name in EIGHT_BITS}:
        yield speed_table(eight, "8-bit file")
    if others := {name: race for name, race in races.items() if name not in EIGHT_BITS}:
        yield speed_table(others, "other file")
    yield "Relative L2 distance from the float model in PyTorch, in the worst round:"
    yield distance_table(races)
    yield "Peak resident MiB of a process at its first result:"
    # Peak memory hardly varies, and starting processes is slow.
    yield memory_table(replace(bench, rounds=1, raw=bench.raw.setdefault("memory", {})), models)
    open_ended = [model for model in models if model.name.startswith("minilm-")]
    if open_ended and bench.details:
        yield "Code for any length up to 512, against code for 128 tokens alone:"
        yield symbolic_table(replace(bench, raw=bench.raw.setdefault("symbolic", {})), open_ended)


def write(folder: Path, model: Model) -> None:
    """Quantises in a child, so that the tools' memory and threads are gone before anything is timed."""
    base, _, kind = model.name.rpartition("-")
    source = prepare(base, folder)
    files = source.onnx_file, source.feeds_file, model.onnx_file
    # Descriptor 2 is standard error: standard output is kept for the tables.
    command = [sys.executable, "-m", "benchmarks.parts.quantisers", kind, *map(str, files)]
    if subprocess.run(command, cwd=ROOT, stdout=2).returncode:
        raise BenchmarkError(f"could not quantise {base}, which needs the 'bench' extra")
    shutil.copyfile(source.feeds_file, model.feeds_file)
    shutil.copyfile(source.expected_file, model.expected_file)


def distance_table(races: Mapping[str, Race]) -> str:
    rows = []
    for name, race in races.items():
        nearest = min(worst_error(rounds) for engine, rounds in race.items() if engine != OURS and rounds)
        ratio = worst_error(race[OURS]) / nearest
        rows.append([name, *map(error, race.values()), f"{ratio:.2f}x"])
    titles = map(title, next(iter(races.values())))
    return table(["file", *titles, "over the nearer peer"], rows)


def memory_table(bench: Bench, models: Sequence[Model]) -> str:
    rows = []
    for model in models:
        cold, warm, theirs = series(bench.startup(model, GLASSWORK), "peak_bytes")
        peaks = [f"{max(each) / 2**20:.0f}" for each in (cold, warm, theirs)]
        rows.append([model.name, *peaks, relative(warm, theirs)])
    return table(["file", "cold", "warm", PEER, f"warm / {PEER}"], rows)


def symbolic_table(bench: Bench, models: Sequence[Model]) -> str:
    entries = {"specialised": GLASSWORK, "symbolic": replace(GLASSWORK, options={"shapes": ANY_LENGTH})}
    rows = []
    for model in models:
        race = bench.race(model, entries)
        cost = spread(ratios(times(race["symbolic"]), times(race["specialised"])), "{:.2f}x")
        rows.append([model.name, *map(milliseconds, race.values()), cost])
    return table(["file", *entries, "symbolic / specialised"], rows)
