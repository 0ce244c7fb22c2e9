"""Runs a module of some version of Glasswork in a process of its own, which may crash or hang.

The worker reads one JSON object from standard input, and writes one to a line as it gets on. So whatever it
had finished before a crash is still known.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from glasswork.debug.children import DEFAULT_TIMEOUT, death_text, end_after, last_words
from glasswork.debug.versions import Version
from glasswork.ir.choices import Json

_MARK = "glasswork "  # An environment's start-up code may print lines of its own.


class Answer(NamedTuple):
    messages: list[Json]
    death: str | None  # how the process ended, unless it ended well


def ask(version: Version, module: str, request: Json, timeout: float) -> Answer:
    """The worker has `timeout` seconds for each message."""
    done = subprocess.run(
        version.command("-m", module),
        input=json.dumps(request | {"timeout": timeout}),
        env=version.environment(),
        capture_output=True,
        text=True,
        errors="replace",
    )
    lines = done.stdout.split("\n")[:-1]  # The last is empty, or else cut short.
    messages = [json.loads(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK)]
    death = death_text(done.returncode, timeout) + last_words(done.stderr) if done.returncode else None
    return Answer(messages, death)


def serve(work: Callable[[Json], Iterable[Json]]) -> None:
    """The worker's end. It stops at its next message if nobody is listening any more."""
    request = json.load(sys.stdin)
    timeout = request.get("timeout", DEFAULT_TIMEOUT)
    end_after(timeout)
    for message in work(request):
        print(_MARK + json.dumps(message), flush=True)
        end_after(timeout)
