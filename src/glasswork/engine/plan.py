"""Makes a graph a function, which is loaded, linked, run, tuned and freed alike for every front end.

A front end traces a graph, makes a plan of it, and guards the calls that the plan may serve. Nothing here is
in a reference cycle, so code, weights and files are freed with the last reference to a plan.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from glasswork.engine.engine import CompiledGraph, Engine, GraphKey
from glasswork.engine.recording.switch import find_journal, open_blocks, open_journal
from glasswork.engine.weights import WeightSet
from glasswork.errors import Error, TacticsError
from glasswork.execute.executable import Executable
from glasswork.execute.results import on_host
from glasswork.execute.steps import Functions
from glasswork.execute.weights import Data, Files
from glasswork.ir.choices import Answers, Choices, Forms, Layers
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.program.domain import Sizes
from glasswork.program.observing import Origin
from glasswork.program.program import Program
from glasswork.program.segments import Entry
from glasswork.program.source import Span
from glasswork.support.builds import note_build
from glasswork.support.console import logged_compilation
from glasswork.support.lock import compiling
from glasswork.support.wording import listing

if TYPE_CHECKING:
    from glasswork.compiler.journal import Journal

# For each segment of a model. Most settle on two, and one that is unloaded comes back from the disk.
_PLANS_LOADED = 32

_clock = count()  # of calls. Taking the next is atomic.
_loaded: WeakKeyDictionary[EnginePlan, None] = WeakKeyDictionary()  # in the order of loading
_watched: ContextVar[dict[EnginePlan, Visit] | None] = ContextVar("glasswork.watched", default=None)
_stand_ins: ContextVar[Mapping[EnginePlan, StandIn] | None] = ContextVar("glasswork.stand_ins", default=None)


class Visit(NamedTuple):
    """Holds what a plan was first given, copied if it might not outlast the call, and how often it ran."""

    feeds: Mapping[str, Array] | None  # None stands for seeded inputs.
    sizes: Sizes
    weights: Data
    files: Files | None
    runs: int = 1
    guests: frozenset[WeightSet] = frozenset()  # the weights that it ran on, if it serves other models too


# It serves the `tune` option, and returns the answers to compile the plan's graph with.
Tuner: TypeAlias = "Callable[[EnginePlan, Graph, Visit], Answers]"
# It is called in place of a plan's own program.
StandIn: TypeAlias = Callable[[Mapping[str, Any], Sizes, WeightSet], dict[str, Any]]


class EnginePlan:
    """Runs a graph, which is compiled and linked by its first run. Any number of threads may run it."""

    entry: Entry | None = None  # of a model's later segment

    def __init__(
        self,
        engine: Engine,
        key: GraphKey,
        graph: Graph | Callable[[], Graph],
        origin: Origin,
        weights: WeightSet,
        tuner: Tuner | None,
        functions: Functions = MappingProxyType({}),
        *,
        is_resident: bool,
    ) -> None:
        """A front end that can import the graph again need not keep it. Without a `tuner` it is never tuned.

        If it `is_resident`, results stay on the GPU that computes them.
        """
        self.engine, self.key, self.origin = engine, key, origin
        self.weights, self.functions = weights, functions
        self._graph, self._tuner, self._is_resident = graph, tuner, is_resident
        self._awaits_tuning = bool(engine.options.tune)
        self._last_used = next(_clock)
        self._compiled: CompiledGraph | None = None
        # It answers as the program's own gate did. It outlasts unloading, so the same program comes back.
        self._gate: Choices | None = None
        self._executables: WeakKeyDictionary[WeightSet, Executable] = WeakKeyDictionary()
        self._twins: WeakKeyDictionary[WeightSet, EnginePlan] = WeakKeyDictionary()

    @property
    def compiled(self) -> CompiledGraph:
        return self._compiled or self._load(self.weights)

    @property
    def program(self) -> Program:
        return self.compiled.program

    @property
    def is_loaded(self) -> bool:
        return self._compiled is not None

    def graph(self, journal: Journal | None = None) -> Graph:
        if isinstance(self._graph, Graph):
            return self._graph
        with compiling, journal.phase("import") if journal else nullcontext():
            return self._graph()

    def run(
        self, inputs: Mapping[str, Any], sizes: Sizes, weights: WeightSet | None = None
    ) -> dict[str, Any]:
        """Runs it on its own weights, or on others of the same names and types."""
        self._last_used, weights, engine = next(_clock), weights or self.weights, self.engine
        if (executable := self._executables.get(weights)) is None:
            if twin := self._twins.get(weights):
                return twin.run(inputs, sizes, weights)
            executable = self.link(weights, (inputs, sizes))
        if open_blocks or engine.log or engine.options.trace or _watched.get() is not None:
            return self._run_observed(executable, inputs, sizes, weights)
        return executable.run(inputs, sizes)

    def set_apart(self, guests: Iterable[WeightSet]) -> EnginePlan:
        """Returns a twin that serves these weights from now on, and whose choices are its own."""
        parts = self.key, self._graph, self.origin, WeightSet(), self._tuner, self.functions
        twin = EnginePlan(copy(self.engine), *parts, is_resident=self._is_resident)
        twin._awaits_tuning = False
        with compiling:
            for weights in guests:
                self._twins[weights] = twin
                self._executables.pop(weights, None)
        return twin

    def find(self, held: Forms, *, any_variant: bool = False) -> bool:
        """Takes a program that agrees with the `held` forms from the cache. Returns False if none does."""
        if found := self.engine.find(self.key, held, any_variant=any_variant):
            self._adopt(found)
            if not self.engine.options.strict:
                self.compile_for_other_targets()
        return found is not None

    def compile(self, graph: Graph, journal: Journal, held: Forms, sample: Visit | None) -> None:
        """Compiles the graph to suit the `held` forms, after any tuning on the `sample`."""
        from glasswork.compiler.pipeline import check_disabled

        check_disabled(self.engine.options.disable)
        inputs = listing((f"{x.attrs['name']}: {x.type}" for x in graph.inputs), most=4)
        # Only a model has a hash. Tensors compile a graph for each new expression.
        with (
            logged_compilation(self.origin.name, inputs, is_routine=not self.origin.hash),
            self.naming_files(),
        ):
            if self._awaits_tuning and self._tuner and sample:
                self._awaits_tuning = False
                with journal.phase("tune"):
                    self.engine.answers = self._tuner(self, graph, sample)
            compiled = self.engine.compile(graph, self.key, held, journal)
        self._adopt(compiled)
        self.compile_for_other_targets(graph)

    def compile_for_other_targets(self, graph: Graph | None = None) -> None:
        """Stores the programs that other machines will look for, if `target` names several."""
        forms = self.weights.forms_by_target
        for engine in () if self.program.names_devices else self.engine.others:
            held = forms.get(engine.options.target, frozenset())
            if (compiled := engine.find(self.key, held)) is None:
                graph = graph or self.graph()
                with compiling, self.naming_files():
                    journal = open_journal(engine.options, self.origin)
                    compiled = engine.compile(graph, self.key, held, journal)
            forms[engine.options.target] = held | compiled.forms
            self._note(engine, compiled)

    def link(self, weights: WeightSet, call: tuple[Mapping[str, Any], Sizes] | None = None) -> Executable:
        """Returns the program with these weights in place. A call's arguments serve the `tune` option."""
        if executable := self._executables.get(weights):  # It must not wait for another plan's compilation.
            return executable
        place = self.engine.place
        place.check_runnable(self.origin.name)
        with compiling:
            if weights not in self._executables:
                program = self._load(weights, call).program
                journal = find_journal(self.engine.options, program, self._recompile)
                with journal.phase("prepare weights") if journal else nullcontext(), self.naming_files():
                    store = weights.store(place.gpu)
                    self._executables[weights] = Executable(
                        program,
                        weights.data,
                        store,
                        place.threads,
                        self.functions,
                        is_resident=self._is_resident,
                    )
            return self._executables[weights]

    def is_stored(self) -> bool:
        """Says whether the cache holds all of it that can be kept."""
        return self.program.names_devices or self.engine.cache.get(*self.compiled.address) is not None

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Adds the name of the file at fault to an error. The compiler's messages name only layers."""
        try:
            yield
        except Error as error:
            model = self.origin.name if self.origin.hash else None
            if file := self.engine.options.forced_by if isinstance(error, TacticsError) else model:
                raise type(error)(f"{file}: {str(error).removeprefix(f'{file}: ')}") from None
            raise

    @staticmethod
    def follow(plans: Iterable[EnginePlan], forced: Layers, answers: Answers) -> None:
        """Has the plans' engines follow these choices from now on, and replaces all that they have loaded."""
        with compiling:
            engines = [x for x in {plan.engine for plan in plans} if x.follow(forced, answers)]
            changed = {x: [*x._executables, x.weights] for x in _loaded if x.engine in engines}
            # All are unloaded first, so that no weight is held in its old form too.
            for plan, users in changed.items():
                plan._unload()
                plan._gate, plan._awaits_tuning = None, False
                for weights in users:
                    weights.forms = frozenset()
            for plan, (weights, *others) in changed.items():
                plan._load(weights)
                if others and weights is plan.weights:  # Others may be read only in a call that brings them.
                    plan.link(weights)

    def _load(self, weights: WeightSet, call: tuple[Mapping[str, Any], Sizes] | None = None) -> CompiledGraph:
        with compiling:
            held = self._gate.held if self._gate else weights.forms
            if self._compiled is None and not self.find(held):
                journal = open_journal(self.engine.options, self.origin)
                sample = _visit(*call, weights) if call and self._awaits_tuning and self._tuner else None
                self.compile(self.graph(journal), journal, held, sample)
            assert self._compiled is not None
            weights.forms |= self._compiled.forms
            return self._compiled

    def _adopt(self, compiled: CompiledGraph) -> None:
        engine, place = self.engine, self.entry and self.entry.place
        self._note(engine, compiled)
        rivals = [x for x in _loaded if x.engine is engine and (x.entry and x.entry.place) == place]
        # `strict` could not compile what the cache has lost meanwhile.
        if len(rivals) >= _PLANS_LOADED and not engine.options.strict:
            min(rivals, key=lambda x: x._last_used)._unload()
        self._compiled, self._gate, self._last_used = compiled, engine.gate(compiled.suited), next(_clock)
        _loaded[self] = None
        self.weights.forms |= compiled.forms
        find_journal(engine.options, compiled.program, self._recompile)  # also if it never runs

    def _note(self, engine: Engine, compiled: CompiledGraph) -> None:
        """Checks a program against the tactics file, and notes in the cache what a model was built under."""
        engine.check_tactics(compiled, self.origin)
        if self.origin.hash:
            note_build(engine.cache, self.origin.hash, engine.describe_build(self.origin.libraries))

    def _unload(self) -> None:
        """Frees the program, its code and what only it needs of the weights. The next run loads it again."""
        del _loaded[self]
        self._compiled, self._executables = None, WeakKeyDictionary()

    def _recompile(self) -> Program:
        """Compiles it for a trace. It makes the same choices, and so finds its kernels' code in the cache."""
        from glasswork.compiler.pipeline import compile_graph

        engine, journal = self.engine, open_journal(self.engine.options, self.origin)
        graph, target = self.graph(journal), replace(engine.place.target, cores=self.compiled.cores)
        assert self._gate is not None
        gate = self._gate.again()
        return compile_graph(graph, target, gate, engine.cache, donated=self.key.donated, journal=journal)

    def _run_observed(
        self, executable: Executable, inputs: Mapping[str, Any], sizes: Sizes, weights: WeightSet
    ) -> dict[str, Any]:
        engine, program, log = self.engine, executable.program, self.engine.log
        if (stand_ins := _stand_ins.get()) is not None:
            own = stand_ins.get(self)
            return own(inputs, sizes, weights) if own else executable.run(inputs, sizes)
        if self._tuner and (watched := _watched.get()) is not None:
            seen, log = watched.get(self), None
            visit = seen._replace(runs=seen.runs + 1) if seen else _visit(inputs, sizes, weights)
            watched[self] = visit._replace(guests=visit.guests | {weights}) if weights.is_guest else visit
        times = np.zeros(len(program.steps), np.int64) if log else None
        launch = partial(executable.run, inputs, sizes, times)
        journal = find_journal(engine.options, program, self._recompile)
        outputs = journal.runs.run(launch, sizes, engine.place.threads) if journal else launch()
        if log and times is not None:
            log.write(program, sizes, times / 1e9)
        return outputs


