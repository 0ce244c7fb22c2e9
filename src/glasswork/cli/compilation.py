"""The part of a command that only a device with kernels has: compiling, and looking at the result."""

from __future__ import annotations

from collections.abc import Mapping

from glasswork.cli import timing
from glasswork.cli.report import Report
from glasswork.cli.request import Request
from glasswork.cli.workload import Workload
from glasswork.engine.draws import given_seed
from glasswork.engine.native import NativeRunner, Visit
from glasswork.engine.plan_cache import CompiledPlan
from glasswork.engine.tactics import write_tactics
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.domain import is_point
from glasswork.support.console import warn
from glasswork.support.counter import compile_count
from glasswork.support.wording import count, duration, printable


class Compilation:
    """Plans for all of a workload's shapes. Making one compiles them, or finds them in the cache."""

    def __init__(self, runner: NativeRunner, workload: Workload, request: Request) -> None:
        self._runner, self._request, self._box = runner, request, workload.box
        before = compile_count()
        if request.always_run and is_point(workload.box):
            # Any plan that serves the shape will do, as for a call from Python.
            self._plans = {runner.planner.find(workload.sizes): workload.sizes}
        else:
            self._plans = runner.planner.cover(workload.box)
        # The plan that stands for them all, in the tactics file for one.
        if request.runs:
            self._plan, self._sizes = runner.planner.find(workload.sizes), workload.sizes
            runner.link(self._plan)
        else:
            self._plan, self._sizes = next(iter(self._plans.items()))
        self._visits = [Visit(self._plan, self._sizes, {})]
        if self._plan.handover and runner.planner.place.can_run:
            self._rehearse(workload)
        self._compiled = compile_count() - before

    def _rehearse(self, workload: Workload) -> None:
        """Only a run finds the later segments of a model whose shapes or branches depend on data."""
        runner = self._runner
        feeds = workload.feeds(runner.tables(workload.sizes)) | given_seed(runner.signature)
        self._visits = runner.visits(feeds, workload.sizes)
        self._plans |= {visit.plan: visit.sizes for visit in self._visits}

    @property
    def plan(self) -> CompiledPlan:
        return self._plan

    @property
    def flops(self) -> int:
        return sum(
            x.runs * evaluate(step.flops, x.sizes) for x in self._visits for step in x.plan.program.steps
        )

    def conclude(self, report: Report, seconds: float) -> None:
        """Reports what was compiled, and does what the flags ask for before any run."""
        self._describe(report, seconds)
        request, runner = self._request, self._runner
        if not request.always_run and not all(runner.planner_of(x).is_stored(x) for x in self._plans):
            folder = request.options.cache_folder() or "there is no home folder"
            warn(f"the cache cannot be written ({folder}), so nothing was kept. Name another with --cache.")
        if request.save_tactics:
            write_tactics(
                request.save_tactics, runner.planner.tactics([visit.plan for visit in self._visits])
            )
            report.say("tactics", f"saved to {printable(str(request.save_tactics))}")
        if runner.log and not request.runs:
            for visit in self._visits:
                runner.log.write(visit.plan.program, visit.sizes)

    def stop_logging(self) -> None:
        self._runner.log = None
        self._runner.relay.forget()

    def profile(self, report: Report, feeds: Mapping[str, Array]) -> None:
        rows, sizes = [], dict[str, int]()
        feeds = {**feeds, **given_seed(self._runner.signature)}
        for plan, own_sizes, own_feeds, runs in self._visits:
            executable, seconds = self._runner.link(plan), timing.BENCH_SECONDS / len(self._visits)
            rows += timing.profile(plan.program, executable, own_feeds or feeds, own_sizes, runs, seconds)
            sizes |= own_sizes
        report.profile(sorted(rows, key=lambda row: -row.seconds), sizes)

    def _count_steps(self) -> int:
        return sum(len(visit.plan.program.steps) for visit in self._visits)

    def _describe(self, report: Report, seconds: float) -> None:
        runner, runs = self._runner, self._request.runs
        target, plans, steps = runner.planner.target.name, len(self._plans), self._count_steps()
        kernels = len({key for plan in self._plans for key in plan.program.kernels})
        report.data |= {"target": target, "threads": runner.threads, "plans": plans, "steps": steps}
        report.data |= {"kernels": kernels, "compiled": self._compiled, "compile_s": seconds}

        machine = f"{target}, {count(runner.threads, 'thread')}" if runs else target
        device, gpu = self._request.options.device, runner.planner.place.gpu
        report.say(
            "model",
            f"{printable(runner.inputs.model)} on {device} ({printable(gpu.target.cpu) if gpu else machine})",
        )
        served = self._box if plans > 1 else self._plan.domain.box
        if served and not (runs and is_point(served)):
            report.say("shapes", printable(runner.inputs.describe(served)))
        size = f"{count(steps, 'step') if plans == 1 else count(plans, 'plan')}, {count(kernels, 'kernel')}"
        if self._compiled < kernels:
            size += f" ({kernels - self._compiled if self._compiled else 'all'} from the cache)"
        report.say("compile", f"{size}, in {duration(seconds)}")
