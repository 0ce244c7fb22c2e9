"""Defines what a trace holds, as plain data. Nothing here needs the compiler that wrote it.

Times are in seconds since the recording began, on the host's clock. Numbers that refer to something, such as
a step or a line of text, count from 0.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from glasswork.ir.choices import Json
from glasswork.ir.reasons import Explanation
from glasswork.ir.target import Target
from glasswork.trace.graphs import Graph, History
from glasswork.trace.trade import Trade
from glasswork.trace.tuning import TuningReport


@dataclass(frozen=True)
class Code:
    """Holds a place in a Python file, and the text that stands there."""

    file: str
    line: int  # from 1, as editors count
    text: str


@dataclass(frozen=True)
class ModelInfo:
    """Names what was compiled."""

    name: str
    path: str | None = None  # absolute, if it is a file
    hash: str | None = None  # as in tactics files


@dataclass(frozen=True)
class Request:
    """Holds all that it takes, beside the graph, to compile again."""

    subject: ModelInfo
    target: Target
    options: Mapping[str, Json]
    donated: tuple[str, ...]  # inputs that the plan may overwrite
    forced: Mapping[str, Mapping[str, Json]]  # layer -> choice -> value
    tuned: Mapping[str, Json]  # the answers of the tuning database that were used
    defaults: Mapping[str, Json]  # by the name of a choice
    disabled: tuple[str, ...]
    seed: int | None  # of random tactics
    resumes_at: str | None = None  # the layer at which it begins, if it is a later segment of a model


@dataclass(frozen=True)
class Choice:
    layer: str
    name: str
    value: Json
    origin: str  # default, option, forced, tuned, random, shared or disabled


@dataclass(frozen=True)
class Phase:
    """Times a part of the compiler's work. Those of one thread nest."""

    name: str
    thread: str
    start: float
    end: float | None = None  # None if the process ended first
    layer: str | None = None  # for the work on one kernel, that of its first step
    kernel: str | None = None

    @property
    def title(self) -> str:
        return self.name if self.layer is None else f"{self.name} {self.layer}"


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str  # a sentence on what it is for
    called_at: Code
    rewrites: range  # its numbers in `History.rewrites`
    seconds: float | None  # None if it never ended


@dataclass(frozen=True)
class Kernel:
    """Holds one kernel under one tactic, at each level. A line that belongs to no part links to None."""

    key: str  # a hash of `stages`, `tactic` and `source`
    stages: str
    tactic: Json
    loops: str
    source: str
    language: str  # of the source: llvm, opencl or cuda
    stage_of_stages_line: tuple[int | None, ...]
    stage_of_loops_line: tuple[int | None, ...]
    loops_line_of_source_line: tuple[int | None, ...]
    stages_lines_of_loops_line: tuple[
        tuple[int, ...], ...
    ] = ()  # the operations that each computes, if known


@dataclass(frozen=True)
class Buffer:
    name: str
    home: str  # input, output, weight, prepared, arena or passed
    nbytes: int
    offset: int | None  # in the arena
    first: int  # the first step that uses it
    last: int


@dataclass(frozen=True)
class Step:
    kind: str  # kernel, custom or copy
    kernel: str  # a key of `Trace.kernels`, or else a function's name or a copy's route
    layers: tuple[str, ...]  # the anchor's first
    stage_layers: tuple[tuple[str, ...], ...]  # for each of the kernel's stages, if known
    type: str  # of its result
    reads: tuple[int, ...]  # numbers in `Plan.buffers`
    writes: tuple[int, ...]
    after: tuple[int, ...]  # the steps whose results it needs
    tasks: int
    flops: int
    traffic: int  # bytes read and written
    device: str = "cpu"
    layer_of_stages_line: tuple[int | None, ...] = ()  # places in `layers`, if it has several
    tactic_site: str | None = None  # the name under which its tactic was chosen, if there was a choice


@dataclass(frozen=True)
class Plan:
    """Holds a plan in numbers, for one value of each symbol."""

    sizes: Mapping[str, int]
    steps: tuple[Step, ...]
    buffers: tuple[Buffer, ...]
    arena_bytes: int


@dataclass(frozen=True)
class ThreadSpan:
    """Times one thread's part in a step, from the start of its first task to the end of its last.

    A step on a GPU has one, by the GPU's own clock, which bears the name of the caller's thread.
    """

    step: int
    thread: str
    start: float
    end: float


@dataclass(frozen=True)
class TransferSpan:
    """Times an input's upload to a GPU, or an output's download. It is no step of the plan."""

    name: str
    device: str
    route: str  # upload or download
    nbytes: int
    start: float
    end: float


