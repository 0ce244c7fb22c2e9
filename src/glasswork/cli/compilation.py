"""Compiles a command's model and reports on the result, for devices that have kernels."""

from __future__ import annotations

from collections.abc import Mapping

from glasswork.cli import timing
from glasswork.cli.report import Report
from glasswork.cli.request import ModelRequest
from glasswork.cli.workload import Workload
from glasswork.engine.draws import FIXED_SEED, given_seed
from glasswork.engine.model import Model
from glasswork.engine.plan import EnginePlan, Visit, visits_of
from glasswork.engine.planner import Planner, SegmentPlan
from glasswork.engine.tactics import write_tactics
from glasswork.ir.choices import Layers
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.domain import is_point
from glasswork.support.console import warn
from glasswork.support.counter import compile_count
from glasswork.support.wording import count, duration, listing, printable


class CompiledPlans:
    """Holds the plans for a workload's shapes, which it compiles or finds in the cache."""

    def __init__(self, planner: Planner, workload: Workload, request: ModelRequest) -> None:
        self._planner, self._request, self._box = planner, request, workload.box
        before = compile_count()
        if request.always_run and is_point(workload.box):
            # Any plan that serves the shape will do, as for a call from Python.
            plans = {planner.find(workload.sizes): workload.sizes}
        else:
            plans = planner.cover(workload.box)
        # The plan that stands for them all, in the tactics file for one.
        if request.runs:
            self._plan, sizes = planner.find(workload.sizes), workload.sizes
            self._plan.link(planner.weights)
        else:
            self._plan, sizes = next(iter(plans.items()))
        self._visits: dict[EnginePlan, Visit] = {self._plan: Visit(None, sizes, {}, None)}
        if self._plan.handover and planner.engine.place.can_run:
            feeds = workload.feeds(planner.tables(workload.sizes))
            self._visits = visits_of(lambda: Model(planner).run(feeds, seed=FIXED_SEED))
        self._plans = {*plans, *self._visits}
        self._compiled = compile_count() - before
        if planner.engine.options.strict and not request.always_run:  # A plan that is found leaves them out.
            for plan in [*plans, *self._visits]:
                plan.compile_for_other_targets()

    @property
    def plan(self) -> SegmentPlan:
        return self._plan

    @property
    def choices(self) -> Layers:
        """Returns the choices of all the plans that serve one call."""
        return self._planner.tactics(self._visits).layers

    @property
    def flops(self) -> int:
        return sum(
            x.runs * evaluate(step.flops, x.sizes)
            for plan, x in self._visits.items()
            for step in plan.program.steps
        )

    def conclude(self, report: Report, seconds: float) -> None:
        """Reports what was compiled, and does what the flags ask for before any run."""
        self._describe(report, seconds)
        request, planner = self._request, self._planner
        if not request.always_run and not all(x.is_stored() for x in self._plans):
            folder = request.options.cache_folder() or "there is no home folder"
            warn(f"the cache cannot be written ({folder}), so nothing was kept. Name another with --cache.")
        if request.save_tactics:
            write_tactics(request.save_tactics, planner.tactics(self._visits))
            report.say("tactics", f"saved to {printable(str(request.save_tactics))}")
        if (log := planner.engine.log) and not request.runs:
            for plan, visit in self._visits.items():
                log.write(plan.program, visit.sizes)

    def stop_logging(self) -> None:
        self._planner.engine.log = None

    def profile(self, report: Report, feeds: Mapping[str, Array]) -> None:
        report.profile(timing.profile(self._visits, {**feeds, **given_seed(self._planner.signature)}))

    def _count_steps(self) -> int:
        return sum(len(plan.program.steps) for plan in self._visits)

    def _describe(self, report: Report, seconds: float) -> None:
        planner, runs = self._planner, self._request.runs
        target, plans, steps = planner.engine.place.target.name, len(self._plans), self._count_steps()
        kernels = len({key for plan in self._plans for key in plan.program.kernels})
        report.data |= {
            "target": target,
            "threads": planner.engine.place.threads,
            "plans": plans,
            "steps": steps,
        }
        report.data |= {"kernels": kernels, "compiled": self._compiled, "compile_s": seconds}

        machine = f"{target}, {count(planner.engine.place.threads, 'thread')}" if runs else target
        device, gpu = self._request.options.device, planner.engine.place.gpu
        where = printable(gpu.target.cpu) if gpu else machine
        report.say("model", f"{printable(planner.inputs.model)} on {device} ({where})")
        served = self._box if plans > 1 else self._plan.domain.box
        if served and not (runs and is_point(served)):
            report.say("shapes", printable(planner.inputs.describe(served)))
        size = f"{count(steps, 'step') if plans == 1 else count(plans, 'plan')}, {count(kernels, 'kernel')}"
        if self._compiled < kernels:
            size += f" ({kernels - self._compiled if self._compiled else 'all'} from the cache)"
        if others := [engine.options.target for engine in planner.engine.others]:
            size = (
                f"{count(steps, 'step') if plans == 1 else count(plans, 'plan')}, also for {listing(others)}"
            )
        report.data["other_targets"] = others
        report.say("compile", f"{size}, in {duration(seconds)}")
