"""`tune --max-error`, judged on samples that it never saw, against the best setting of the options alone."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import glasswork as gw
from benchmarks.measure import Bench, Entry, times
from benchmarks.models import ROOT, BenchmarkError, Feeds, Model
from benchmarks.parts.networks import HALF_TOLERANCE
from benchmarks.parts.precision import TRANSFORMERS
from benchmarks.reporting.report import milliseconds, speedup, table
from benchmarks.stats import ratios, relative_error

MAX_ERROR, TUNING_S, SAMPLES = 0.01, 120, 16
# A case with this ending adds a second tuning of its model, which takes the layers in a plain greedy order.
GREEDY = "-greedy"
CASES = (*TRANSFORMERS, *(name + GREEDY for name in TRANSFORMERS))
COMMANDS = {"tree search": "glasswork", "greedy order": "benchmarks.parts.greedy_order"}
UNIFORM = {
    "float32": {},
    "int16": {"precision": "int16"},
    "int8": {"precision": "int8"},
    "float16 weights": {"weights": "float16"},
    "int8 weights": {"weights": "int8"},
}


def max_error(bench: Bench, cases: Sequence[str]) -> Iterator[str]:
    rows = []
    for name in dict.fromkeys(case.removesuffix(GREEDY) for case in cases):
        searches = list(COMMANDS)[: 2 if name + GREEDY in cases else 1]
        with TemporaryDirectory() as folder:
            rows += measure(bench, bench.model(name), searches, Path(folder))
    yield (
        f"`--max-error {MAX_ERROR} --budget {TUNING_S}` on {SAMPLES} seeded samples, from an empty cache. "
        f"The error is the worst on {SAMPLES} others.\nThe uniform setting is the fastest that keeps to "
        f"{MAX_ERROR} on the first samples, and its kernels are not tuned."
    )
    header = [
        "model",
        "mixed by",
        "seconds",
        "chosen",
        "ms",
        "unseen error",
        "best uniform",
        "ms",
        "speed-up",
    ]
    yield table(header, rows)


def measure(bench: Bench, model: Model, searches: Sequence[str], folder: Path) -> Iterator[list[str]]:
    drawn = [like(model.feeds(), seed) for seed in range(1, 2 * SAMPLES + 1)]
    seen, unseen = drawn[:SAMPLES], drawn[SAMPLES:]
    for number, feeds in enumerate(seen):
        np.savez(folder / f"{number:02}.npz", **feeds)
    reports = {search: tune(bench, model, search, folder) for search in searches}
    bench.raw[f"{model.name} tunings"] = reports
    tuned = {search: {"tactics": str(folder / f"{search}.json")} for search in searches}
    common = {"threads": bench.threads, "target": bench.target, "cache": folder / searches[0], "tuned": False}
    errors = worst_errors(model, common, UNIFORM, seen) | worst_errors(model, common, tuned, unseen)
    uniform = {name: options for name, options in UNIFORM.items() if errors[name] <= MAX_ERROR}
    race = bench.race(
        model, {k: Entry(options=x, tolerance=HALF_TOLERANCE) for k, x in (uniform | tuned).items()}
    )
    best = min(uniform, key=lambda name: np.median(times(race[name])))
    for search, report in reports.items():
        if errors[search] > MAX_ERROR:
            bench.faults.append(f"{model.name}: an unseen sample has an error of {errors[search]:.1e}")
        chosen = next(x["name"] for x in report["trade"]["settings"] if x["is_chosen"])
        ours = [f"{report['tune_s']:.0f}", chosen, milliseconds(race[search]), f"{errors[search]:.1e}"]
        gain = speedup(ratios(times(race[best]), times(race[search])))
        yield [model.name, search, *ours, best, milliseconds(race[best]), gain]


def like(feeds: Feeds, seed: int) -> Feeds:
    """Returns other inputs of the same kind: normal floats, and integers in the same range."""
    random = np.random.default_rng(seed)
    return {
        name: random.standard_normal(x.shape, x.dtype)
        if x.dtype.kind == "f"
        else random.integers(x.min(), x.max(), x.shape, x.dtype, endpoint=True)
        for name, x in feeds.items()
    }


def tune(bench: Bench, model: Model, search: str, folder: Path) -> Any:
    """Returns the command's report. Its tactics file and its cache are named after the search."""
    print(f"tuning {model.name} by {search}", file=sys.stderr)
    flags = {"samples": folder, "max-error": MAX_ERROR, "budget": TUNING_S, "threads": bench.threads}
    flags |= {"target": bench.target, "cache": folder / search, "output": folder / f"{search}.json"}
    command = [sys.executable, "-m", COMMANDS[search], "tune", str(model.onnx_file), "--json"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    if (done := subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)).returncode:
        raise BenchmarkError(f"could not tune {model.name}")
    return json.loads(done.stdout)


def worst_errors(
    model: Model,
    common: Mapping[str, Any],
    settings: Mapping[str, Mapping[str, Any]],
    samples: Sequence[Feeds],
) -> dict[str, float]:
    """Returns each setting's distance from Glasswork's float32, in the worst output of the worst sample."""

    def outputs(options: Mapping[str, Any]) -> Iterator[Any]:
        loaded = gw.load(model.onnx_file, **common, **options)
        return (array for feeds in samples for array in loaded.run(feeds).values())

    wanted = list(outputs({}))
    return {name: max(map(relative_error, outputs(x), wanted)) if x else 0.0 for name, x in settings.items()}
