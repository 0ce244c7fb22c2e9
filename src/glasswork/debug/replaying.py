"""Implements `replay`, which recompiles recorded graphs and compares them with a reference.

A graph goes the whole way from the front end's output, for the recorded target and under the recorded
options. What was forced or tuned is so again, and every default is decided anew. Nothing is run.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from glasswork.debug.paths import AnyPath
from glasswork.debug.traces.changes import compare_pair
from glasswork.debug.traces.difference import Difference
from glasswork.debug.traces.gathering import Gathered, gather, join
from glasswork.debug.versions import Version, other_version, this_version
from glasswork.engine.options import resolve
from glasswork.errors import OptionError, TraceFileError
from glasswork.support.workers import DEFAULT_TIMEOUT, check_timeout, run_module
from glasswork.trace.model import Compilation, Crash, Trace
from glasswork.trace.reader import read_trace

_WORKER = "glasswork.debug.recompile"


def replay(
    *traces: AnyPath,
    against: AnyPath | None = None,
    source: bool = False,
    full: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Difference:
    """Compiles the graphs in traces, or in folders of them, again. In the result, B is today's compiler.

    A is what was recorded, or with `against` what another version makes of the same graphs: a git revision of
    Glasswork, or the Python of another environment. The other keywords are as for `diff`.
    """
    check_timeout(timeout)
    recorded = _distinct(gather(traces))
    if not recorded.addresses:
        raise TraceFileError(f"{recorded.trace.name}: nothing was compiled, so there is nothing to replay.")
    with TemporaryDirectory(prefix="glasswork-replay-") as temporary:
        folder, reference = Path(temporary), recorded.trace
        if against is not None:
            with other_version(str(against)) as version:
                reference = _recompile(recorded, version, folder / "a", folder / "cache", timeout)
        today = _recompile(recorded, this_version(), folder / "b", resolve({}).cache_folder(), timeout)
    pairs = [compare_pair(reference, today, k, k) for k in range(len(recorded.addresses))]
    return Difference(reference, today, pairs, shows_source=source, is_full=full)


def _distinct(recorded: Gathered) -> Gathered:
    """Drops repeated compilations, of which a test run records many."""
    numbers: dict[object, int] = {}
    for number, x in enumerate(recorded.trace.compilations):
        kernels = tuple(step.kernel for step in x.plan.steps) if x.plan else None
        numbers.setdefault((x.graph.text(), repr(replace(x.request, options={})), kernels), number)
    compilations = tuple(recorded.trace.compilations[k] for k in numbers.values())
    addresses = [recorded.addresses[k] for k in numbers.values()]
    return Gathered(replace(recorded.trace, compilations=compilations), addresses)


def _recompile(
    recorded: Gathered, version: Version, folder: Path, cache: Path | None, timeout: float
) -> Trace:
    """Returns a trace with one compilation for each recorded one, including those that failed."""
    folder.mkdir()
    outputs = [folder / f"{number}.gwtrace" for number in range(len(recorded.addresses))]
    jobs = [x._asdict() | {"output": str(path)} for x, path in zip(recorded.addresses, outputs, strict=True)]
    traces = []
    errors = _errors(version, jobs, cache, timeout)
    for old, path, error in zip(recorded.trace.compilations, outputs, errors, strict=True):
        trace = read_trace(path) if error is None else None
        if trace is None:
            trace = replace(recorded.trace, versions={}, kernels={}, compilations=(_failed(old, error),))
        # The recorder knows only the options of its own process.
        new = replace(trace.compilations[0], request=old.request)
        traces.append(replace(trace, compilations=(new,), notes=()))
    return join(version.name, traces)


def _errors(
    version: Version, jobs: Sequence[object], cache: Path | None, timeout: float
) -> Iterator[str | None]:
    """Yields each job's error or None, and starts a new worker if a job kills the last one."""
    while jobs:
        request = {"cache": cache and str(cache), "jobs": jobs}
        answers, death = run_module(_WORKER, request, timeout, version.installation)
        ending = str(death or "the process ended early")
        first, *done = answers or [{"refused": ending}]
        if "refused" in first:
            raise OptionError(f"{version.name} cannot replay these traces: {first['refused']}")
        errors = [message["error"] for message in done]
        errors += [ending] * (len(errors) < len(jobs))
        yield from errors
        jobs = jobs[len(errors) :]


def _failed(old: Compilation, error: str | None) -> Compilation:
    return replace(old, choices=(), plan=None, preparation=(), runs=(), crash=Crash("compiling", error))
