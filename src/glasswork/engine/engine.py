"""The engine finds and compiles the programs of every front end, under one set of options and choices.

A program is stored under its graph's hash, the choices and the target, so no graph is compiled twice.

Plans that share weights should share their packed forms too. So a graph whose default choices would need a
second copy of a weight is compiled to suit the copy that is held, and is stored as a *variant*.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from glasswork.devices.cpu.targets import best_first, find_target
from glasswork.engine.database import ANSWERS, open_database
from glasswork.engine.forcing import with_forced
from glasswork.engine.options import Options
from glasswork.engine.places import Place, find_place
from glasswork.engine.step_log import StepLog
from glasswork.engine.tactics import Tactics, describe_misfit, read_tactics
from glasswork.errors import StrictError
from glasswork.ir.choices import Answers, Choices, Forms, Layers, agrees
from glasswork.ir.graph import Graph
from glasswork.program.observing import Origin
from glasswork.program.program import Program
from glasswork.support.builds import Build, fingerprint
from glasswork.support.cache import Cache, make_key
from glasswork.support.console import compile_progress, warn
from glasswork.version import __version__

if TYPE_CHECKING:
    from glasswork.compiler.journal import Journal

_MANY_NODES = 500  # Scheduling this many takes up to a second, and compiling their kernels longer.


class GraphKey(NamedTuple):
    """Holds all that a program depends on, but for the engine's settings."""

    hash: str
    donated: tuple[str, ...] = ()  # the inputs that it may overwrite, sorted
    is_part: bool = False  # of a model, whose tactics file may speak of layers that this graph lacks
    unknown: tuple[str, ...] = ()  # the layers with forced choices that no part of that model has


class CompiledGraph(NamedTuple):
    """Holds what the cache holds for a graph."""

    program: Program
    choices: Layers  # all that were made
    stale: Sequence[str]  # a line for each forced choice that was not followed
    cores: int  # of the machine that compiled it, which its default tactics went by
    forms: Forms  # in which it reads its weights
    suited: Forms  # those that it was compiled to suit, if it is a variant
    address: tuple[str, str]  # its kind and key in the cache
    names: frozenset[str]  # under which it has layers or choices, if it is part of a model that forces any


