"""Implements `diff`, which compares two traces and can run both sides."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy.typing as npt

from glasswork.debug.paths import AnyPath
from glasswork.debug.sides.results import Rerun, Values
from glasswork.debug.traces.changes import compare
from glasswork.debug.traces.difference import Difference
from glasswork.debug.traces.gathering import Gathered, gather
from glasswork.engine.arrays import write_arrays
from glasswork.engine.feeds import accept
from glasswork.engine.options import resolve
from glasswork.engine.shapes import Inputs
from glasswork.errors import InputError, OptionError
from glasswork.ir.choices import Json
from glasswork.ir.dtype import Array, DType
from glasswork.loading import open_source
from glasswork.program.source import Port
from glasswork.support.timing import Speed
from glasswork.support.workers import DEFAULT_TIMEOUT, check_timeout, run_module
from glasswork.trace.model import Trace

_WORKER = "glasswork.debug.sides.rerun"


def diff(
    a: AnyPath,
    b: AnyPath,
    *,
    source: bool = False,
    full: bool = False,
    time: bool = False,
    values: bool = False,
    model: AnyPath | None = None,
    inputs: Mapping[str, npt.ArrayLike] | None = None,
    trust: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Difference:
    """Compares two traces, or two folders of them. `source` and `full` add to the printed report.

    `time` and `values` run both sides, on seeded data unless `model` has the weights and `inputs` the inputs.
    They run what today's compiler makes of the recorded graph and choices. With `trust` they run the recorded
    code, which can do whatever any program can. A side that takes `timeout` seconds has failed.
    """
    run = RunSettings(time, values, model, trust, timeout)
    return diff_gathered(gather([a]), gather([b]), run, inputs or {}, source=source, full=full)


class RunSettings(NamedTuple):
    """Says whether and how to run the two sides."""

    time: bool
    values: bool
    model: AnyPath | None
    trust: bool
    timeout: float


def diff_gathered(
    a: Gathered,
    b: Gathered,
    run: RunSettings,
    inputs: Mapping[str, npt.ArrayLike],
    *,
    source: bool,
    full: bool,
) -> Difference:
    check_timeout(run.timeout)
    pairs = compare(a.trace, b.trace)
    found = Difference(a.trace, b.trace, pairs, shows_source=source, is_full=full)
    if not run.time and not run.values:
        if run.model is not None or inputs or run.trust:
            raise OptionError(
                "--model, --input and --trust are for running the two sides. Add --time or --values."
            )
        return found
    model, cache = None if run.model is None else os.fspath(run.model), resolve({}).cache_folder()
    if model is not None:
        open_source(model).signature()  # A slip in its name is an error, and no failure of a side.
    with TemporaryDirectory(prefix="glasswork-diff-") as folder:
        write_arrays(feeds := Path(folder, "inputs.npz"), _accepted(inputs, a.trace, b.trace))
        request = run._asdict() | {"model": model, "inputs": str(feeds), "cache": cache and str(cache)}
        outcomes = {
            number: _run(request | {"sides": [a.addresses[pair.a], b.addresses[pair.b]]})
            for number, pair in enumerate(pairs)
            if pair.a is not None and pair.b is not None and not any(pair.errors)
        }
    return replace(found, outcomes=_without_rounding(outcomes, [pair.name for pair in pairs]))


def _without_rounding(outcomes: Mapping[int, Rerun], models: Sequence[str]) -> dict[int, Rerun]:
    """Lets a segment's values count as agreeing if they are only rounded, and another segment's are wrong."""
    faulty = {models[k] for k, x in outcomes.items() if x.values and not x.values.is_rounding}
    excused = {
        k: replace(x, values=replace(x.values, wrong_outputs={}, layer=None, problem=None, between=()))
        for k, x in outcomes.items()
        if x.values and x.values.is_rounding and models[k] in faulty
    }
    return {**outcomes, **excused}


def recorded_inputs(a: Trace, b: Trace) -> Inputs:
    """Returns the inputs of all the compilations, with their shapes left open."""
    graphs = [compilation.graph for trace in (a, b) for compilation in trace.compilations]
    nodes = (graph.nodes[number] for graph in graphs for number in graph.inputs)
    ports = (Port(x.name, DType[x.type.partition("[")[0]], None) for x in nodes)
    return Inputs(f"{a.name} and {b.name}", list(ports))


def _accepted(given: Mapping[str, npt.ArrayLike], a: Trace, b: Trace) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        raise InputError(f"expected a dict of arrays by input name, but found {type(given).__name__}.")
    inputs = recorded_inputs(a, b)
    inputs.check_names(given)
    return {name: accept(inputs, name, value) for name, value in given.items()}


def _run(request: Json) -> Rerun:
    """Runs a pair in a worker, which names each side first so that a crash can be attributed."""
    answers, death = run_module(_WORKER, request, request["timeout"])
    state: dict[str, Json] = {"errors": [None, None], "notes": [], "warnings": [], "at": [0, 1]}
    for message in answers:
        state |= message
    if "refused" in state:
        raise InputError(state["refused"])
    if death:
        state["errors"] = [
            x or (str(death) if k in state["at"] else None) for k, x in enumerate(state["errors"])
        ]
    speed, steps_ms = (Speed(**state["speed"]), state["steps_ms"]) if "speed" in state else (None, ())
    values = Values(**state["values"]) if "values" in state else None
    return Rerun(state["errors"], state["notes"], state["warnings"], speed, values, steps_ms)
