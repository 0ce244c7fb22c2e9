"""The one way through the compiler:

    Graph -simplify-> Graph -schedule-> Plan -lower-> Loops -print-> LLVM IR -compile-> object code

Equal kernels go that way once.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from glasswork.codegen.llvm_ir import print_llvm
from glasswork.devices.cpu.driver import driver_source
from glasswork.errors import OptionError
from glasswork.graph.rules import RULES, simplify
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
from glasswork.runtime.neighbourhoods import neighbourhoods
from glasswork.runtime.program import CUSTOM, Listing, Program, Routine, Step
from glasswork.runtime.wording import listing, suggestion
from glasswork.schedule import plan as planned
from glasswork.schedule.scheduler import SWITCHES, schedule

Progress = Callable[[int, int], None]  # kernels done, and in all


def switch_names() -> frozenset[str]:
    """What the `disable` option can name."""
    return SWITCHES | {rule.name for rule in RULES}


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
) -> Program:
    """The program may change the `donated` inputs, and leave outputs in their buffers."""
    verify(graph)
    scheduled = schedule_graph(graph, target, choices, donated)
    return compile_schedule(scheduled, target, cache, progress=progress, keep_text=keep_text)


def schedule_graph(
    graph: Graph, target: Target, choices: Choices, donated: Collection[str] = ()
) -> planned.Schedule:
    """The half of the way on which all the choices are made."""
    graph = simplify(graph, choices)
    choices.survey(neighbourhoods(graph))
    return schedule(graph, target, choices, donated)


def compile_schedule(
    scheduled: planned.Schedule,
    target: Target,
    cache: Cache,
    *,
    progress: Progress | None = None,
    keep_text: bool = False,
) -> Program:
    plans = [scheduled.plan, *(plan for plan in scheduled.prepared.values() if not isinstance(plan, bytes))]
    distinct = {_identity(x): x for plan in plans for x in plan.steps if isinstance(x, planned.Step)}
    lowered: dict[_Identity, _Lowered] = {}
    with Backend(target, cache) as backend:

        def report() -> None:
            if progress:
                progress(max(0, len(lowered) - backend.count_waiting()), len(distinct))

        driver = backend.submit(driver_source(), is_kernel=False)
        for identity, step in distinct.items():
            lowered[identity] = _lower(step, target, backend)
            report()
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


def _lower(step: planned.Step, target: Target, backend: Backend) -> _Lowered:
    with _blamed_on(step):
        loops = lower(step.kernel, step.tactic)
        source = print_llvm(loops, target)
    symbols = tuple(symbol.name for symbol in loops.symbols)
    key = backend.submit(source, is_kernel=True)
    return _Lowered(key, source, loops.task.extent, loops.scratch_bytes, symbols, flops(step.kernel))


@contextmanager
def _blamed_on(step: planned.Step) -> Iterator[None]:
    """Says, on a fault of the compiler's own, what it was working on."""
    try:
        yield
    except Exception as error:
        error.add_note(f"while compiling layer {step.layers[0]!r}:\n{_describe(step)}")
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
    return Step(
        x.key, x.tasks, x.scratch, step.slots, x.symbols, step.checks, step.layers, step.type, x.flops, moved
    )
