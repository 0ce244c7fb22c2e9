"""Writes one compilation, and then its program's runs, into a trace."""

from __future__ import annotations

import hashlib
import json
import linecache
import threading
import time
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from glasswork.compiler.journal import Block, Journal
from glasswork.compiler.toolchains import toolchain_for
from glasswork.devices.cpu.targets import default_threads
from glasswork.engine.database import open_database
from glasswork.engine.options import Options
from glasswork.engine.recording.lines import StageLines
from glasswork.engine.recording.plans import PlanSketch, portable_program
from glasswork.engine.recording.recorder import Recorder
from glasswork.engine.recording.runs import RunLog
from glasswork.ir.choices import Choices, Json
from glasswork.ir.graph import Graph
from glasswork.ir.rewrite import watcher
from glasswork.ir.target import Target
from glasswork.kernel import kernel as kernels
from glasswork.kernel.loops import Loops
from glasswork.kernel.loops_text import format_loops
from glasswork.kernel.tactic import encode
from glasswork.kernel.text import format_kernel
from glasswork.program.observing import Origin
from glasswork.program.program import Program
from glasswork.schedule.plan import Schedule, Step
from glasswork.trace import records
from glasswork.trace.deltas import Deltas, portable_path
from glasswork.trace.model import Choice, Code, Crash, Kernel, ModelInfo, Phase, Request