class Engine:
    """Finds and compiles programs. With a seed, choices that the tactics file leaves open are random."""

    def __init__(
        self,
        options: Options,
        seed: int | None = None,
        place: Place | None = None,
        code_cache: Cache | None = None,
    ) -> None:
        """The child of a fork can open no GPU, and is given its parent's `place`.

        A debugging tool makes choices that no key covers. So it gives a `code_cache`, which gets only object
        code, and its engine keeps no programs and compiles for no other target.
        """
        self.options, self.seed, self.place = options, seed, place or find_place(options)
        self.cache, self._code_cache = Cache(None if code_cache else options.cache_folder()), code_cache
        self.keeps_text = options.verbose >= 2  # whether programs hold their kernels' listings
        file = read_tactics(options.tactics) if options.tactics else Tactics()
        self.forced = replace(file, layers=with_forced(file.layers, options.force))
        self.answers: Answers = open_database(options, self.place.target, self.place.threads).read(ANSWERS)
        self.log = StepLog(options.verbose) if options.verbose else None
        self._has_warned = False

    @cached_property
    def others(self) -> list[Engine]:
        """Returns an engine for each target in the options but its own, to fill the same cache."""
        names = [] if self.place.gpu or self._code_cache else best_first(self.options.target)
        engines = [
            Engine(replace(self.options, target=name, verbose=0), self.seed)
            for name in names
            if find_target(name) != self.place.target
        ]
        for engine in engines:
            engine.cache = self.cache  # Trimming spares only what one object has used.
        return engines

    def describe_build(self, libraries: str) -> Build:
        """Returns all the settings that its programs' keys cover, given the front end's `libraries`."""
        options, target = self.options, replace(self.place.target, cores=0)
        is_level = not target.gpu and self.place.target == find_target(target.name)
        return {
            "`target`": target.name if is_level else f"{target.cpu} {fingerprint(repr(target))}",
            **{f"`{name}`": value for name, value in options.defaults.items()},
            "`disable`": ",".join(sorted(options.disable)) or "none",
            "`tactics` and `force`": fingerprint(self.forced.layers) if self.forced.layers else "none",
            "`tune`": f"{options.tune:g}",
            "`--random-tactics`": "none" if self.seed is None else str(self.seed),
            "the answers that `tuned` and `threads` select": (
                fingerprint(self.answers) if self.answers else "none"
            ),
            "the versions of Glasswork, LLVM and onnx": f"{__version__} {fingerprint(make_key(libraries))}",
        }

    def gate(self, held: Forms = frozenset()) -> Choices:
        """Returns a fresh gate, for one compilation."""
        return self.options.gate(self.forced.layers, self.seed, self.answers, held)

    def follow(self, forced: Layers, answers: Answers) -> bool:
        """Puts these choices in force, and returns whether they are new."""
        if (forced, answers, None) == (self.forced.layers, self.answers, self.seed):
            return False
        self.forced, self.answers, self.seed = Tactics(forced), answers, None
        return True

    def find(self, key: GraphKey, held: Forms, *, any_variant: bool = False) -> CompiledGraph | None:
        """Returns the stored program that `compile` would give, or any that agrees with the `held` forms."""
        if self.keeps_text:  # Stored programs lack it.
            return None
        for address in self._addresses(key, held, any_variant):
            found: CompiledGraph | None = self.cache.load(*address)
            if found and (found.suited == held or agrees(found.forms, held)):
                return found
        return None

    def compile(self, graph: Graph, key: GraphKey, held: Forms, journal: Journal) -> CompiledGraph:
        """Compiles the graph to suit the `held` forms, and stores the result."""
        target, gate = self.place.target, self.gate(held)
        program = self.build(graph, gate, key.donated, journal)
        # What a segment is given may be named after the layer that made it, in another segment.
        own = {name for node, name in graph.names.items() if node.inputs}
        stale, forms = gate.stale({*own, *key.unknown} if key.is_part else None), frozenset(gate.forms)
        names = frozenset([*own, *(name for name, _ in gate.asked)] if key.is_part and gate.forced else ())
        suited = held if "shared" in gate.origins.values() or not agrees(forms, held) else frozenset()
        *_, address = self._addresses(key, suited, any_variant=False)
        compiled = CompiledGraph(program, gate.made, stale, target.cores, forms, suited, address, names)
        if not program.names_devices:  # The cache's keys know of no machine but the plan's own.
            self.cache.store(*address, compiled._replace(program=replace(program, listings={})))
        self.cache.trim(self.options.cache_limit << 20)
        return compiled

    def build(self, graph: Graph, gate: Choices, donated: Sequence[str], journal: Journal) -> Program:
        """Takes the graph through the compiler. `bisect` and `reduce` override this, and `gate`."""
        from glasswork.compiler.pipeline import compile_graph

        with compile_progress(is_long=len(graph.nodes) > _MANY_NODES) as progress:
            return compile_graph(
                graph,
                self.place.target,
                gate,
                self._code_cache or self.cache,
                donated=donated,
                progress=progress,
                keep_text=self.keeps_text,
                journal=journal,
            )

    def check_tactics(self, compiled: CompiledGraph, origin: Origin) -> None:
        """Warns once if the tactics file does not fit. Under `strict`, a stale choice is an error."""
        options, target = self.options, self.place.target
        misfit = describe_misfit(
            self.forced, compiled.stale, origin.name, origin.hash, target, options.strict
        )
        if compiled.stale and options.strict:
            raise StrictError(f"{options.forced_by}: {misfit}")
        if misfit and not self._has_warned:
            self._has_warned = True
            warn(f"{options.forced_by}: {misfit}")

    def _addresses(self, key: GraphKey, held: Forms, any_variant: bool) -> Iterator[tuple[str, str]]:
        """Yields the place of the plain program, then that of the variant for `held`, then all variants."""
        options = self.options
        choices = [self.forced.layers, sorted(options.disable), self.seed, self.answers, options.defaults]
        # A plan is right on any number of cores, and a container seldom has as many as its builder.
        machine = repr(replace(self.place.target, cores=0))
        name = make_key(json.dumps([key, choices, options.tune], sort_keys=True), machine)
        yield "programs", name
        if held:
            yield f"variants/{name}", make_key(repr(sorted(held)))
        if any_variant:
            yield from ((f"variants/{name}", each) for each in self.cache.keys(f"variants/{name}"))
