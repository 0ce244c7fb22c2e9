"""The tuner's benchmark: `python -m benchmarks.tuning [PART...] [--models FOLDER]`.

Each part rewrites its own table in docs/tuning.md, and `searches` draws docs/tuning.svg. The exit status is
1 if a tuned model is inaccurate.
"""

import argparse
import io
import re
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.models import DEFAULT_FOLDER, NAMES, ROOT, TOLERANCE, prepare
from benchmarks.reporting.page import publish
from benchmarks.reporting.report import table
from benchmarks.reporting.results import describe_hardware
from benchmarks.tuning_kernels import KERNELS, Curves, compare_searches, from_naive
from benchmarks.tuning_models import SEED, search_alone, tune_afresh
from glasswork.devices.cpu.targets import default_threads
from glasswork.support.files import replacing

SEEDS = 5
SMALL_MODEL = "minilm"
BAND_STEP = 4  # trials between the corners of a band in the plot
TIE = 0.01  # between two searches' results


def models(arguments: argparse.Namespace) -> str:
    rows = []
    for name in arguments.only or NAMES:
        model = prepare(name, arguments.models)
        x = tune_afresh(model, arguments.budget, output=model.tactics_file(arguments.budget))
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
    model, budget, rows = prepare(SMALL_MODEL, arguments.models), arguments.budget, []
    runs = {
        "the command, which also races the default": tune_afresh(
            model, budget / 6, "--random-tactics", str(SEED)
        ),
        "the search alone": search_alone(model, budget * 3 / 4),
    }
    for name, x in runs.items():
        arguments.errors.append(x["error"])
        times = (f"{x[key]:.2f}" for key in ("before_ms", "default_ms", "tuned_ms"))
        rows.append((name, f"{x['wall_s']:.0f}", str(x["trials"]), *times, f"{x['speedup']:.3f}x"))
    times = "random, ms", "default, ms", "tuned, ms"
    return table((SMALL_MODEL, "seconds", "trials", *times, "speed against the default"), rows)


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
    columns = [(search, n) for n in (trials // 2, trials) for search in next(iter(found.values()))]
    means = {
        name: [geometric_mean(curve[n] for curve in curves[search]) for search, n in columns]
        for name, curves in found.items()
    }
    means["geometric mean"] = list(map(geometric_mean, zip(*means.values(), strict=True)))
    rows = [(name, *(f"{x:.2f}" for x in row)) for name, row in means.items()]
    text = table(("kernel", *(f"{search}, {n} trials" for search, n in columns)), rows)
    return f"![Best time against trials](tuning.svg)\n\n{text}\n\n{head_to_head(found, trials)}"


def head_to_head(found: dict[str, Curves], trials: int) -> str:
    """Seed by seed, which shows whether a lead in the means is more than one kernel's or one run's."""
    ratios = np.concatenate([np.divide(x["mcts"], x["random"])[:, trials] for x in found.values()])
    ahead, behind = (ratios < 1 - TIE).sum(), (ratios > 1 + TIE).sum()
    mcts, random = (np.log([x[name] for x in found.values()]).mean((0, 1)) for name in ("mcts", "random"))
    level = np.flatnonzero(mcts <= random[trials])
    sooner = f" In the mean it has random's final time after {level[0]} trials." if level.size else ""
    return (
        f"After {trials} trials, MCTS is ahead of random by over {TIE:.0%} in {ahead} of the {ratios.size} "
        f"pairs of runs, and behind in {behind}.{sooner}"
    )


def plot(found: dict[str, Curves], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for axes, (name, curves) in zip(figure.subplots(2, 3).flat, found.items(), strict=True):
        for search, seeds in curves.items():
            times, trials = np.array(seeds), range(len(seeds[0]))
            axes.plot(trials, np.exp(np.log(times).mean(0)), label=search)
            low, high = (x[::BAND_STEP] for x in (times.min(0), times.max(0)))
            axes.fill_between(trials[::BAND_STEP], low, high, alpha=0.15, linewidth=0)
        best = min(min(curve) for seeds in curves.values() for curve in seeds)
        axes.axhline(1, color="grey", linestyle=":", label="default")
        axes.set(title=name, ylim=(0.95 * min(best, 1), max(2 * best, 1.1)))
        axes.tick_params(bottom=False, left=False)
        axes.locator_params(nbins=4)
    figure.axes[0].legend()
    figure.supxlabel("trials")
    figure.supylabel("best time / default's time")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    with replacing(path) as file:
        file.write(compact(text.getvalue()).encode())


def compact(svg: str) -> str:
    """A line to each shape or text, with its coordinates to a tenth of a point."""

    def shorter(path: re.Match[str]) -> str:
        return re.sub(r"(\.\d)\d+", r"\1", " ".join(path[0].split()))

    svg = re.sub(r'\bd="[^"]*"', shorter, svg)
    return re.sub(r"\n *(?=</?g\b)|(?<=\n) +", "", svg)


PARTS: dict[str, Callable[[argparse.Namespace], str]] = {
    part.__name__: part for part in (models, comeback, naive, searches)
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--models", type=Path, default=DEFAULT_FOLDER, help="the folder of exported models")
    parser.add_argument("--only", nargs="+", choices=NAMES, help="the models to tune")
    parser.add_argument("--budget", type=float, default=60, help="seconds for a model; other parts take less")
    parser.add_argument("--trials", type=int, default=40, help="for each search that is compared")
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