class TraceJournal(Journal):
    """Writes nothing until there is a graph, and holds no nodes after the compilation, which it outlives."""

    runs: RunLog  # once it is compiled

    def __init__(self, recorder: Recorder, options: Options, origin: Origin) -> None:
        self._recorder, self._options, self._origin = recorder, options, origin
        self._number = next(recorder.numbers)
        self._deltas: Deltas | None = None
        self._early: list[object] | None = []  # the records from before there was a graph
        self._phases = 0
        self._lock = threading.Lock()
        self._kernels: dict[str, tuple[str, str]] = {}  # by object code: the kernel's key, and a layer
        self._keys: dict[tuple[kernels.Kernel, str, Target], str] = {}
        self._latest: str | None = None  # the key of the kernel that was lowered last
        self._failed_in: Phase | None = None

    @contextmanager
    def compiling(
        self, graph: Graph, target: Target, choices: Choices, donated: Collection[str]
    ) -> Iterator[None]:
        self._target = target
        choices.explain()
        self._deltas = Deltas(self._number, self._recorder.epoch, self._write)
        early, self._early = self._early or [], None
        self._deltas.open(graph, self._request(choices, donated), self._lines(graph))
        for record in early:
            self._write(record)
        try:
            with self.phase("compile"):
                yield
        except BaseException as error:
            where = self._failed_in.title if self._failed_in else "compile"
            crash = Crash(where, f"{type(error).__name__}: {error}", traceback.format_exc())
            self._write(records.Crashed(self._number, crash))
            raise
        finally:
            self._write_choices(choices)
            self._deltas, self._keys = None, {}

    def phase(self, name: str, layer: str | None = None, code: str | None = None) -> Block:
        key, layer = self._kernels.get(code or "", (None, layer))
        return self._timed(records.Began(self._number, self._new_phase(name, layer, key)))

    def _new_phase(self, name: str, layer: str | None = None, kernel: str | None = None) -> Phase:
        return Phase(name, threading.current_thread().name, self._now(), None, layer, kernel)

    @contextmanager
    def _timed(self, began: records.Began) -> Iterator[None]:
        with self._lock:  # Phases are numbered by their order in the file.
            number, self._phases = self._phases, self._phases + 1
            self._write(began)
        try:
            yield
        except BaseException:
            self._failed_in = self._failed_in or began.phase
            raise
        finally:
            key = None
            if began.phase.layer is not None and began.phase.kernel is None:  # It has made one, or failed to.
                key, self._latest = self._latest, None
            self._write(records.Ended(self._number, number, self._now(), key))

    @contextmanager
    def graph_pass(self, name: str, called_at: tuple[str, int], summary: str) -> Iterator[None]:
        assert self._deltas
        code = _code(*called_at)
        with self._timed(records.Began(self._number, self._new_phase(name), code, summary)):
            self._deltas.begin_pass(name, code)
            token = watcher.set(self._deltas)
            try:
                yield
            finally:
                watcher.reset(token)
                self._deltas.flush()

    def settled(self, graph: Graph) -> None:
        assert self._deltas
        self._deltas.given(graph)

    def kernel(self, code: str, step: Step, loops: Loops, source: str, target: Target) -> None:
        stages, tactic = format_kernel(step.kernel), encode(step.tactic)
        key = hashlib.sha256(json.dumps([stages, tactic, source]).encode()).hexdigest()[:16]
        self._kernels.setdefault(code, (key, step.layers[0]))
        self._keys[_identity(step, target)] = self._latest = key
        if self._recorder.is_first(key):
            text, toolchain = format_loops(loops), toolchain_for(target)
            lines = (
                text.line_of_statement.get(id(x)) for x in toolchain.statement_of_each_line(loops, target)
            )
            own = StageLines(step.kernel)
            links = tuple(own.stages), tuple(text.stage_of_line), tuple(lines), own.behind(loops, text)
            self._write(Kernel(key, stages, tactic, text.text, source, toolchain.language, *links))

    def compiled(self, scheduled: Schedule, program: Program) -> None:
        def key_of(step: Step) -> str:
            return self._keys[_identity(step, scheduled.targets.get(step.device, self._target))]

        sketch = PlanSketch(program.main, scheduled.plan, key_of, self._options.device)
        preparation = tuple(
            replace(step, reads=(), writes=(), after=())
            for name, routine in program.prepared.items()
            if not isinstance(routine, bytes) and not isinstance(plan := scheduled.prepared[name], bytes)
            for step in PlanSketch(routine, plan, key_of, self._options.device).plan({}).steps
        )
        keys = {code: key for code, (key, _) in self._kernels.items()}
        first = sketch.plan(self._origin.sizes)
        self._write(records.Compiled(self._number, first, preparation, portable_program(program, keys)))
        self.runs = RunLog(self._recorder, self._number, self._options, sketch, first.sizes)
        self._recorder.journals[program] = self

    def _request(self, choices: Choices, donated: Collection[str]) -> Request:
        origin = self._origin
        return Request(
            ModelInfo(origin.name, origin.path, origin.hash),
            self._target,
            {name: _plain(value) for name, value in vars(self._options).items()},
            tuple(sorted(donated)),
            choices.forced,
            {},
            choices.defaults,
            tuple(sorted(choices.disabled)),
            choices.seed,
            origin.resumes_at,
        )

    def _lines(self, graph: Graph) -> dict[str, Code]:
        layers = dict.fromkeys(layer for layers in graph.layers.values() for layer in layers)
        return {layer: _code(*site) for layer in layers if (site := self._origin.site_of(layer))}

    def _write_choices(self, choices: Choices) -> None:
        made = tuple(
            Choice(layer, name, value, choices.origins.get((layer, name), "default"))
            for layer, values in choices.made.items()
            for name, value in values.items()
        )
        self._write(
            records.Chose(self._number, made, choices.answers_used, tuple(choices.explanations.values()))
        )
        if choices.answers_used:  # The searches that found them, perhaps in another process.
            threads = self._options.threads or default_threads()
            trees = open_database(self._options, self._target, threads).read("trees")
            for question in choices.questions:
                if choices.origins.get((question.layer, question.name)) == "tuned":
                    with suppress(KeyError, TypeError, ValueError):  # It has none, or is another version's.
                        self._recorder.search(question.layer, trees[question.key]["nodes"], is_earlier=True)

    def _write(self, record: object) -> None:
        if self._early is None:
            self._recorder.write(record)
        else:
            self._early.append(record)

    def _now(self) -> float:
        return round(time.monotonic() - self._recorder.epoch, 9)


def _identity(step: Step, target: Target) -> tuple[kernels.Kernel, str, Target]:
    return step.kernel, json.dumps(encode(step.tactic)), target


def _code(file: str, line: int) -> Code:
    return Code(portable_path(file), line, linecache.getline(file, line).strip())


def _plain(value: object) -> Json:
    return sorted(value) if isinstance(value, frozenset) else str(value) if isinstance(value, Path) else value
