"""Makes a recorded compilation runnable again, and says how close the result is to what was recorded.

A trace is data, and may be a stranger's. So what runs is what today's compiler makes of the recorded graph
under the recorded choices, which is checked like any model. The code in the trace runs only if it is trusted.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glasswork.compiler.backend import Backend
from glasswork.debug.recorded import RecordedEngine
from glasswork.debug.values import Written, watch
from glasswork.devices.cpu.driver import driver_source
from glasswork.devices.cpu.targets import can_run, default_threads
from glasswork.devices.gpus import gpu_for
from glasswork.engine.places import Place
from glasswork.engine.plan import EnginePlan
from glasswork.engine.text_source import slacks
from glasswork.errors import ShapeError, UnsupportedError
from glasswork.ir.choices import Json, Layers
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.index import evaluate
from glasswork.ir.node import variables_in
from glasswork.ir.op import Op
from glasswork.ir.text import hash_nodes
from glasswork.program.domain import Sizes
from glasswork.program.observing import Origin
from glasswork.program.program import Program, kernel_steps
from glasswork.program.slots import Home
from glasswork.support.cache import Cache
from glasswork.trace.model import Compilation, Request, Trace
from glasswork.trace.programs import program_from_json


class Side(NamedTuple):
    """Holds a plan, which has its weights, and the arguments to run it on."""

    plan: EnginePlan
    feeds: Mapping[str, Array]
    sizes: Sizes

    def watch(self, see: Callable[[Written], None]) -> dict[str, Array]:
        return watch(self.plan, self._own_feeds(), self.sizes, see)

    def timed(self) -> Callable[[], Array]:
        """Warms the plan up, and returns a function that runs it and gives each step's nanoseconds."""

        def run() -> Array:
            times = np.zeros(len(executable.program.steps), np.int64)
            executable.run(feeds, self.sizes, times)
            return times

        executable, feeds = self.plan.link(self.plan.weights), self._own_feeds()
        run()
        return run

    def _own_feeds(self) -> dict[str, Array]:
        """Returns copies of the inputs, since a plan may overwrite donated ones."""
        return {name: array.copy() for name, array in self.feeds.items()}


def _place_of(request: Request) -> Place:
    """Returns where to run, on the recorded number of threads if this machine has as many cores."""
    asked, cores = request.options.get("threads"), default_threads()
    threads = min(asked, cores) if type(asked) is int and asked > 0 else cores
    return Place(request.target, threads, gpu_for(request.target))


def check_runnable(compilation: Compilation, graph: Graph, sizes: Sizes) -> None:
    """Raises unless the graph can run here at these sizes, which kernels do not check themselves."""
    target = compilation.request.target
    if not (gpu_for(target) if target.gpu else can_run(target)):
        raise UnsupportedError(
            f"it was compiled for {target.name} ({target.cpu}), which this machine is not."
        )
    for node in graph.nodes:
        if node.op is Op.COPY:
            raise UnsupportedError("it has copies between devices, and only a plan for one is run again.")
        if node.op is Op.CUSTOM:
            raise UnsupportedError(
                f"it calls the Python function {node.attrs['name']!r}, which no trace holds."
            )
    check_sizes(graph, sizes)


def check_sizes(graph: Graph, sizes: Sizes) -> None:
    for var in variables_in(graph.nodes):
        size = sizes.get(var.name)
        if size is None or size < var.first or (var.last is not None and size > evaluate(var.last, sizes)):
            last = "" if var.last is None else var.last
            raise ShapeError(f"it was compiled for {var.name} = {var.first}..{last}, and not for {size}.")
    for node in graph.nodes:
        if any(evaluate(slack, sizes) < 0 for slack in (*node.shape, *slacks(node))):
            raise ShapeError(f"layer {graph.layer(node)!r} does not take the sizes {dict(sizes)}.")


def choices_of(compilation: Compilation) -> Layers:
    made: dict[str, dict[str, Json]] = {}
    for choice in compilation.choices:
        made.setdefault(choice.layer, {})[choice.name] = choice.value
    return made


def plan_as_chosen(
    compilation: Compilation, graph: Graph, cache: Cache, off: Collection[str] = ()
) -> EnginePlan:
    """Returns a plan with every recorded choice forced, even a default, except those that are `off`."""
    old = compilation.request
    request = replace(
        old, forced=choices_of(compilation), disabled=(*old.disabled, *off), seed=None, tuned={}
    )
    return RecordedEngine(request, cache, _place_of(request)).plan(graph, Origin(request.subject.name))


def plan_as_recorded(trace: Trace, compilation: Compilation, graph: Graph, cache: Cache) -> EnginePlan:
    """Returns a plan that runs the code in the trace."""

    class TrustingEngine(RecordedEngine):
        def build(self, *_: object) -> Program:
            return _link_recorded(trace, compilation, graph, cache)

    request = compilation.request
    return TrustingEngine(request, cache, _place_of(request)).plan(graph, Origin(request.subject.name))


def count_strays(trace: Trace, compilation: Compilation, program: Program) -> int:
    """Counts the recorded kernels, including those run at load, whose code the program lacks."""
    steps = (*(compilation.plan.steps if compilation.plan else ()), *compilation.preparation)
    recorded = {trace.kernels[step.kernel].source for step in steps if step.kernel in trace.kernels}
    return len(recorded - {listing.source for listing in program.listings.values()})


def _link_recorded(trace: Trace, compilation: Compilation, graph: Graph, cache: Cache) -> Program:
    """Links the recorded steps and code with today's driver. Nothing checks what that code does."""
    try:
        left_out = [name for name, recipe in compilation.program["prepared"].items() if recipe is None]
        prepared = compilation.program["prepared"] | dict.fromkeys(left_out, "")
        program = program_from_json(compilation.program | {"prepared": prepared})
        routines = program.routines
        sources = {
            step.kernel: trace.kernels[step.kernel].source for x in routines for step in kernel_steps(x.steps)
        }
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UnsupportedError("this version cannot read its recorded plan. Leave out --trust.") from None
    with Backend(target := compilation.request.target, cache) as backend:
        driver = None if target.gpu else backend.submit(driver_source(), is_kernel=False)
        keys = {name: backend.submit(source, is_kernel=True) for name, source in sources.items()}
        objects = backend.finish(lambda: None)
    known = {hash_nodes([node]): node.attrs["bits"] for node in graph.nodes if node.op is Op.CONSTANT}
    slots = (slot for x in routines for slot in x.slots(Home.PREPARED) if slot.name in left_out)
    # Zeros stand in for a literal that the trace lacks, since they index any table.
    literals = {slot.name: known.get(slot.name, bytes(evaluate(slot.nbytes, {}))) for slot in slots}
    # A GPU's kernels are found in their binary by their keys.
    program = program.renamed(keys)
    kernels = {key: objects[key] for key in keys.values()}
    return Program(
        program.main, {**program.prepared, **literals}, kernels, objects[driver] if driver else b""
    )