@dataclass(frozen=True)
class Run:
    number: int  # among the plan's runs while recording, not all of which are kept
    start: float
    end: float
    thread: str  # the caller's
    plan: Plan  # at this run's sizes
    spans: tuple[ThreadSpan, ...]
    transfers: tuple[TransferSpan, ...] = ()

    def step_times(self) -> dict[int, tuple[float, float]]:
        """Returns the start and end of each step that had work to do."""
        times: dict[int, tuple[float, float]] = {}
        for span in self.spans:
            start, end = times.get(span.step, (span.start, span.end))
            times[span.step] = min(start, span.start), max(end, span.end)
        return times


@dataclass(frozen=True)
class ModelCall:
    """Records a call of a model that has several segments. Of their runs, the trace keeps only some."""

    start: float
    end: float
    thread: str
    trips: tuple[tuple[int, int], ...]  # each segment's compilation and runs, in the order of first runs
    gaps: tuple[tuple[float, float], ...]  # the stretches whose runs were not kept

    @property
    def route(self) -> tuple[int, ...]:
        return tuple(compilation for compilation, _ in self.trips)


@dataclass(frozen=True)
class JoinedSegment:
    """Says where a segment lies in a compilation that was joined from several."""

    compilation: int  # its own, in the trace
    resumes_at: str | None
    trips: int
    steps: range
    preparation: range


@dataclass(frozen=True)
class Crash:
    where: str  # the phase, and its layer if it has one
    error: str | None  # None if the process was killed, or is still at work
    traceback: str = ""


@dataclass(frozen=True)
class Compilation:
    """Records one graph's way through the compiler. After a crash, it holds what was done until then."""

    request: Request
    history: History
    lines: Mapping[str, Code]  # by layer, for a graph made of tensors
    passes: tuple[Pass, ...]
    rules: Mapping[str, Code]  # those that fired, by name
    choices: tuple[Choice, ...]
    phases: tuple[Phase, ...]
    plan: Plan | None
    preparation: tuple[Step, ...]  # what runs once, at load; these list no buffers
    runs: tuple[Run, ...]
    crash: Crash | None
    # The runtime's own table of the plan, with symbols. It names kernels by their keys here, and has None for
    # a large literal. Its layout is that of the version that wrote it, and is not checked.
    program: Json = None
    explanations: tuple[Explanation, ...] = ()  # none in a trace of version 0.1.0
    profile: tuple[Plan, list[float]] | None = None  # the steps' times, if they were measured apart
    is_replaced: bool = False  # whether a tuning began with it, and the trace has a later one
    segments: tuple[JoinedSegment, ...] = ()  # only in what `joining.py` makes

    @property
    def graph(self) -> Graph:
        """Returns the graph as the front end gave it."""
        return self.history.graph(0)

    def step_seconds(self) -> tuple[Plan, list[float]] | None:
        """Returns the plan that was profiled or ran most, with each step's median time. None if none ran."""
        if self.profile or not self.runs:
            return self.profile
        alike = ([run for run in self.runs if run.plan is each.plan] for each in self.runs)
        runs = max(alike, key=len)
        times = [run.step_times() for run in runs]
        spans = ([each.get(k, (0.0, 0.0)) for each in times] for k in range(len(runs[0].plan.steps)))
        return runs[0].plan, [median(end - start for start, end in each) for each in spans]


@dataclass(frozen=True)
class Trial:
    """Holds a node of a search tree. A time of None is a failure."""

    parent: int | None
    decision: str
    seconds: float | None
    best: float | None  # here or below
    visits: int
    pruned: str | None  # why nothing was tried below
    on_best_path: bool


@dataclass(frozen=True)
class Search:
    layer: str
    trials: tuple[Trial, ...]  # in the order in which they were made
    is_earlier: bool = False  # whether it came from the tuning database


@dataclass(frozen=True)
class Ceilings:
    """Holds the highest rates that a device was seen to reach."""

    device: str
    threads: int
    flops_per_second: float
    bytes_per_second: float
    # The operations per second of the dot-product instructions that it has, by `int16` and `int8`
    integers: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Trace:
    name: str  # the path that it was read from
    versions: Mapping[str, str]  # of glasswork, python, llvm and numpy
    machine: str
    program: str  # the name of the script or command
    began: str  # in ISO 8601
    compilations: tuple[Compilation, ...] = ()
    kernels: Mapping[str, Kernel] = field(default_factory=dict)
    searches: tuple[Search, ...] = ()
    ceilings: tuple[Ceilings, ...] = ()  # none if nothing ran
    notes: tuple[str, ...] = ()  # sentences on what is missing, such as that the file is cut short
    trades: tuple[Trade, ...] = ()  # of the tunings within an error budget
    tunings: tuple[TuningReport, ...] = ()
    calls: tuple[ModelCall, ...] = ()