@contextmanager
def watching() -> Iterator[dict[EnginePlan, Visit]]:
    """Collects the plans that run inside the block and can be tuned. They log nothing meanwhile."""
    visits: dict[EnginePlan, Visit] = {}
    token = _watched.set(visits)
    try:
        yield visits
    finally:
        _watched.reset(token)


def visits_of(call: Callable[[], object]) -> dict[EnginePlan, Visit]:
    """Makes the call, and returns the plans that served it. Only a run finds a model's later segments."""
    with watching() as visits:
        call()
    return {plan: visit for plan, visit in visits.items() if plan.program.steps or len(visits) == 1}


@contextmanager
def standing_in(stand_ins: Mapping[EnginePlan, StandIn]) -> Iterator[None]:
    """Runs other programs in place of some plans, in this thread. No run inside is logged or recorded."""
    token = _stand_ins.set(stand_ins)
    try:
        with watching():
            yield
    finally:
        _stand_ins.reset(token)


def is_watched() -> bool:
    return _watched.get() is not None


def _visit(inputs: Mapping[str, Any], sizes: Sizes, weights: WeightSet) -> Visit:
    data = {name: x if isinstance(x, Span | bytes) else on_host(x).copy() for name, x in weights.data.items()}
    return Visit({name: on_host(x).copy() for name, x in inputs.items()}, sizes, data, weights.files)
