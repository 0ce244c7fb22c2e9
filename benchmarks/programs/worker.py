"""`python -m benchmarks.programs.worker ENGINE JOB`: does a job in the programs' environment.

It pickles the first outcome and its time to standard output. For each line of standard input, which is a
number of seconds, it then repeats the work for that long and pickles the median time. The engine `files` only
makes the files that the job needs.
"""

import os
import pickle
import sys
import time
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.programs.jobs import FILES, FOLDER, JOBS, Work


def make_missing(names: tuple[str, ...]) -> None:
    """Makes each under another name first, so that one that was interrupted never looks finished."""
    for name in names:
        if not (FOLDER / name).exists():
            with TemporaryDirectory(dir=FOLDER) as folder:
                FILES[name](path := Path(folder, name))
                path.rename(FOLDER / name)


def repeat(work: Work, seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds or not times:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def main(engine: str, name: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # The programs print too.
    if engine == "glasswork":
        import glasswork.onnx

        glasswork.onnx.replace_onnxruntime()
    import_module("onnxruntime").disable_telemetry_events()
    import_module(JOBS[name].module)
    start = time.perf_counter()
    work = JOBS[name].load()
    outcome = work()
    elapsed = time.perf_counter() - start
    if engine == "glasswork" and "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text():
        sys.exit(f"{name} loaded ONNX Runtime's own library, although it was replaced")
    pickle.dump((outcome, elapsed), replies)
    replies.flush()
    for line in sys.stdin:
        pickle.dump(repeat(work, float(line)), replies)
        replies.flush()


if __name__ == "__main__":
    if sys.argv[1] == "files":
        make_missing(JOBS[sys.argv[2]].files)
    else:
        main(*sys.argv[1:])
