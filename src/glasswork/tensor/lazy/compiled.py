"""A plan's graph as native code. The tuner can watch its calls, and have it compiled anew."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from glasswork.compiler.pipeline import check_disabled, compile_graph
from glasswork.engine.database import ANSWERS, open_database
from glasswork.engine.options import Options
from glasswork.engine.places import find_place
from glasswork.engine.recording.switch import Witness, open_journal
from glasswork.engine.step_log import StepLog
from glasswork.engine.tactics import read_tactics
from glasswork.errors import StrictError
from glasswork.execute.executable import Executable
from glasswork.execute.gpu.arrays import AnyArray
from glasswork.execute.steps import Functions
from glasswork.execute.weights import WeightStore
from glasswork.ir.choices import Answers, Choices, Layers
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.target import Target
from glasswork.program.domain import Sizes
from glasswork.program.journal import Origin
from glasswork.program.program import Program
from glasswork.support.cache import Cache
from glasswork.support.console import compile_progress, warn
from glasswork.support.lock import compiling
from glasswork.support.wording import count
from glasswork.tensor.lazy.plans import weight_arrays, weight_names
from glasswork.tensor.lazy.values import rehearsing
from glasswork.tensor.lazy.weights import WeightSet

if TYPE_CHECKING:
    from glasswork.tuner.measure.builds import Case


class Calls(NamedTuple):
    """What a plan was given. It is read during the call, after which a weight's memory may be gone."""

    weights: Mapping[str, Array]  # those of the first
    arguments: list[tuple[Mapping[str, Array], Sizes]]


_watched: ContextVar[dict[Compiled, Calls] | None] = ContextVar("glasswork.watched", default=None)


@contextmanager
def watching() -> Iterator[dict[Compiled, Calls]]:
    """Collects the calls of plans inside the block. Those of jitted functions are only rehearsed."""
    calls: dict[Compiled, Calls] = {}
    watch, rehearsal = _watched.set(calls), rehearsing.set(True)
    try:
        yield calls
    finally:
        rehearsing.reset(rehearsal)
        _watched.reset(watch)


class Compiled:
    """One program, for any set of weights. Plans that are run without one come and go, and are not tuned."""

    def __init__(
        self,
        graph: Graph,
        options: Options,
        origin: Origin,
        donated: frozenset[str],
        functions: Functions,
        log: StepLog | None,
    ) -> None:
        self.options, self._graph, self._origin, self._donated = options, graph, origin, donated
        self._functions, self._log = functions, log
        self._place = find_place(options)
        self._target, self._threads = self._place.target, self._place.threads
        self._place.check_runnable(origin.name)
        check_disabled(options.disable)
        self._awaits_tuning = bool(options.tune)  # The first call brings real inputs.
        forced = read_tactics(options.tactics).layers if options.tactics else {}
        self.follow(forced, open_database(options, self._target, self._threads).read(ANSWERS))

    def follow(self, forced: Layers, answers: Answers) -> None:
        """Compiles the graph under these choices."""
        options, choices = self.options, self.options.gate(forced, tuned=answers)
        compile_under = partial(_compile, self._graph, self._target, self._donated, options, self._origin)
        with compiling:
            program, spare = compile_under(choices), choices.again()
            _report_stale(choices, options)
            witness = Witness(options, program, lambda: compile_under(spare.again()))
        self.forced, self._code = forced, _Code(program, witness, WeakKeyDictionary())

    def case(self, calls: Calls) -> Case:
        from glasswork.tuner.measure.builds import Call, Case

        made = [Call(inputs, sizes) for inputs, sizes in calls.arguments]
        return Case(self._graph, made, calls.weights, None, self._donated, self._functions)

    def run(
        self, inputs: Mapping[str, AnyArray], sizes: Sizes, weights: WeightSet | None
    ) -> dict[str, Array]:
        if weights is not None:
            if self._awaits_tuning:
                self._tune(Calls(weight_arrays(self._graph, weights), [(_copies(inputs), sizes)]))
            if (watched := _watched.get()) is not None:
                if self not in watched:
                    watched[self] = Calls(weight_arrays(self._graph, weights), [])
                watched[self].arguments.append((_copies(inputs), sizes))
        code = self._code
        executable = code.executables.get(self if weights is None else weights) or self._link(code, weights)
        if self._log is None:
            return executable.run(inputs, sizes)
        times = np.zeros(len(code.program.steps), np.int64)
        outputs = executable.run(inputs, sizes, times)
        self._log.write(code.program, sizes, times / 1e9)
        return outputs

    def _link(self, code: _Code, weights: WeightSet | None) -> Executable:
        owner, gpu = self if weights is None else weights, self._place.gpu
        with compiling:
            if owner not in code.executables:
                code.executables[owner] = Executable(
                    code.program,
                    {name: weights.data(name) for name in weight_names(self._graph)} if weights else {},
                    WeightStore(None, gpu) if weights is None else weights.store(gpu),
                    self._threads,
                    self._functions,
                    code.witness,
                    is_resident=True,
                )
            return code.executables[owner]

    def _tune(self, calls: Calls) -> None:
        from glasswork.tuner.on_compile import tune_on_compile

        self._awaits_tuning = False
        self.follow(self.forced, tune_on_compile(self.case(calls), self.forced, self.options))


class _Code(NamedTuple):
    program: Program
    witness: Witness
    executables: WeakKeyDictionary[object, Executable]  # Each goes with its weights.


def _copies(inputs: Mapping[str, AnyArray]) -> dict[str, Array]:
    return {name: x.copy() if isinstance(x, np.ndarray) else x.to_host() for name, x in inputs.items()}


def _compile(
    graph: Graph, target: Target, donated: frozenset[str], options: Options, origin: Origin, choices: Choices
) -> Program:
    with compile_progress() as progress:
        return compile_graph(
            graph,
            target,
            choices,
            Cache(options.cache_folder()),
            progress=progress,
            keep_text=options.verbose >= 2,
            donated=donated,
            journal=open_journal(options, origin),
        )


def _report_stale(choices: Choices, options: Options) -> None:
    if stale := choices.stale():
        complaint = f"{options.tactics}: {count(len(stale), 'choice')} cannot be followed, such as {stale[0]}"
        if options.strict:
            raise StrictError(complaint)
        warn(complaint)
