"""Makes the programs' environment under build/, and runs their jobs in it."""

import fcntl
import os
import pickle
import subprocess
import sys
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.models import ROOT, BenchmarkError
from benchmarks.programs.jobs import FOLDER, JOBS, Outcome
from benchmarks.stats import relative_error

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
ENVIRONMENT = ROOT / "build" / "programs"
_PYTHON = ENVIRONMENT / "bin" / "python"
_WORKER = (_PYTHON, "-m", "benchmarks.programs.worker")
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


def _variables() -> dict[str, str]:
    """Lets Python write bytecode, since pip is told not to compile the many modules that go unused."""
    return os.environ | _NO_TELEMETRY | {"PYTHONDONTWRITEBYTECODE": "", "TRANSFORMERS_VERBOSITY": "error"}


def prepare(name: str) -> None:
    """Installs the programs and makes the job's files, as far as that is still to do."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests run in several processes.
        _install()
        if not all((FOLDER / file).exists() for file in JOBS[name].files):
            _run(f"make the files of {name}", *_WORKER, "files", name)


def _install() -> None:
    """Has pip resolve Glasswork and the programs together, whenever the requirements of either change."""
    wanted, stamp = REQUIREMENTS.read_text() + (ROOT / "pyproject.toml").read_text(), ENVIRONMENT / "stamp"
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(ENVIRONMENT, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", _PYTHON, "install", "--quiet", "--no-compile"]
        _run("install the programs", *pip, "--editable", ROOT, "--requirement", REQUIREMENTS)
        stamp.write_text(wanted)


def _run(purpose: str, *command: str | Path) -> None:
    if subprocess.run(command, cwd=ROOT, env=_variables(), stdout=2).returncode:
        raise BenchmarkError(f"could not {purpose}")


class Program:
    """A process that has done its job once, and waits to be asked again."""

    def __init__(self, title: str, process: subprocess.Popen[bytes]) -> None:
        self._title, self._process = title, process
        self.outcome, self.first_seconds = self._reply()

    def time(self, seconds: float) -> float:
        """Returns the median time of the work, over a turn of about this length."""
        assert self._process.stdin
        os.write(self._process.stdin.fileno(), f"{seconds}\n".encode())
        return float(self._reply())

    def _reply(self) -> Any:
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise BenchmarkError(f"{self._title} failed") from None


@contextmanager
def started(engine: str, name: str, cache: str | Path) -> Iterator[Program]:
    variables, pipe = _variables() | {"GLASSWORK_CACHE": str(cache)}, subprocess.PIPE
    with subprocess.Popen(
        [*_WORKER, engine, name], cwd=ROOT, env=variables, stdin=pipe, stdout=pipe
    ) as process:
        yield Program(f"{name} on {engine}", process)


def difference(name: str, got: Outcome, want: Outcome) -> float:
    """Returns the relative L2 difference of the numbers, and raises if the outcomes do not agree."""
    if got.answer != want.answer:
        raise BenchmarkError(f"{name} answers {got.answer!r}, and on ONNX Runtime {want.answer!r}")
    error, limit = relative_error(got.numbers, want.numbers), JOBS[name].tolerance
    if not error <= limit:
        raise BenchmarkError(f"{name}: the numbers differ by {error:.1e}; the limit is {limit:.0e}")
    return error
