"""The engine: it finds, compiles, caches, links, tunes and frees the plans of every front end.

A front end traces a graph, makes a `Plan` of it, and guards the calls that the plan may serve. The program is
stored under the graph's hash, the choices in force and the target, so no graph is compiled twice.

Plans that share weights should share their packed forms too. So a plan whose default choices would need a
second copy of a weight is compiled to suit the copy that is held, and is stored as a *variant*.

Nothing here is in a reference cycle: code, weights and files are freed with the last reference to a plan.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import count
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from glasswork.engine.database import ANSWERS, open_database
from glasswork.engine.options import Options
from glasswork.engine.places import Place, find_place
from glasswork.engine.recording.switch import find_journal, open_blocks, open_journal
from glasswork.engine.step_log import StepLog
from glasswork.engine.tactics import Tactics, describe_misfit, read_tactics
from glasswork.engine.weights import WeightSet
from glasswork.errors import Error, StrictError, TacticsError
from glasswork.execute.executable import Executable
from glasswork.execute.steps import Functions
from glasswork.execute.weights import Data, Files
from glasswork.ir.choices import Answers, Choices, Forms, Layers, agrees
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.program.domain import Sizes
from glasswork.program.observing import Origin
from glasswork.program.program import Program
from glasswork.program.segments import Entry
from glasswork.program.source import Span
from glasswork.support.cache import Cache, make_key
from glasswork.support.console import compile_progress, warn
from glasswork.support.lock import compiling

if TYPE_CHECKING:
    from glasswork.compiler.journal import Journal

# Of each segment of a model. Most settle on three, and one that is dropped comes back from the cache on disk.
_PLANS_LOADED = 32

_clock = count()  # of calls. Taking the next is atomic.
_watched: ContextVar[dict[Plan, Visit] | None] = ContextVar("glasswork.watched", default=None)


class Visit(NamedTuple):
    """What a plan was first given, copied where it might not outlast the call, and how often it ran."""

    feeds: Mapping[str, Array] | None  # None stands for seeded inputs.
    sizes: Sizes
    weights: Data
    files: Files | None
    runs: int = 1


# It serves the `tune` option, and returns the answers to compile the plan's graph with.
Tuner: TypeAlias = "Callable[[Plan, Graph, Visit], Answers]"


class CompiledGraph(NamedTuple):
    """What the cache holds for a graph."""

    program: Program
    choices: Layers  # all that were made
    stale: Sequence[str]  # a line for each forced choice that was not followed
    cores: int  # of the machine that compiled it, which its default tactics went by
    forms: Forms  # in which it reads its weights
    suited: Forms  # those that it was compiled to suit, if it is a variant


class Engine:
    """Holds what some plans have in common: the options, the device, the cache and the choices in force.

    With a seed, the choices that the tactics file leaves open are made at random. Plans are tuned only if
    there is a `tuner`. The child of a fork can open no GPU, and is given its parent's `place`.
    """

    def __init__(
        self,
        options: Options,
        seed: int | None = None,
        tuner: Tuner | None = None,
        place: Place | None = None,
    ) -> None:
        self.options, self.seed, self.tuner = options, seed, tuner
        self.place = place or find_place(options)
        self.cache = Cache(options.cache_folder())
        self.forced = read_tactics(options.tactics) if options.tactics else Tactics()
        self.answers: Answers = open_database(options, self.place.target, self.place.threads).read(ANSWERS)
        self.log = StepLog(options.verbose) if options.verbose else None
        self.loaded: WeakKeyDictionary[Plan, None] = WeakKeyDictionary()  # in the order of loading
        self._has_warned = False

    def gate(self, held: Forms = frozenset()) -> Choices:
        """Returns a fresh gate, for one compilation."""
        return self.options.gate(self.forced.layers, self.seed, self.answers, held)

    def key(self, *parts: str) -> str:
        """Returns a key for what the choices in force make of the parts, on this kind of machine."""
        options = self.options
        choices = [self.forced.layers, sorted(options.disable), self.seed, self.answers, options.defaults]
        # A plan is right on any number of cores, and a container seldom has as many as its builder.
        machine = repr(replace(self.place.target, cores=0))
        return make_key(*parts, json.dumps([*choices, options.tune], sort_keys=True), machine)

    def admit(self, plan: Plan, stale: Sequence[str]) -> None:
        """Says how the tactics file fails to fit a plan, and makes room for the plan."""
        strict, target = self.options.strict, self.place.target
        if (stale and strict) or not self._has_warned:
            misfit = describe_misfit(self.forced, stale, plan.origin.name, plan.origin.hash, target, strict)
            if stale and strict:
                raise StrictError(f"{self.options.tactics}: {misfit}")
            if misfit:
                self._has_warned = True
                warn(f"{self.options.tactics}: {misfit}")
        place = plan.entry and plan.entry.place
        rivals = [other for other in self.loaded if (other.entry and other.entry.place) == place]
        if len(rivals) >= _PLANS_LOADED and not strict:  # which could not compile what the cache has lost
            min(rivals, key=lambda other: other.last_used).unload()
        self.loaded[plan] = None


class Plan(ABC):
    """A graph as a function. It is compiled and linked when it is first run, unless that is done earlier.

    It may overwrite the `donated` inputs. If it `is_resident`, results stay on the GPU that computes them.
    If it `is_part` of a model, a tactics file may speak of layers that it lacks. Any number of threads may
    run it at once.
    """

    def __init__(
        self,
        engine: Engine,
        graph_hash: str,
        origin: Origin,
        weights: WeightSet,
        *,
        donated: frozenset[str] = frozenset(),
        functions: Functions = MappingProxyType({}),
        entry: Entry | None = None,
        is_resident: bool = False,
        is_part: bool = False,
    ) -> None:
        self.engine, self.graph_hash, self.origin, self.weights = engine, graph_hash, origin, weights
        self.donated, self.functions, self.entry = donated, functions, entry
        self.last_used = next(_clock)
        self._identity = graph_hash, str(is_part), *sorted(donated)
        self._is_resident, self._is_part = is_resident, is_part
        self._awaits_tuning = bool(engine.options.tune)
        self._loaded: _Loaded | None = None
        self._suited: Forms | None = None  # It outlasts unloading, so that the same program comes back.
        self._executables: WeakKeyDictionary[WeightSet, Executable] = WeakKeyDictionary()

    @abstractmethod
    def graph(self, journal: Journal | None = None) -> Graph:
        """Returns the graph. A front end that has not kept it traces it again, as a phase of the journal."""

    @property
    def compiled(self) -> CompiledGraph:
        return self._load(self.weights).compiled

    @property
    def program(self) -> Program:
        return self.compiled.program

    def run(
        self, inputs: Mapping[str, Any], sizes: Sizes, weights: WeightSet | None = None
    ) -> dict[str, Any]:
        """Runs it on its own weights, or on others of the same names and types."""
        self.last_used, weights, engine = next(_clock), weights or self.weights, self.engine
        executable = self._executables.get(weights) or self.link(weights, inputs, sizes)
        if open_blocks or engine.log or engine.options.trace or _watched.get() is not None:
            return self._run_observed(executable, inputs, sizes, weights)
        return executable.run(inputs, sizes)

    def find(self, held: Forms, *, any_variant: bool = False) -> bool:
        """Takes a program that agrees with the `held` forms from the cache. Returns False if none does."""
        if self.engine.options.verbose >= 2:  # Stored programs lack the text that it logs.
            return False
        cache, key = self.engine.cache, self.engine.key(*self._identity)
        for kind, name in _candidates(cache, key, held, any_variant):
            found: CompiledGraph | None = cache.load(kind, name)
            if found and (found.suited == held or agrees(found.forms, held)):
                self._adopt(found)
                return True
        return False

    def compile(self, graph: Graph, journal: Journal, held: Forms, sample: Visit | None = None) -> None:
        """Compiles the graph to suit the `held` forms, after any tuning on the `sample`."""
        from glasswork.compiler.pipeline import check_disabled, compile_graph

        engine, options, target = self.engine, self.engine.options, self.engine.place.target
        check_disabled(options.disable)
        if self._awaits_tuning and engine.tuner and sample:
            self._awaits_tuning = False
            with journal.phase("tune"), self.naming_files():
                engine.answers = engine.tuner(self, graph, sample)
        gate = engine.gate(held)
        with compile_progress() as progress, self.naming_files():
            program = compile_graph(
                graph,
                target,
                gate,
                engine.cache,
                donated=self.donated,
                progress=progress,
                keep_text=options.verbose >= 2,
                journal=journal,
            )
        stale, forms = gate.stale(set(graph.names.values()) if self._is_part else None), frozenset(gate.forms)
        is_variant = "shared" in gate.origins.values() or not agrees(forms, held)
        made = CompiledGraph(
            program, gate.made, stale, target.cores, forms, held if is_variant else frozenset()
        )
        if not program.names_devices:  # The cache's keys know of no machine but the plan's own.
            stored = made._replace(program=replace(program, listings={}))
            engine.cache.store(*_address(engine.key(*self._identity), made.suited), stored)
            engine.cache.trim(options.cache_limit << 20)
        self._adopt(made)

    def link(
        self, weights: WeightSet, inputs: Mapping[str, Any] | None = None, sizes: Sizes | None = None
    ) -> Executable:
        """Returns the program with these weights in place. The inputs serve the `tune` option."""
        if executable := self._executables.get(weights):  # It must not wait for another plan's compilation.
            return executable
        place = self.engine.place
        place.check_runnable(self.origin.name)
        with compiling:
            if weights not in self._executables:
                is_tuned = self._awaits_tuning and self._loaded is None and sizes is not None
                compiled = self._load(
                    weights, _visit(inputs, sizes or {}, weights) if is_tuned else None
                ).compiled
                journal = find_journal(self.engine.options, compiled.program, self._recompile)
                with journal.phase("prepare weights") if journal else nullcontext(), self.naming_files():
                    self._executables[weights] = Executable(
                        compiled.program,
                        weights.data,
                        weights.store(place.gpu),
                        place.threads,
                        self.functions,
                        is_resident=self._is_resident,
                    )
                weights.forms |= compiled.forms
            return self._executables[weights]

    def unload(self) -> None:
        """Frees the program, its code and what only it needs of the weights. The next run loads it again."""
        self.engine.loaded.pop(self, None)
        self._loaded, self._executables = None, WeakKeyDictionary()

    def is_stored(self) -> bool:
        """Says whether the cache holds all of it that can be kept."""
        compiled, key = self._load(self.weights)[:2]
        return compiled.program.names_devices or bool(self.engine.cache.get(*_address(key, compiled.suited)))

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Adds the name of the file at fault to an error. The compiler's messages name only layers."""
        try:
            yield
        except Error as error:
            model = self.origin.name if self.origin.hash else None
            if file := self.engine.options.tactics if isinstance(error, TacticsError) else model:
                raise type(error)(f"{file}: {str(error).removeprefix(f'{file}: ')}") from None
            raise

    def _load(self, weights: WeightSet, sample: Visit | None = None) -> _Loaded:
        if loaded := self._loaded:
            return loaded
        with compiling:
            held = weights.forms if self._suited is None else self._suited
            if self._loaded is None and not self.find(held):
                journal = open_journal(self.engine.options, self.origin)
                self.compile(self.graph(journal), journal, held, sample)
            assert self._loaded is not None
            return self._loaded

    def _adopt(self, compiled: CompiledGraph) -> None:
        engine = self.engine
        engine.admit(self, compiled.stale)
        self._loaded = _Loaded(compiled, engine.key(*self._identity), engine.gate(compiled.suited))
        self._suited, self.last_used = compiled.suited, next(_clock)
        self.weights.forms |= compiled.forms
        # A trace holds a plan from the cache too, even if it never runs.
        find_journal(engine.options, compiled.program, self._recompile)

    def _recompile(self) -> Program:
        """Compiles it for a trace. It makes the same choices, and so finds its kernels' code in the cache."""
        from glasswork.compiler.pipeline import compile_graph

        engine, (compiled, _, gate) = self.engine, self._load(self.weights)
        journal, target = (
            open_journal(engine.options, self.origin),
            replace(engine.place.target, cores=compiled.cores),
        )
        graph = self.graph(journal)
        return compile_graph(graph, target, gate.again(), engine.cache, donated=self.donated, journal=journal)

    def _run_observed(
        self, executable: Executable, inputs: Mapping[str, Any], sizes: Sizes, weights: WeightSet
    ) -> dict[str, Any]:
        engine, program, log = self.engine, executable.program, self.engine.log
        if engine.tuner and (watched := _watched.get()) is not None:
            seen, log = watched.get(self), None
            watched[self] = seen._replace(runs=seen.runs + 1) if seen else _visit(inputs, sizes, weights)
        times = np.zeros(len(program.steps), np.int64) if log else None
        launch = partial(executable.run, inputs, sizes, times)
        journal = find_journal(engine.options, program, self._recompile)
        outputs = journal.runs.run(launch, sizes, engine.place.threads) if journal else launch()
        if log and times is not None:
            log.write(program, sizes, times / 1e9)
        return outputs

    @staticmethod
    def follow(plans: Iterable[Plan], forced: Layers, answers: Answers) -> None:
        """Has the plans' engines follow these choices from now on, and replaces all that they have loaded."""
        with compiling:
            changed: list[tuple[Plan, list[WeightSet]]] = []
            for engine in dict.fromkeys(plan.engine for plan in plans):
                if (forced, answers, None) != (engine.forced.layers, engine.answers, engine.seed):
                    engine.forced, engine.answers, engine.seed = Tactics(forced), answers, None
                    changed += [(plan, list(plan._executables)) for plan in engine.loaded]
            for plan, linked in changed:  # All go first, so that no weight is held in its old form too.
                plan.unload()
                plan._suited, plan._awaits_tuning = None, False
                for weights in (plan.weights, *linked):
                    weights.forms = frozenset()
            for plan, linked in changed:
                weights = linked[0] if linked else plan.weights
                weights.forms |= plan._load(weights).compiled.forms
                if plan.weights in linked:  # Other weights may be read only during a call that brings them.
                    plan.link(plan.weights)


