"""Compiles recorded graphs again in a worker of `replay`, and records each in a trace of its own.

`replay --against` starts this module in other versions of Glasswork, so its name and its messages are fixed.

    request  {"cache": FOLDER or null, "timeout": SECONDS,
              "jobs": [{"file": TRACE, "number": N, "output": TRACE}, ...]}
    answers  {"ready": true} or {"refused": TEXT}, and then {"error": TEXT or null} for each job
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from glasswork.debug.recorded import compile_again
from glasswork.engine.recording.switch import record
from glasswork.errors import Error
from glasswork.ir.choices import Json
from glasswork.support.cache import Cache
from glasswork.support.workers import error_text, serve
from glasswork.trace.reader import read_trace


def _work(request: Json) -> Iterator[Json]:
    try:
        traces = {file: read_trace(Path(file)) for file in {job["file"] for job in request["jobs"]}}
    except Error as error:
        yield {"refused": str(error)}
        return
    yield {"ready": True}
    cache = Cache(request["cache"] and Path(request["cache"]))
    for job in request["jobs"]:
        try:
            with record(job["output"]):
                compile_again(traces[job["file"]].compilations[job["number"]], cache)
        except Exception as error:  # The compiler's own faults are among what a replay is to find.
            yield {"error": error_text(error)}
        else:
            yield {"error": None}


if __name__ == "__main__":
    serve(_work)
