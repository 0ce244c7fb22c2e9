"""Compiles and runs a model for a test, which is in a forked child. It goes through an engine of its own.

No GPU's driver survives a fork, and the parent has opened one to learn its target. So for a GPU the child
only writes the kernels' sources, with the compiler as it found it, and a new process compiles and runs them.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import median
from typing import Any, NamedTuple, TypeAlias

from glasswork.compiler.backend import Backend
from glasswork.compiler.journal import Journal
from glasswork.compiler.pipeline import compile_schedule, schedule_graph
from glasswork.debug.search.trials import Note
from glasswork.debug.segments import run_segments
from glasswork.debug.subject import Subject
from glasswork.devices.gpus import find_gpu
from glasswork.engine.draws import FIXED_SEED
from glasswork.engine.engine import CompiledGraph, Engine
from glasswork.engine.interpreted import interpret_graph
from glasswork.engine.model import Model
from glasswork.engine.options import Options
from glasswork.engine.planner import Planner, SegmentPlan
from glasswork.engine.recording.switch import open_blocks
from glasswork.engine.weights import WeightSet
from glasswork.execute.executable import Executable
from glasswork.execute.weights import weight_bytes
from glasswork.ir.choices import Choices, Forms, Layers, merged
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.program.domain import Sizes, is_point
from glasswork.program.observing import Origin
from glasswork.program.program import Program
from glasswork.support.cache import Cache
from glasswork.support.timing import repeat
from glasswork.support.workers import Worker, serve_calls

_TIMING_SECONDS = 0.5

# It returns the gate for one compilation, given the forms that are held and the model's layers.
GateMaker: TypeAlias = Callable[[Forms, Container[str]], Choices]


class Result(NamedTuple):
    outputs: Mapping[str, Array]
    seconds: float  # of a run, if it was timed
    choices: Layers


class Attempt:
    """Compiles each segment that a run reaches. It notes each one's choices as "made", before any crash."""

    def __init__(self, subject: Subject, gates: GateMaker, note: Note) -> None:
        self._subject, self._gates, self._note = subject, gates, note

    def run(self, *, is_timed: bool) -> Result:
        subject, gpu = self._subject, self._subject.place.gpu
        planner, engine = self._planner(has_code=gpu is None)
        if gpu:
            with Worker(__name__) as worker:  # It dies with this fork, and so shares its time limit.
                remote = _RemoteRunner(worker, subject.options, is_timed)
                outputs = run_segments(planner, subject.feeds, remote.run)
            return Result(outputs, remote.seconds, merged(*engine.made))
        call = partial(Model(planner).run, subject.feeds, seed=FIXED_SEED)
        outputs = call()
        seconds = median(repeat(call, _TIMING_SECONDS)) if is_timed else 0.0
        return Result(outputs, seconds, merged(*engine.made))

    def rehearse(self) -> None:
        """Makes all the choices and runs no kernel. The reference device finds the way between segments."""

        def run(plan: SegmentPlan, sizes: Sizes, feeds: Mapping[str, Array]) -> dict[str, Array]:
            files, data = plan.weights.files, plan.weights.data
            return interpret_graph(graph_of(plan), files, data, feeds, sizes) if plan.handover else {}

        graph_of = cache(SegmentPlan.graph)
        run_segments(self._planner(has_code=False)[0], self._subject.feeds, run)

    def _planner(self, *, has_code: bool) -> tuple[Planner, _TrialEngine]:
        subject = self._subject
        open_blocks.clear()  # The parent's recording is not about the tests.
        engine = _TrialEngine(subject, self._gates, self._note, has_code)
        planner = Planner(subject.source, engine, lambda *_: engine.answers)
        if not is_point(subject.box):
            planner.cover(subject.box)
            # Of the several plans that a range may take, the one that runs has the last word.
            self._note(["made", planner.find(subject.sizes).compiled.choices])
        return planner, engine


