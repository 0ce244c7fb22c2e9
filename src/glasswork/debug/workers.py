"""Runs a module of some version of Glasswork in a process of its own, which may crash.

The worker reads one JSON object from standard input, and writes one to a line as it gets on. So whatever it
had finished before a crash is still known.
"""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from glasswork.debug.versions import Version
from glasswork.errors import Error
from glasswork.ir.choices import Json

_MARK = "glasswork "  # An environment's start-up code may print lines of its own.


class Answer(NamedTuple):
    messages: list[Json]
    death: str | None  # how the process ended, unless it ended well


def ask(version: Version, module: str, request: Json) -> Answer:
    done = subprocess.run(
        version.command("-m", module),
        input=json.dumps(request),
        env=version.environment(),
        capture_output=True,
        text=True,
        errors="replace",
    )
    lines = done.stdout.split("\n")[:-1]  # The last is empty, or else cut short.
    messages = [json.loads(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK)]
    return Answer(messages, _death(done.returncode, done.stderr) if done.returncode else None)


def serve(work: Callable[[Json], Iterable[Json]]) -> None:
    """The worker's end. It stops at its next message if nobody is listening any more."""
    for message in work(json.load(sys.stdin)):
        print(_MARK + json.dumps(message), flush=True)


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _death(status: int, errors: str) -> str:
    how = f"ended with status {status}"
    with suppress(ValueError):
        how = f"was killed by {signal.Signals(-status).name}"
    last_words = errors.strip().splitlines()[-1:]
    return ": ".join([f"the process {how}", *last_words])
