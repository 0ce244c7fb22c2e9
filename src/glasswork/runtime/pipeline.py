"""The one way through the compiler:

    Graph -simplify-> Graph -schedule-> Plan -lower-> Loops -print-> LLVM IR -compile-> object code

Equal kernels are lowered once, and object code is cached under its source, so one that two models share
is compiled once.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from glasswork.codegen.llvm_ir import print_llvm
from glasswork.devices.cpu.driver import driver_source
from glasswork.devices.cpu.llvm import compile_object
from glasswork.graph.rules import RULES, simplify
from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph
from glasswork.ir.index import Dim
from glasswork.ir.target import Target
from glasswork.ir.verify import verify
from glasswork.kernel.estimates import flops
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.lower import lower
from glasswork.kernel.tactic import encode
from glasswork.kernel.text import format_kernel
from glasswork.runtime.cache import Cache, make_key
from glasswork.runtime.counter import note_compiled
from glasswork.runtime.program import Listing, Program, Routine, Step
from glasswork.schedule import plan as planned
from glasswork.schedule.scheduler import SWITCHES, schedule

Progress = Callable[[int, int], None]  # kernels done, and in all


def switch_names() -> frozenset[str]:
    """What the `disable` option can name."""
    return SWITCHES | {rule.name for rule in RULES}


def compile_graph(
    graph: Graph,
    target: Target,
    choices: Choices,
    cache: Cache,
    *,
    progress: Progress | None = None,
    keep_text: bool = False,
) -> Program:
    verify(graph)
    scheduled = schedule(simplify(graph, choices), target, choices)
    plans = [scheduled.plan, *(plan for plan in scheduled.prepared.values() if not isinstance(plan, bytes))]
    distinct = {_identity(step): step for plan in plans for step in plan.steps}
    lowered: dict[_Identity, _Lowered] = {}
    with _Backend(target, cache) as backend:
        driver = backend.submit(driver_source(), is_kernel=False)
        for identity, step in distinct.items():
            lowered[identity] = _lower(step, target, backend)
            if progress:
                progress(backend.count_done(), len(distinct))
        objects = backend.finish(lambda done: progress(done, len(distinct)) if progress else None)

    def routine(plan: planned.Plan) -> Routine:
        return Routine(tuple(_step(step, lowered[_identity(step)]) for step in plan.steps), plan.outputs)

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


def _lower(step: planned.Step, target: Target, backend: _Backend) -> _Lowered:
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


def _step(step: planned.Step, x: _Lowered) -> Step:
    return Step(
        x.key, x.tasks, x.scratch, step.slots, x.symbols, step.checks, step.layers, step.type, x.flops
    )


class _Backend:
    """Runs LLVM on a second thread. It needs no GIL, so the next kernel is lowered meanwhile."""

    def __init__(self, target: Target, cache: Cache) -> None:
        self._target, self._cache = target, cache
        self._thread = ThreadPoolExecutor(1, "glasswork-llvm")
        self._objects: dict[str, Future[bytes]] = {}

    def __enter__(self) -> _Backend:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)

    def submit(self, source: str, *, is_kernel: bool) -> str:
        key = make_key(source, self._target.triple, self._target.cpu, self._target.features)
        if key not in self._objects:
            self._objects[key] = self._thread.submit(self._compile, key, source, is_kernel)
        return key

    def count_done(self) -> int:
        return max(0, sum(future.done() for future in self._objects.values()) - 1)  # less the driver

    def finish(self, report: Callable[[int], None]) -> dict[str, bytes]:
        for future in self._objects.values():
            if not future.done():
                future.result()
                report(self.count_done())
        return {key: future.result() for key, future in self._objects.items()}

    def _compile(self, key: str, source: str, is_kernel: bool) -> bytes:
        code = self._cache.get("code", key)
        if code is None:
            code = compile_object(source, self._target)
            self._cache.put("code", key, code)
            if is_kernel:
                note_compiled()
        return code
