"""The one way through the compiler:

    Graph -passes-> Graph -schedule-> Plan -lower-> Loops -print-> LLVM IR -compile-> object code

Equal kernels go that way once.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from glasswork.codegen.llvm_ir import print_llvm
from glasswork.devices.cpu.driver import driver_source
from glasswork.errors import ModelError, OptionError
from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph
from glasswork.ir.index import Dim, total
from glasswork.ir.target import Target
from glasswork.ir.verify import verify
from glasswork.kernel.estimates import flops, traffic
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.lower import lower
from glasswork.kernel.tactic import encode
from glasswork.kernel.text import format_kernel
from glasswork.runtime.backend import Backend
from glasswork.runtime.cache import Cache
from glasswork.runtime.journal import SILENT, Journal
from glasswork.runtime.neighbourhoods import neighbourhoods
from glasswork.runtime.passes import PASSES
from glasswork.runtime.program import CUSTOM, Listing, Program, Routine, Step
from glasswork.runtime.wording import listing, suggestion
from glasswork.schedule import plan as planned
from glasswork.schedule.scheduler import SWITCHES, schedule

Progress = Callable[[int, int], None]  # kernels done, and in all


def switch_names() -> frozenset[str]:
    """What the `disable` option can name."""
    return SWITCHES.union(*(each.switches for each in PASSES))


def check_disabled(names: frozenset[str]) -> None:
    for name in sorted(names - switch_names()):
        known = sorted(switch_names())
        advice = suggestion(name, known) or f" The names are {listing(known, len(known))}."
        raise OptionError(f"option 'disable': there is no rule, fusion or algorithm {name!r}.{advice}")


def compile_graph(
    graph: Graph,
    target: Target,
    choices: Choices,
    cache: Cache,
    *,
    donated: Collection[str] = (),
    progress: Progress | None = None,
    keep_text: bool = False,
    journal: Journal = SILENT,
) -> Program:
    """The program may change the `donated` inputs, and leave outputs in their buffers."""
    with journal.compiling(graph, target, choices, donated):
        verify(graph)
        scheduled = schedule_graph(graph, target, choices, donated, journal)
        program = compile_schedule(
            scheduled, target, cache, progress=progress, keep_text=keep_text, journal=journal
        )
        journal.compiled(scheduled, program)
    return program


def schedule_graph(
    graph: Graph, target: Target, choices: Choices, donated: Collection[str] = (), journal: Journal = SILENT
) -> planned.Schedule:
    """The half of the way on which all the choices are made."""
    for each in PASSES:
        recorded = journal.graph_pass(each.name, each.called_at, each.summary)
        with recorded, _blamed_on(f"in the pass {each.name!r}"):
            before, graph = graph, each.run(graph, target, choices)
            if graph is not before:
                journal.settled(graph)
                _verify_result(graph)
        choices.survey(neighbourhoods(graph))
    with journal.phase("schedule"), _blamed_on("while scheduling"):
        return schedule(graph, target, choices, donated)


def _verify_result(graph: Graph) -> None:
    try:
        verify(graph)
    except ModelError as error:  # The model was sound, so the fault is the pass's.
        raise RuntimeError(f"a pass left a faulty graph: {error}") from None


def compile_schedule(
    scheduled: planned.Schedule,
    target: Target,
    cache: Cache,
    *,
    progress: Progress | None = None,
    keep_text: bool = False,
    journal: Journal = SILENT,
) -> Program:
    plans = [scheduled.plan, *(plan for plan in scheduled.prepared.values() if not isinstance(plan, bytes))]
    distinct: dict[_Identity, planned.Step] = {}  # the first step of each
    for step in (x for plan in plans for x in plan.steps if isinstance(x, planned.Step)):
        distinct.setdefault(_identity(step), step)
    lowered: dict[_Identity, _Lowered] = {}
    with Backend(target, cache, journal) as backend:

        def report() -> None:
            if progress:
                progress(max(0, len(lowered) - backend.count_waiting()), len(distinct))

        driver = backend.submit(driver_source(), is_kernel=False)
        for identity, step in distinct.items():
            lowered[identity] = _lower(step, target, backend, journal)
            report()
        with journal.phase("wait for llvm"):
            objects = backend.finish(report)

    def routine(plan: planned.Plan) -> Routine:
        steps = (
            _call(x) if isinstance(x, planned.Call) else _step(x, lowered[_identity(x)]) for x in plan.steps
        )
        return Routine(tuple(steps), plan.outputs, plan.aliases)

    return Program(
        routine(scheduled.plan),
        {key: x if isinstance(x, bytes) else routine(x) for key, x in scheduled.prepared.items()},
        {each.key: objects[each.key] for each in lowered.values()},
        objects[driver],
        {x.key: _listing(distinct[identity], x) for identity, x in lowered.items()} if keep_text else {},
    )


_Identity = tuple[Kernel, str]


class _Lowered(NamedTuple):
    key: str
    source: str
    tasks: Dim
    scratch: Dim
    symbols: tuple[str, ...]
    flops: Dim


def _identity(step: planned.Step) -> _Identity:
    return step.kernel, json.dumps(encode(step.tactic))


def _lower(step: planned.Step, target: Target, backend: Backend, journal: Journal) -> _Lowered:
    layer = step.layers[0]
    with journal.phase("lower", layer), _blamed_on(f"while compiling layer {layer!r}", step):
        loops = lower(step.kernel, step.tactic)
        source = print_llvm(loops, target)
        journal.kernel(backend.key(source), step, loops, source)
    symbols = tuple(symbol.name for symbol in loops.symbols)
    key = backend.submit(source, is_kernel=True)
    return _Lowered(key, source, loops.task.extent, loops.scratch_bytes, symbols, flops(step.kernel))


@contextmanager
def _blamed_on(work: str, step: planned.Step | None = None) -> Iterator[None]:
    """Says, on a fault of the compiler's own, what it was working on."""
    try:
        yield
    except Exception as error:
        error.add_note(f"{work}:\n{_describe(step)}" if step else work)
        raise


def _describe(step: planned.Step) -> str:
    return f"{format_kernel(step.kernel)}\ntactic {json.dumps(encode(step.tactic))}"


def _listing(step: planned.Step, lowered: _Lowered) -> Listing:
    return Listing(_describe(step), lowered.source)


def _call(call: planned.Call) -> Step:
    *arguments, result = call.types
    moved = total(slot.nbytes for slot in call.slots)
    return Step(
        CUSTOM + call.function, 0, 0, call.slots, (), (), (call.layer,), result, 0, moved, tuple(arguments)
    )


def _step(step: planned.Step, x: _Lowered) -> Step:
    moved = traffic(step.kernel, [slot.nbytes for slot in step.slots])
    launch = x.key, x.tasks, x.scratch, step.slots, x.symbols, step.checks
    return Step(*launch, step.layers, step.type, x.flops, moved, stored=step.stored)
