"""The tuner's benchmark: `python -m benchmarks.tuning [PART...] [--models FOLDER]`.

Each part rewrites its own table in docs/tuning.md, and `searches` draws docs/tuning.svg. The exit status is
1 if a tuned model is inaccurate.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

import glasswork as gw
from benchmarks.models import DEFAULT_FOLDER, NAMES, ROOT, TOLERANCE, Model, prepare
from benchmarks.report import table
from benchmarks.results import describe_hardware
from benchmarks.tuning_kernels import KERNELS, Curves, compare_searches, from_naive
from glasswork.devices.cpu.targets import default_threads

CHECK_SECONDS = 3
SEEDS = 5
SMALL_MODEL = "minilm"


def tune_afresh(model: Model, budget: float, *flags: str) -> dict[str, Any]:
    """What the command reports with an empty cache, its wall time, and an independent look at the result."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "glasswork", "tune", model.onnx_file, "--input", model.feeds_file]
        command += ["--budget", str(budget), "--cache", cache, "--json", "-o", f"{cache}/tuned.json", *flags]
        start = time.monotonic()
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        report["wall_s"] = time.monotonic() - start
        default = gw.load(model.onnx_file, cache=cache, tuned=False)
        tuned = gw.load(model.onnx_file, cache=cache, tactics=f"{cache}/tuned.json")
        return report | check(model, default, tuned)


def check(model: Model, default: gw.Model, tuned: gw.Model) -> dict[str, float]:
    feeds, want = model.feeds(), model.expected()

    def timed(each: gw.Model) -> float:
        start = time.perf_counter()
        each.run(feeds)
        return time.perf_counter() - start

    (got, *_), _ = tuned.run(feeds).values(), timed(default)
    ratios, end = [], time.monotonic() + CHECK_SECONDS
    while len(ratios) < 7 or time.monotonic() < end:
        first, second, third, fourth = map(timed, (default, tuned, tuned, default))
        ratios.append((first + fourth) / (second + third))
    return {"speedup": median(ratios), "error": float(np.linalg.norm(got - want) / np.linalg.norm(want))}


def models(arguments: argparse.Namespace) -> str:
    rows = []
    for name in arguments.only or NAMES:
        x = tune_afresh(prepare(name, arguments.models), arguments.budget)
        arguments.errors.append(x["error"])
        times = f"{x['default_ms']:.2f}", f"{x['tuned_ms']:.2f}", f"{x['speedup']:.3f}x"
        rows.append(
            (name, f"{x['wall_s']:.0f}", str(x["trials"]), str(x["rejected"]), *times, f"{x['error']:.1e}")
        )
    times = "default, ms", "tuned, ms", "speed, timed again"
    return table(
        ("model", f"seconds for `--budget {arguments.budget:g}`", "trials", "rejected", *times, "error"), rows
    )


def comeback(arguments: argparse.Namespace) -> str:
    x = tune_afresh(prepare(SMALL_MODEL, arguments.models), arguments.budget / 4, "--random-tactics", "1")
    arguments.errors.append(x["error"])
    times = (f"{x[name]:.2f}" for name in ("before_ms", "default_ms", "tuned_ms"))
    header = "model", "seconds", "random tactics, ms", "default, ms", "tuned, ms", "speed against the default"
    return table(header, [(SMALL_MODEL, f"{x['wall_s']:.0f}", *times, f"{x['speedup']:.3f}x")])


def naive(arguments: argparse.Namespace) -> str:
    x = from_naive(default_threads(), arguments.budget / 2)
    rates = (f"{x[name]:.1f}" for name in ("naive", "found", "default", "ceiling"))
    header = "seconds", "trials", "naive, GFLOP/s", "found", "default", "ceiling", "found / ceiling"
    return table(
        header, [(f"{x['seconds']:.1f}", str(x["trials"]), *rates, f"{x['found'] / x['ceiling']:.0%}")]
    )


def searches(arguments: argparse.Namespace) -> str:
    trials, found = arguments.trials, {}
    for name, make in KERNELS.items():
        print(name, file=sys.stderr)
        found[name] = compare_searches(make(), default_threads(), trials, SEEDS)
    plot(found, arguments.docs / "tuning.svg")
    columns = [(search, n) for n in (trials // 3, trials) for search in next(iter(found.values()))]
    means = {
        name: [geometric_mean(curve[n] for curve in curves[search]) for search, n in columns]
        for name, curves in found.items()
    }
    means["geometric mean"] = list(map(geometric_mean, zip(*means.values(), strict=True)))
    rows = [(name, *(f"{x:.2f}" for x in row)) for name, row in means.items()]
    text = table(("kernel", *(f"{search}, {n} trials" for search, n in columns)), rows)
    return f"![Best time against trials](tuning.svg)\n\n{text}"


def plot(found: dict[str, Curves], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for axes, (name, curves) in zip(figure.subplots(2, 3).flat, found.items(), strict=True):
        for search, seeds in curves.items():
            times, trials = np.array(seeds), range(len(seeds[0]))
            axes.step(trials, np.exp(np.log(times).mean(0)), where="post", label=search)
            axes.fill_between(trials, times.min(0), times.max(0), step="post", alpha=0.15, linewidth=0)
        best = min(min(curve) for seeds in curves.values() for curve in seeds)
        axes.axhline(1, color="grey", linestyle=":", label="default")
        axes.set(title=name, ylim=(0.95 * min(best, 1), max(2 * best, 1.1)))
    figure.axes[0].legend()
    figure.supxlabel("trials")
    figure.supylabel("best time / default's time")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})


def publish(page: Path, part: str, text: str) -> None:
    """Replaces what stands between the part's two markers."""
    opening, closing = f"<!-- {part} -->\n", f"<!-- /{part} -->"
    before, _, rest = page.read_text().partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise SystemExit(f"{page} has no place for the part {part!r}")
    page.write_text(f"{before}{opening}{text}\n{closing}{after}")


PARTS: dict[str, Callable[[argparse.Namespace], str]] = {
    part.__name__: part for part in (models, comeback, naive, searches)
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--models", type=Path, default=DEFAULT_FOLDER, help="the folder of exported models")
    parser.add_argument("--only", nargs="+", choices=NAMES, help="the models to tune")
    parser.add_argument("--budget", type=float, default=60, help="seconds for a model; other parts take less")
    parser.add_argument("--trials", type=int, default=60, help="for each search that is compared")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="the folder that holds tuning.md")
    arguments = parser.parse_args(namespace=argparse.Namespace(errors=[]))
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    for part in arguments.parts or PARTS:
        text = f"{PARTS[part](arguments)}\n\nOn {describe_hardware()}."
        print(f"{text}\n", flush=True)
        publish(arguments.docs / "tuning.md", part, text)
    return int(any(not error <= TOLERANCE for error in arguments.errors))


if __name__ == "__main__":
    sys.exit(main())
