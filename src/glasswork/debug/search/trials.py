"""Runs one test in isolation: a function in a forked child, or the user's command.

Either may crash or hang. That is a failure like any other, and leaves no process behind.

A test is a fork, and not a new process, so that it finds the compiler just as the failing process has it,
with any rule that was added or patched there, and has the model and the reference's values at once. A fork
cannot use a GPU: see `running.py`.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from glasswork.engine.options import Options
from glasswork.errors import Error, InconclusiveError, TacticsError
from glasswork.ir.choices import Json
from glasswork.support.console import log
from glasswork.support.wording import printable
from glasswork.support.workers import ExitError, error_text, run_forked, run_shell

CANNOT_TELL = 125  # as for `git bisect run`


class Kind(StrEnum):
    """Says how a test ended."""

    GOOD = auto()
    UNKNOWN = auto()
    WRONG = auto()  # by its own measure: the outputs, the time or the exit status
    REFUSED = auto()  # with an error of the kind that a user can cause
    CRASH = auto()
    HANG = auto()


class TrialResult(NamedTuple):
    kind: Kind
    reason: str = ""

    @property
    def fails(self) -> bool | None:
        return None if self.kind is Kind.UNKNOWN else self.kind is not Kind.GOOD

    @property
    def brief(self) -> str:
        """Returns the outcome's text without the details, which follow a semicolon."""
        return str(self).partition("; ")[0]

    def __str__(self) -> str:
        word = {True: "bad", False: "good", None: "cannot tell"}[self.fails]
        return f"{word}: {self.reason}" if self.reason else word


Note = Callable[[Json], None]
Progress = Callable[[str], None]  # takes a line about each test


def progress_for(options: Options) -> Progress:
    """Returns a callback that logs each line if `verbose` is set, and is silent otherwise."""
    return lambda line: log(f"{printable(line)}\n") if options.verbose else None


def check_steady(title: str, first: TrialResult, second: TrialResult, advice: str = "") -> None:
    if first.fails != second.fails:
        answers = f"With {title} it said '{first}', and then '{second}'."
        raise InconclusiveError(f"the test is flaky. {answers}{advice}")


def in_child(test: Callable[[Note], TrialResult], timeout: float) -> tuple[TrialResult, list[Json]]:
    """Returns the outcome and notes of a forked test. A malformed tactics file raises an error."""

    def work(note: Note) -> None:
        try:
            note(test(note))
        except TacticsError as error:
            note([None, str(error)])
        except Exception as error:
            note(TrialResult(Kind.REFUSED if isinstance(error, Error) else Kind.CRASH, error_text(error)))

    notes, death = run_forked(work, timeout)
    if death:
        return _outcome_of(death), notes
    kind, reason = notes.pop()
    if kind is None:
        raise TacticsError(f"a tactics file is malformed: {reason}")
    return TrialResult(Kind(kind), reason), notes


def run_command(
    command: str, paths: Mapping[str, Path], timeout: float, variables: Mapping[str, str] | None = None
) -> TrialResult:
    """Runs a shell command, with each `{name}` in it replaced by the path of that name."""
    failure = run_shell(substitute(command, paths), variables or {}, timeout)
    if failure is None:
        return TrialResult(Kind.GOOD)
    if failure.status == CANNOT_TELL:
        return TrialResult(Kind.UNKNOWN)
    if failure.status < 0:
        return _outcome_of(failure)
    return TrialResult(Kind.WRONG, failure.cause + failure.last_output)


def substitute(command: str, paths: Mapping[str, Path]) -> str:
    """Fills in the command's paths so that each stays one word, whatever quotes surround it."""
    places = {f"{{{name}}}": shlex.quote(str(path)) for name, path in paths.items()}
    place = re.compile("|".join(map(re.escape, places)))

    def fill(part: re.Match[str]) -> str:
        quote = part[0][0] if part[0][0] in "'\"" else ""
        return place.sub(lambda found: f"{quote}{places[found[0]]}{quote}", part[0])

    return re.sub(rf"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|{place.pattern}""", fill, command, flags=re.DOTALL)


def _outcome_of(death: ExitError) -> TrialResult:
    return TrialResult(Kind.HANG if death.timed_out else Kind.CRASH, death.summary)
