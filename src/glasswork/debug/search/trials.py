"""Runs one test out of harm's way: a function in a forked child, or the user's command.

Either may crash or hang. That is a failure like any other, and leaves no process behind.

Other workers are new processes. A test is a fork, so that it finds the compiler just as the failing process
has it, with any rule that was added or patched there, and has the model and the reference's values at once.
Only the calling thread lives on in a fork. So a test prints nothing, and takes no lock but Glasswork's own,
which `fork` waits for. Nor does it touch a GPU: see `running.py`.
"""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import IO, NamedTuple, NoReturn

from glasswork.debug.children import OUT_OF_TIME, ChildError, death_text, end_after, error_text, last_words
from glasswork.engine.options import Options
from glasswork.errors import Error, InconclusiveError, TacticsError
from glasswork.ir.choices import Json
from glasswork.support.console import log
from glasswork.support.wording import printable

CANNOT_TELL = 125  # as for `git bisect run`
_TAIL_BYTES = 2048
# Runs the command $0. Its process group is killed when standard input closes, as it does however we end.
_TETHERED = 'exec 3<&0 </dev/null; ( (read line <&3; kill -KILL 0) & ); exec /bin/sh -c "$0" 3<&-'


class Kind(StrEnum):
    """How a test ended."""

    GOOD = auto()
    UNKNOWN = auto()
    WRONG = auto()  # by its own measure: the outputs, the time or the exit status
    REFUSED = auto()  # with an error of the kind that a user can cause
    CRASH = auto()
    HANG = auto()


class Outcome(NamedTuple):
    kind: Kind
    reason: str = ""

    @property
    def fails(self) -> bool | None:
        return None if self.kind is Kind.UNKNOWN else self.kind is not Kind.GOOD

    @property
    def brief(self) -> str:
        """Without the details, which follow a semicolon."""
        return str(self).partition("; ")[0]

    def __str__(self) -> str:
        word = {True: "bad", False: "good", None: "cannot tell"}[self.fails]
        return f"{word}: {self.reason}" if self.reason else word


Note = Callable[[Json], None]
Progress = Callable[[str], None]  # takes a line about each test


def progress_for(options: Options) -> Progress:
    """A function is silent unless it is asked to be `verbose`."""
    return lambda line: log(f"{printable(line)}\n") if options.verbose else None


def check_steady(title: str, first: Outcome, second: Outcome, advice: str = "") -> None:
    if first.fails != second.fails:
        answers = f"With {title} it said '{first}', and then '{second}'."
        raise InconclusiveError(f"the test is flaky. {answers}{advice}")


def outcome_of(error: Exception) -> Outcome:
    return Outcome(Kind.REFUSED if isinstance(error, Error) else Kind.CRASH, error_text(error))


def in_child(test: Callable[[Note], Outcome], timeout: float) -> tuple[Outcome, list[Json]]:
    """How the test ended, and all that it noted until then. A slip in a tactics file is raised."""
    with tempfile.TemporaryFile("w+", encoding="ascii") as notes:
        with warnings.catch_warnings():
            # It warns of other threads. Glasswork's own locks and thread pool are made anew in a child.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            _serve(test, timeout, notes)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
            raise
        notes.seek(0)
        noted = [json.loads(line) for line in notes if line.endswith("\n")]
    if status == 0:
        kind, reason = noted.pop()
        if kind is None:
            raise TacticsError(f"a tactics file is malformed: {reason}")
        return Outcome(Kind(kind), reason), noted
    return _death(status, timeout), noted


def _serve(test: Callable[[Note], Outcome], timeout: float, notes: IO[str]) -> NoReturn:
    try:
        faulthandler.disable()
        gc.freeze()  # The parent's garbage may hold a GPU's memory, which only the parent can free.
        end_after(timeout)

        def note(value: Json) -> None:
            print(json.dumps(value), file=notes, flush=True)

        try:
            note(test(note))
        except TacticsError as error:
            note([None, str(error)])
        except ChildError as error:
            kind, reason = _death(error.status, timeout)
            note(Outcome(kind, reason + error.last_words))
        except Exception as error:
            note(outcome_of(error))
        os._exit(0)
    finally:
        os._exit(1)


def run_command(
    command: str, paths: Mapping[str, Path], timeout: float, variables: Mapping[str, str] | None = None
) -> Outcome:
    """Runs a shell command, with each `{name}` in it replaced by the path of that name."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _TETHERED, substitute(command, paths)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, **(variables or {})},
            process_group=0,
        )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            return _death(OUT_OF_TIME, timeout)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        if status in (0, CANNOT_TELL):
            return Outcome(Kind.UNKNOWN if status else Kind.GOOD)
        if status < 0:
            return _death(status, timeout)
        return Outcome(Kind.WRONG, f"exit status {status}{last_words(_tail(output))}")


def substitute(command: str, paths: Mapping[str, Path]) -> str:
    """Each path stays one word that the shell takes as it is, whatever quotes stand round its place."""
    places = {f"{{{name}}}": shlex.quote(str(path)) for name, path in paths.items()}
    place = re.compile("|".join(map(re.escape, places)))

    def fill(part: re.Match[str]) -> str:
        quote = part[0][0] if part[0][0] in "'\"" else ""
        return place.sub(lambda found: f"{quote}{places[found[0]]}{quote}", part[0])

    return re.sub(rf"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|{place.pattern}""", fill, command, flags=re.DOTALL)


def _tail(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return output.read().decode(errors="replace")


def _death(status: int, timeout: float) -> Outcome:
    return Outcome(Kind.HANG if status == OUT_OF_TIME else Kind.CRASH, death_text(status, timeout))