class _TrialEngine(Engine):
    """Takes its choices from the test. Only the keys of object code cover a patch to the compiler."""

    def __init__(self, subject: Subject, gates: GateMaker, note: Note, has_code: bool) -> None:
        self._code = Cache(subject.options.cache_folder())
        super().__init__(Options(subject.options.device, tuned=False), None, subject.place, self._code)
        self._gates, self._note, self._backend = gates, note, Backend if has_code else _Sources
        self._layers: set[str] = set()
        self.made: list[Layers] = []

    def gate(self, held: Forms = frozenset()) -> Choices:
        return self._gates(held, self._layers)

    def build(self, graph: Graph, gate: Choices, donated: Sequence[str], journal: Journal) -> Program:
        self._layers.update(name for x in graph.nodes for name in graph.layers.get(x, [graph.layer(x)]))
        try:
            scheduled = schedule_graph(graph, self.place.target, gate, donated)
        finally:
            self.made.append(gate.made)
            self._note(["made", gate.made])
        return compile_schedule(scheduled, self.place.target, self._code, backend=self._backend)

    def check_tactics(self, compiled: CompiledGraph, origin: Origin) -> None:
        self._note(["stale", compiled.stale])


class _Sources(Backend):
    """Gives each kernel's source in the place of its binary."""

    def _find(self, key: str, source: str) -> bytes:
        return source.encode()


class _RemoteRunner:
    """Runs plans in a `_GpuWorker`, and adds up their times if it is asked to."""

    def __init__(self, worker: Worker, options: Options, is_timed: bool) -> None:
        self._worker, self._options, self._is_timed = worker, options, is_timed
        self._numbers: dict[SegmentPlan, int] = {}
        self._sent: set[str] = set()  # the weights that the worker has
        self._times: dict[tuple[object, ...], float] = {}
        self.seconds = 0.0

    def run(self, plan: SegmentPlan, sizes: Sizes, feeds: Mapping[str, Array]) -> dict[str, Array]:
        if plan not in self._numbers:
            self._numbers[plan] = len(self._numbers)
            files, data = plan.weights.files, plan.weights.data
            weights = {name: weight_bytes(data[name], files) for name in data.keys() - self._sent}
            self._sent.update(weights)
            self._call("link", self._options, plan.program, weights)
        call, key = (self._numbers[plan], feeds, sizes), (plan, *sizes.values())
        outputs: dict[str, Array] = self._call("run", *call)
        if self._is_timed:
            if key not in self._times:
                self._times[key] = self._call("time", *call)
            self.seconds += self._times[key]
        return outputs

    def _call(self, *request: object) -> Any:
        return pickle.loads(self._worker.call(pickle.dumps(request), timeout=None))


class _GpuWorker:
    def __init__(self) -> None:
        self._weights = WeightSet()
        self._executables: list[Executable] = []

    def answer(self, request: bytes) -> bytes:
        method, *arguments = pickle.loads(request)
        return pickle.dumps(getattr(self, method)(*arguments))

    def link(self, options: Options, program: Program, weights: Mapping[str, Array]) -> None:
        gpu = find_gpu(options.device)
        with Backend(gpu.target, Cache(options.cache_folder())) as backend:
            for source in program.kernels.values():
                backend.submit(source.decode(), is_kernel=True)
            program = replace(program, kernels=backend.finish(lambda: None))
        self._weights.data |= weights
        self._executables.append(Executable(program, self._weights.data, self._weights.store(gpu), threads=1))

    def run(self, number: int, feeds: Mapping[str, Array], sizes: Sizes) -> dict[str, Array]:
        return self._executables[number].run(feeds, sizes)

    def time(self, number: int, feeds: Mapping[str, Array], sizes: Sizes) -> float:
        return median(repeat(partial(self.run, number, feeds, sizes), _TIMING_SECONDS))


if __name__ == "__main__":
    serve_calls(_GpuWorker().answer)
