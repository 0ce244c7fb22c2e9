"""The tuner on whole models: the command from an empty cache, and its search alone from random tactics."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from math import inf
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import glasswork as gw
from benchmarks.models import Model
from benchmarks.stats import relative_error
from glasswork.devices.cpu.targets import default_threads, find_target
from glasswork.engine.options import resolve
from glasswork.engine.plan import visits_of
from glasswork.kernel.tactic import encode
from glasswork.support.cache import Cache
from glasswork.tuner.measure.bench import Bench
from glasswork.tuner.measure.builds import Build, Builder
from glasswork.tuner.measure.races import Race
from glasswork.tuner.plans import cases_of
from glasswork.tuner.progress import Allowance, Progress
from glasswork.tuner.search.kernels import Assignment
from glasswork.tuner.search.scheduling import BudgetScheduler, Job, room_to_gain, search_here

CHECK_SECONDS, CHECK_ROUNDS = 4, 25  # at least, or a gain of a few hundredths would not show
CACHED_SECONDS = 0.05  # A slower model does not fit in the caches.
SEED = 1
RUNS = 3  # of the search alone. The slowest kernels hide all the others from the first.


def tune_afresh(model: Model, budget: float, *flags: str, output: Path | None = None) -> dict[str, Any]:
    """What the command reports with an empty cache, its wall time, and an independent look at the result."""
    with tempfile.TemporaryDirectory() as cache:
        output = output or Path(cache, "tuned.json")
        command = [sys.executable, "-m", "glasswork", "tune", model.onnx_file, "--input", model.feeds_file]
        command += ["--budget", str(budget), "--cache", cache, "--json", "-o", output, *flags]
        start = time.monotonic()
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        report["wall_s"] = time.monotonic() - start
        default = gw.load(model.onnx_file, cache=cache, tuned=False)
        return report | check(model, default, gw.load(model.onnx_file, cache=cache, tactics=output))


def check(model: Model, default: gw.Model, tuned: gw.Model) -> dict[str, float]:
    feeds = model.feeds()

    def timed(each: gw.Model, runs: int) -> float:
        for _ in range(runs):  # Of two, the first takes the caches back from the other model.
            start = time.perf_counter()
            each.run(feeds)
        return time.perf_counter() - start

    got, *_ = tuned.run(feeds).values()
    runs = 2 if timed(default, 2) < CACHED_SECONDS else 1
    ratios, end = [], time.monotonic() + CHECK_SECONDS
    while len(ratios) < CHECK_ROUNDS or time.monotonic() < end:
        ratios.append(timed(default, runs) / timed(tuned, runs))
    return {"speedup": median(ratios), "error": relative_error(got, model.expected())}


def search_alone(model: Model, seconds: float) -> dict[str, float]:
    """From a random tactic in every kernel. No search starts from the default, which is only timed after."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"cache": folder, "tuned": False}
        cases = list(
            cases_of([visits_of(partial(gw.load(model.onnx_file, **options).run, model.feeds()))]).values()
        )
        machine = find_target("native"), default_threads(), Cache(Path(folder))
        default = Build(Builder(cases, *machine, {}, resolve(options)), {})
        spaces = {key: site.origin.question.space for key, site in default.kernels.items()}
        build = start = default.changed({key: encode(x.sample(Random(SEED))) for key, x in spaces.items()})
        start.run()
        progress = Progress()
        with Bench(*machine[:2], default.footprint, machine[2], progress) as bench:
            for run in range(RUNS):
                build = search_once(build, bench, (seconds - progress.elapsed) / (RUNS - run), run)
        figures = {"wall_s": progress.elapsed, "trials": progress.trials}
        (outputs,) = build.run().outputs
        race = Race([default, build], CHECK_SECONDS)
        return figures | {
            "before_ms": Race([start], 0).seconds(start) * 1e3,
            "default_ms": race.seconds(default) * 1e3,
            "tuned_ms": race.seconds(build) * 1e3,
            "speedup": race.ratio(default, build).median,
            "error": relative_error(next(iter(outputs.values())), model.expected()),
        }


def search_once(build: Build, bench: Bench, seconds: float, run: int) -> Build:
    allowance, room = Allowance(bench.progress, seconds, inf), room_to_gain(build, Race([build], 0))
    jobs = [
        Job(x, Assignment(key, key, x.calls, [encode(x.step.tactic)], {}, "mcts", run, run > 0), room[key])
        for key, x in build.kernels.items()
    ]
    outcomes = search_here(BudgetScheduler(jobs, allowance), bench)
    return build.changed({job.assignment.key: x.finalists[0] for job, x in outcomes if x.finalists})