class GraphPlan(Plan):
    """A plan that keeps its graph, and is given its weights with each call. Its results stay on their GPU."""

    def __init__(
        self, engine: Engine, graph: Graph, origin: Origin, donated: frozenset[str], functions: Functions
    ) -> None:
        from glasswork.ir.text import hash_graph

        self._graph = graph
        super().__init__(
            engine,
            hash_graph(graph),
            origin,
            WeightSet(),
            donated=donated,
            functions=functions,
            is_resident=True,
        )

    def graph(self, journal: Journal | None = None) -> Graph:
        return self._graph


class _Loaded(NamedTuple):
    compiled: CompiledGraph
    key: str
    gate: Choices  # answers as the one that it was compiled with


@contextmanager
def watching() -> Iterator[dict[Plan, Visit]]:
    """Collects the plans that run inside the block and can be tuned. They log nothing meanwhile."""
    visits: dict[Plan, Visit] = {}
    token = _watched.set(visits)
    try:
        yield visits
    finally:
        _watched.reset(token)


def is_watched() -> bool:
    return _watched.get() is not None


def _address(key: str, suited: Forms) -> tuple[str, str]:
    """Returns the kind and the name under which the cache holds a program, or a variant of it."""
    return (f"variants/{key}", make_key(repr(sorted(suited)))) if suited else ("programs", key)


def _candidates(cache: Cache, key: str, held: Forms, any_variant: bool) -> Iterator[tuple[str, str]]:
    yield _address(key, frozenset())
    if held:
        yield _address(key, held)
    if any_variant:
        yield from ((f"variants/{key}", name) for name in cache.keys(f"variants/{key}"))


def _visit(inputs: Mapping[str, Any] | None, sizes: Sizes, weights: WeightSet) -> Visit:
    data = {name: x if isinstance(x, Span | bytes) else _host_copy(x) for name, x in weights.data.items()}
    feeds = None if inputs is None else {name: _host_copy(x) for name, x in inputs.items()}
    return Visit(feeds, sizes, data, weights.files)


def _host_copy(array: Any) -> Array:
    return array.copy() if isinstance(array, np.ndarray) else array.to_host()
