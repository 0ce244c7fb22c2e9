"""Tunes a loaded model for the command `tune`, and reports the result."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from glasswork.cli.report import Report
from glasswork.cli.workload import Workload
from glasswork.engine.model import Model
from glasswork.engine.planner import Planner
from glasswork.program.domain import is_point
from glasswork.support.wording import count, duration, printable
from glasswork.tuner.plans import tune_plans
from glasswork.tuner.progress import Progress
from glasswork.tuner.results import Tuning, tree_format
from glasswork.tuner.settings import Settings
from glasswork.tuning import watch_model


def tune_workload(planner: Planner, workload: Workload, settings: Settings, trees: Path | None) -> Tuning:
    """Tunes at the shapes of the inputs that were given, else in the middle of each plan's range."""
    if trees:
        tree_format(trees)
    planner.engine.place.check_runnable(planner.inputs.model)
    progress = Progress(logs=True)
    # Also for one shape. A stored plan for a range would serve it now, but later runs prefer its own.
    planner.cover(workload.box)
    is_settled = workload.given or is_point(workload.box)
    feeds = workload.feeds(planner.tables(workload.sizes)) if is_settled else None
    return tune_plans(watch_model(Model(planner), feeds), settings, progress)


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
