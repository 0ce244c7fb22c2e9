"""Takes every graph through the compiler in the same way:

    Graph -passes-> Graph -schedule-> Plan -lower-> Loops -print-> source -compile-> binary

The source is LLVM IR for a CPU, and OpenCL C or CUDA C for a GPU. Equal kernels go that way once.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from glasswork.compiler.backend import Backend
from glasswork.compiler.journal import SILENT, Journal
from glasswork.compiler.neighbourhoods import neighbourhoods
from glasswork.compiler.toolchains import print_source
from glasswork.devices.cpu.driver import driver_source
from glasswork.devices.cpu.targets import find_target
from glasswork.devices.gpus import find_gpu
from glasswork.errors import ModelError, OptionError
from glasswork.ir.choices import Choices
from glasswork.ir.copies import named_devices
from glasswork.ir.devices import HOST, OWN
from glasswork.ir.graph import Graph
from glasswork.ir.index import Dim, total
from glasswork.ir.target import Target
from glasswork.ir.verify import verify
from glasswork.kernel.backends import lower
from glasswork.kernel.estimates import flops, traffic
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.tactic import encode
from glasswork.kernel.text import format_kernel
from glasswork.passes.table import PASSES
from glasswork.program.program import KernelStep, Listing, Program, Routine
from glasswork.schedule import plan as planned
from glasswork.schedule.across import PEER, schedule_across
from glasswork.schedule.scheduler import SWITCHES, schedule
from glasswork.support.cache import Cache
from glasswork.support.gil import fewer_collections, short_switch_interval
from glasswork.support.wording import listing, suggestion

Progress = Callable[[int, int], None]  # kernels done, and in all


def switch_names() -> frozenset[str]:
    """Returns what the `disable` option can name."""
    return SWITCHES.union({PEER}, *(each.switches for each in PASSES))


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
    """Returns a program, which may change the `donated` inputs and leave outputs in their buffers."""
    with fewer_collections(), journal.compiling(graph, target, choices, donated):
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
    """Runs the passes and the scheduler, which is where all the choices are made.

    `target` is that of the plan's own device.
    """
    targets = {OWN: target} | {name: _target_of(name, target) for name in named_devices(graph)}
    # The passes see a graph whole, and what they do for a CPU's caches would slow a GPU down.
    target = next((each for each in targets.values() if each.gpu), target)
    for each in PASSES:
        recorded = journal.graph_pass(each.name, each.called_at, each.summary)
        with recorded, _blamed_on(f"in the pass {each.name!r}"):
            before, graph = graph, each.run(graph, target, choices)
            if graph is not before:
                journal.settled(graph)
                _verify_result(graph)
        choices.survey(neighbourhoods(graph))
    with journal.phase("schedule"), _blamed_on("while scheduling"):
        if len(targets) > 1:
            return schedule_across(graph, targets, lambda a, b: find_gpu(b).is_peer(find_gpu(a)), choices)
        return schedule(graph, target, choices, donated)


def _target_of(device: str, own: Target) -> Target:
    if device != HOST:
        return find_gpu(device).target
    return find_target("native") if own.gpu else own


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
    backend: type[Backend] = Backend,
    lowerings: Lowerings | None = None,
) -> Program:
    """Lowers and compiles a schedule. A caller with many keeps `lowerings`, to lower each kernel once."""
    known = {} if lowerings is None else lowerings

    def identity(step: planned.Step) -> _Identity:
        return step.kernel, json.dumps(encode(step.tactic)), scheduled.targets.get(step.device, target)

    plans = [scheduled.plan, *(plan for plan in scheduled.prepared.values() if not isinstance(plan, bytes))]
    distinct: dict[_Identity, planned.Step] = {}  # the first step of each
    for step in (x for plan in plans for x in plan.steps if isinstance(x, planned.Step)):
        distinct.setdefault(identity(step), step)
    lowered: dict[_Identity, _Lowered] = {}
    with short_switch_interval(), ExitStack() as stack:
        targets = dict.fromkeys([target, *scheduled.targets.values()])
        backends = {each: stack.enter_context(backend(each, cache, journal)) for each in targets}

        def report() -> None:
            if progress:
                waiting = sum(x.count_waiting() for x in backends.values())
                progress(max(0, len(lowered) - waiting), len(distinct))

        drivers = [x.submit(driver_source(), is_kernel=False) for x in backends.values() if not x.target.gpu]
        for each, step in distinct.items():
            if each not in known:
                known[each] = _lower(step, backends[each[2]], journal)
            lowered[each] = known[each]
            backends[each[2]].submit(lowered[each].source, is_kernel=True)
            report()
        objects: dict[str, bytes] = {}
        for x in backends.values():
            with journal.phase(f"wait for {x.toolchain.language}"):
                objects |= x.finish(report)

    def routine(plan: planned.Plan) -> Routine:
        steps = (_step(x, lowered[identity(x)]) if isinstance(x, planned.Step) else x for x in plan.steps)
        return Routine(tuple(steps), plan.outputs, plan.aliases, plan.image)

    return Program(
        routine(scheduled.plan),
        {key: x if isinstance(x, bytes) else routine(x) for key, x in scheduled.prepared.items()},
        {each.key: objects[each.key] for each in lowered.values()},
        objects[drivers[0]] if drivers else b"",
        {x.key: _listing(distinct[each], x) for each, x in lowered.items()} if keep_text else {},
    )


_Identity = tuple[Kernel, str, Target]


class _Lowered(NamedTuple):
    key: str
    source: str
    tasks: Dim
    scratch: Dim
    symbols: tuple[str, ...]
    flops: Dim
    grids: tuple[tuple[Dim, int], ...]


Lowerings = dict[_Identity, _Lowered]


def _lower(step: planned.Step, backend: Backend, journal: Journal) -> _Lowered:
    layer, target = step.layers[0], backend.target
    with journal.phase("lower", layer), _blamed_on(f"while compiling layer {layer!r}", step):
        loops = lower(step.kernel, step.tactic, target.gpu)
        source = print_source(loops, target)
        journal.kernel(key := backend.key(source), step, loops, source, target)
    symbols = tuple(symbol.name for symbol in loops.symbols)
    tasks = total(x.task.extent for x in loops.launches)
    grids = tuple((x.task.extent, x.threads) for x in loops.launches) if target.gpu else ()
    return _Lowered(key, source, tasks, loops.scratch_bytes, symbols, flops(step.kernel), grids)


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


def _step(step: planned.Step, lowered: _Lowered) -> KernelStep:
    return KernelStep(
        slots=step.slots,
        layers=step.layers,
        type=step.type,
        device=step.device,
        kernel=lowered.key,
        tasks=lowered.tasks,
        scratch=lowered.scratch,
        symbols=lowered.symbols,
        checks=step.checks,
        flops=lowered.flops,
        traffic=traffic(step.kernel, [slot.nbytes for slot in step.slots]),
        stored=step.stored,
        grids=lowered.grids,
    )
