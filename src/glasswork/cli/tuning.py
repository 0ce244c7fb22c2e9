"""Tunes a loaded model for the command `tune`, and reports the result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import click

from glasswork.cli.report import Report
from glasswork.cli.workload import Workload
from glasswork.engine.model import Model
from glasswork.engine.planner import Planner
from glasswork.ir.dtype import Array
from glasswork.program.domain import is_point
from glasswork.support.wording import count, duration, printable
from glasswork.tuner.progress import Progress
from glasswork.tuner.results import Tuning, trade_tables, tree_format
from glasswork.tuner.settings import Settings
from glasswork.tuning import model_samples, sample_of, tune_samples


def tune_workload(
    planner: Planner,
    workload: Workload,
    samples: Mapping[str, Mapping[str, Array]],
    settings: Settings,
    trees: Path | None,
) -> Tuning:
    """Tunes at the shapes of the samples or the given inputs, else in the middle of each plan's range."""
    if trees:
        tree_format(trees)
    planner.engine.place.check_runnable(planner.inputs.model)
    progress = Progress(logs=True)
    # Also for one shape. A stored plan for a range would serve it now, but later runs prefer its own.
    planner.cover(workload.box)
    is_settled = workload.given or is_point(workload.box)
    feeds = workload.feeds(planner.tables(workload.sizes)) if is_settled else None
    model = Model(planner)
    if samples:
        return tune_samples([sample_of(model, x, name) for name, x in samples.items()], settings, progress)
    is_seeded = len(workload.given) < len(planner.inputs.ports)
    return tune_samples(model_samples(model, feeds, is_seeded=is_seeded), settings, progress)


def report_tuning(tuning: Tuning, report: Report, tactics: Path | None, trees: Path | None) -> None:
    report.data |= {name: getattr(tuning, name) for name in ("default_ms", "before_ms", "tuned_ms", "trials")}
    report.data |= {"rejected": tuning.rejected, "tune_s": tuning.seconds, "interrupted": tuning.interrupted}
    report.data["table"] = [asdict(kernel) for kernel in tuning.kernels]
    report.data["rejections"] = [
        asdict(x) | {"folder": x.folder and str(x.folder)} for x in tuning.rejections
    ]
    if trade := tuning.trade:
        report.data |= {"error": tuning.error, "frontier": tuning.frontier, "trade": asdict(trade)}
        for label, table in trade_tables(trade).items():
            report.say(label, *table.splitlines())
    report.say("kernels", *tuning.kernel_table().splitlines())
    result = click.style(duration(tuning.tuned_ms / 1e3), bold=True)
    default = duration(tuning.default_ms / 1e3)
    speed = f"{tuning.default_ms / tuning.tuned_ms:.2f}x the speed of the default ({default})"
    effort = f"{count(tuning.trials, 'trial')} in {duration(tuning.seconds)}, {tuning.rejected} rejected"
    report.say("tuned", f"{result}, {speed}", effort)
    if trade:
        samples = f"the worst of {count(trade.samples, 'sample')}, {trade.held_out} of them held out"
        error = click.style(f"{tuning.error:.2g}", bold=True)
        report.say("error", f"{error} in {samples}. The budget is {trade.max_error:g}.")
        if tuning.error and not tactics:
            report.say("", "The result is lossy, so it is not stored. Keep it with -o FILE.")
    for label, path, save in (("tactics", tactics, tuning.save_tactics), ("trees", trees, tuning.save_trees)):
        if path:
            save(path)
            report.say(label, f"saved to {printable(str(path))}")
