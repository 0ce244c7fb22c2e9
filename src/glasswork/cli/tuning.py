"""What `tune` does, between loading the model and reporting."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from glasswork.cli.report import Report
from glasswork.cli.workload import Workload
from glasswork.engine.draws import given_seed
from glasswork.engine.native import NativeRunner
from glasswork.program.domain import Sizes, is_point, middle
from glasswork.support.wording import count, duration, printable
from glasswork.tuner.measure.builds import Call
from glasswork.tuner.progress import Progress
from glasswork.tuner.results import Tuning, tree_format
from glasswork.tuner.settings import Settings
from glasswork.tuning import tune_runner


def tune_workload(runner: NativeRunner, workload: Workload, settings: Settings, trees: Path | None) -> Tuning:
    """At the shapes of the inputs that were given, else in the middle of each plan's range."""
    if trees:
        tree_format(trees)
    runner.check_runnable()
    progress = Progress(logs=True)
    calls: list[Call | Sizes] = []
    # Also for one shape. A stored plan for a range would serve it now, but later runs prefer its own.
    plans = runner.planner.cover(workload.box)
    if workload.given or is_point(workload.box):
        feeds = workload.feeds(runner.tables(workload.sizes)) | given_seed(runner.signature)
        calls.append(Call(feeds, workload.sizes))
    else:
        calls += [middle(plan.domain, sizes) for plan, sizes in plans.items()]
    return tune_runner(runner, calls, settings, progress)


def report_tuning(tuning: Tuning, report: Report, tactics: Path | None, trees: Path | None) -> None:
    report.data |= {name: getattr(tuning, name) for name in ("default_ms", "before_ms", "tuned_ms", "trials")}
    report.data |= {"rejected": tuning.rejected, "tune_s": tuning.seconds, "interrupted": tuning.interrupted}
    report.data["table"] = [asdict(kernel) for kernel in tuning.kernels]
    report.data["rejections"] = [
        asdict(x) | {"folder": x.folder and str(x.folder)} for x in tuning.rejections
    ]
    report.say("kernels", *str(tuning).splitlines())
    result = click.style(duration(tuning.tuned_ms / 1e3), bold=True)
    default = duration(tuning.default_ms / 1e3)
    speed = f"{tuning.default_ms / tuning.tuned_ms:.2f}x the speed of the default ({default})"
    effort = f"{count(tuning.trials, 'trial')} in {duration(tuning.seconds)}, {tuning.rejected} rejected"
    report.say("tuned", f"{result}, {speed}", effort)
    for label, path, save in (("tactics", tactics, tuning.save_tactics), ("trees", trees, tuning.save_trees)):
        if path:
            save(path)
            report.say(label, f"saved to {printable(str(path))}")
