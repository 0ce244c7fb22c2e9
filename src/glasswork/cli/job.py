"""Does the work of `compile`, `run` and `tune`: loads, tunes, compiles, runs, compares and times.

Whatever can be checked cheaply is checked first, so that a slip in a flag does not cost a compilation.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median

import click
import numpy as np

from glasswork.cli import timing
from glasswork.cli.check import compare_all, diagnose, read_expected, suggest_bisect
from glasswork.cli.compilation import CompiledPlans
from glasswork.cli.flags import FOUND
from glasswork.cli.report import Report, summary
from glasswork.cli.request import ModelRequest
from glasswork.cli.workload import read_samples, read_workload
from glasswork.debug.oracles import OnnxRuntime, Reference
from glasswork.devices.cpu.targets import default_threads
from glasswork.engine.arrays import write_arrays
from glasswork.engine.draws import FIXED_SEED
from glasswork.engine.model import Model
from glasswork.engine.planner import Planner
from glasswork.engine.step_log import billions_per_second
from glasswork.errors import ShapeError
from glasswork.ir.dtype import Array
from glasswork.loading import make_planner, open_source
from glasswork.program.source import refuse_containers
from glasswork.support.comparison import Tolerance
from glasswork.support.timing import race, repeat
from glasswork.support.wording import count, duration, printable
from glasswork.tuner.settings import Settings

_ROUNDS = 7  # of a race against another runtime


class ModelJob:
    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        self._report = Report(as_json=request.as_json)
        self._failed: set[str] = set()  # the labels of comparisons
        self._tolerance = Tolerance(request.rtol, request.atol)
        self._source = open_source(request.model)
        start = time.perf_counter()
        self._planner = make_planner(self._source, request.options, request.seed)
        self._load_seconds = time.perf_counter() - start
        self._samples = read_samples(self._planner.inputs, request.samples) if request.samples else {}
        first = next(iter(self._samples.values()), None)
        self._workload = read_workload(self._planner.inputs, request.inputs, request.shapes, first)
        if request.runs:
            why = "which a command cannot report. Use `glasswork.load`"
            refuse_containers(self._source.name, (), self._planner.signature.outputs, why)
        self._expected = (
            read_expected(request.expect, self._planner.signature.outputs) if request.expect else {}
        )
        if request.runs and isinstance(self._planner, Planner):
            self._planner.engine.place.check_runnable(self._source.name)
        threads = request.options.threads or default_threads()
        self._peer = OnnxRuntime(self._source, threads) if request.compare else None

    def perform(self) -> int:
        """Returns the exit status."""
        self._workload.say_defaults()
        try:
            return self._perform()
        except ShapeError as error:
            if not self._workload.defaulted:
                raise
            raise ShapeError(f"{error} Give the shapes with --shape.") from None

    def _perform(self) -> int:
        if self._request.tuning:
            self._tune(self._request.tuning)
        compilation = self._compile()
        if self._request.runs:
            feeds = self._workload.feeds(self._planner.tables(self._workload.sizes))
            outputs, seconds = self._run(feeds)
            if compilation:
                compilation.stop_logging()  # The log of one run says it all, and more would spoil the times.
            reference = Reference(self._source, self._workload.sizes, feeds)
            self._check(feeds, outputs, reference, compilation)
            call = partial(Model(self._planner).run, feeds, seed=FIXED_SEED)
            self._time(call, seconds, compilation)
            if self._peer:
                self._compare("compare", self._peer.name, outputs, self._peer.run(feeds), reference)
                if compilation and "compare" in self._failed and "next" not in self._report.data:
                    suggest_bisect(self._report, self._request, ["--compare", str(self._request.compare)])
                speed = race(call, partial(self._peer.run, feeds), [_ROUNDS], timing.BENCH_SECONDS / _ROUNDS)
                self._report.race(self._peer.name, speed)
            if compilation and self._request.profile:
                compilation.profile(self._report, feeds)
        if trace := self._request.options.trace:
            self._report.say("trace", f"recorded in {printable(str(trace))}")
        self._report.finish()
        return FOUND if self._failed else 0

    def _tune(self, settings: Settings) -> None:
        from glasswork.cli.tuning import report_tuning, tune_workload

        assert isinstance(self._planner, Planner)
        request = self._request
        tuning = tune_workload(self._planner, self._workload, self._samples, settings, request.trees)
        report_tuning(tuning, self._report, request.output, request.trees)
        if tuning.interrupted:
            self._report.finish()
            raise KeyboardInterrupt

    def _compile(self) -> CompiledPlans | None:
        start = time.perf_counter() - self._load_seconds
        if isinstance(self._planner, Planner):
            compilation = CompiledPlans(self._planner, self._workload, self._request)
            compilation.conclude(self._report, time.perf_counter() - start)
            return compilation
        self._planner.prepare(self._workload.box)
        self._report.data |= {"kernels": 0, "compile_s": time.perf_counter() - start}
        self._report.say("model", f"{printable(self._source.name)} on the reference device")
        return None

    def _run(self, feeds: Mapping[str, Array]) -> tuple[dict[str, Array], float]:
        origins = {name: "given" if name in self._workload.given else "seeded" for name in feeds}
        self._report.arrays("inputs", feeds, origins)
        start = time.perf_counter()
        outputs = Model(self._planner).run(feeds, seed=FIXED_SEED)
        seconds = time.perf_counter() - start
        self._report.arrays("outputs", outputs, {name: summary(array) for name, array in outputs.items()})
        if (path := self._request.output) and not self._request.tuning:
            write_arrays(path, outputs)
            self._report.say("", f"saved to {printable(str(path))}")
        return outputs, seconds

    def _check(
        self,
        feeds: Mapping[str, Array],
        outputs: Mapping[str, Array],
        reference: Reference,
        compilation: CompiledPlans | None,
    ) -> None:
        choices = compilation.choices if compilation else {}
        self._tolerance = self._tolerance.under(choices)
        if self._request.check:
            self._compare("check", "the reference device", outputs, reference.outputs(0.0), reference)
        if self._expected:
            self._compare("expect", str(self._request.expect), outputs, self._expected, reference)
        is_odd = self._request.check and not all(np.isfinite(x).all() for x in outputs.values())
        if compilation and (self._failed or is_odd) and not compilation.plan.program.names_devices:
            assert isinstance(self._planner, Planner)
            diagnose(self._report, self._request, self._planner, feeds, choices, self._failed)

    def _compare(
        self,
        label: str,
        origin: str,
        got: Mapping[str, Array],
        want: Mapping[str, Array],
        reference: Reference,
    ) -> None:
        results = compare_all(got, want, self._tolerance, origin, reference)
        if any(result.problem for result in results.values()):
            self._failed.add(label)
        self._report.comparisons(label, origin, results)

    def _time(self, call: Callable[[], object], first: float, compilation: CompiledPlans | None) -> None:
        # A trace should hold some warm runs too.
        repeats = self._request.bench or (compilation and self._request.options.trace)
        times = repeat(call, timing.BENCH_SECONDS * self._request.bench) if repeats else [first]
        middle = median(times)
        self._report.data |= {"median_ms": middle * 1e3, "runs": len(times)}
        if repeats:
            figures = [f"{click.style(duration(middle), bold=True)} median of {count(len(times), 'run')}"]
            figures.append(f"fastest {duration(min(times))}")
            if compilation:
                figures.append(f"{billions_per_second(compilation.flops, middle):.1f} GFLOP/s")
            self._report.say("bench", ", ".join(figures))
        else:
            self._report.say("time", f"{duration(first)} for the first run")
