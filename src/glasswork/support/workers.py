"""Runs work that may crash or hang in another process: a module, a fork of this one, or a shell command.

Every such process has a time limit, dies with its parent, and is killed when the parent is interrupted.

| the parent calls | the worker calls | for                                                           |
| ---------------- | ---------------- | ------------------------------------------------------------- |
| `Worker.call`    | `serve_calls`    | any number of calls, each with one result                     |
| `run_module`     | `serve`          | one request, with answers that survive a later crash          |
| `run_forked`     |                  | a function that needs this process's state                    |
| `run_shell`      |                  | a user's command                                              |

A message is one line of JSON, followed by the contents of any `bytes` in it. A request is an object with the
key "timeout", and an answer's line starts with "glasswork ". `replay --against` exchanges these messages with
other versions of Glasswork, so the format is fixed.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, Any, NamedTuple, NoReturn

from glasswork.errors import Error, OptionError
from glasswork.support.system.processes import OUT_OF_TIME, ProcessGroup, describe_status, limit_time

DEFAULT_TIMEOUT = 300.0
_LONGEST_TIMEOUT = 1e6  # seconds; timers overflow somewhere above
_ANSWER = b"glasswork "  # An environment's start-up code may print lines of its own.
_BYTES = "\0bytes"  # the key that stands for `bytes` in JSON, chosen so that no layer has it as its name
_OUTPUT_BYTES = 2048  # how much of the end of a dead process's output is kept


class WorkerError(Exception):
    """A call failed in a worker, for another reason than a user's mistake."""


class ExitError(WorkerError):
    """A process ended badly. `output` is the end of what it printed."""

    def __init__(self, status: int, timeout: float | None, output: str = "") -> None:
        self.status, self.output = status, output.strip()
        self.timed_out, self.cause = status == OUT_OF_TIME and timeout is not None, describe_status(status)
        self.summary = (
            f"it did not end within {timeout:g} s" if self.timed_out else f"it crashed ({self.cause})"
        )
        super().__init__(self.summary + self.last_output)

    @property
    def last_output(self) -> str:
        """A clause that quotes the last line of the output, if there is one."""
        return f", after {' '.join(self.output.splitlines()[-1].split())!r}" if self.output else ""


class Transcript(NamedTuple):
    """All that a process answered, and how it died if it did."""

    answers: list[Any]
    death: ExitError | None


class Installation(NamedTuple):
    """A Python, and the folders in which it looks first for Glasswork."""

    python: str
    search_path: Sequence[str] = ()

    @staticmethod
    def current() -> Installation:
        return Installation(sys.executable, [os.path.abspath(x) for x in sys.path if isinstance(x, str)])

    def command(self, *arguments: str) -> list[str]:
        return [self.python, "-P", *arguments]  # so that a folder named glasswork in this one is not taken

    def environment(self) -> dict[str, str]:
        return os.environ | {"PYTHONPATH": os.pathsep.join(self.search_path)}


def check_timeout(timeout: object) -> None:
    if not isinstance(timeout, int | float) or not 0 < timeout <= _LONGEST_TIMEOUT:
        raise OptionError(f"--timeout should be seconds above 0, up to a million, but is {timeout!r}.")


def error_text(error: Exception) -> str:
    """Returns the message, after the name of the type unless the message was written for users."""
    return str(error) if isinstance(error, Error | WorkerError) else f"{type(error).__name__}: {error}"


class Worker:
    """A process that runs `module` as its main program. It sees none of the user's GLASSWORK_ variables."""

    def __init__(self, module: str, installation: Installation | None = None) -> None:
        installation = installation or Installation.current()
        variables = {k: v for k, v in installation.environment().items() if not k.startswith("GLASSWORK_")}
        with ExitStack() as stack:
            self._output = stack.enter_context(tempfile.TemporaryFile())
            self._process = stack.enter_context(ProcessGroup()).start(
                installation.command("-m", module),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._output,
                env=variables | {"OPENBLAS_NUM_THREADS": "1"},  # NumPy's threads spin, which spoils timings.
            )
            self._resources = stack.pop_all()
        assert self._process.stdin is not None and self._process.stdout is not None
        self._requests, self._answers = self._process.stdin, _read_messages(self._process.stdout, _ANSWER)

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def is_alive(self) -> bool:
        """Whether the worker takes more calls. It does not after a crash, a timeout or an interruption."""
        return not self._output.closed

    def kill(self) -> None:
        self._resources.close()

    def call(self, *arguments: object, timeout: float | None) -> Any:
        """Returns the result of the function that the worker serves.

        Raises `Error` if that function does, `ExitError` if the process dies, and otherwise `WorkerError`.
        """
        try:
            with suppress(BrokenPipeError):
                _write_message(self._requests, b"", {"arguments": arguments, "timeout": timeout})
            if (answer := next(self._answers, None)) is None:
                raise self._death(timeout)
        except BaseException:  # After Ctrl-C, its next answer would be taken for that to another call.
            self.kill()
            raise
        if "error" in answer:
            raise (Error if answer["is_mistake"] else WorkerError)(answer["error"])
        return answer["result"]

    def finish(self, request: Mapping[str, object], timeout: float) -> Transcript:
        """Sends a last request, and waits for the worker to end. It has `timeout` seconds for each answer."""
        with suppress(BrokenPipeError), self._requests:
            _write_message(self._requests, b"", {**request, "timeout": timeout})
        return Transcript(list(self._answers), self._death(timeout) if self._process.wait() else None)

    def _death(self, timeout: float | None) -> ExitError:
        return ExitError(self._process.wait(), timeout, _tail(self._output))


def run_module(
    module: str, request: Mapping[str, object], timeout: float, installation: Installation | None = None
) -> Transcript:
    """Starts a worker for one request. It has `timeout` seconds for each answer."""
    with Worker(module, installation) as worker:
        return worker.finish(request, timeout)


def run_forked(work: Callable[[Callable[[object], None]], None], timeout: float) -> Transcript:
    """Calls `work` in a fork, with a function that sends an answer. It has `timeout` seconds in all.

    Only the calling thread lives on in a fork. So `work` should print nothing, touch no GPU, and take no lock
    but Glasswork's own, which a fork waits for.
    """
    # A pipe would stay open for as long as a fork that another thread made meanwhile.
    with tempfile.TemporaryFile() as answers, ProcessGroup() as group:

        def child() -> None:
            limit_time(timeout)
            work(partial(_write_message, answers, _ANSWER))

        status = group.fork(child)
        answers.seek(0)
        return Transcript(
            list(_read_messages(answers, _ANSWER)), ExitError(status, timeout) if status else None
        )


def run_shell(command: str, variables: Mapping[str, str], timeout: float) -> ExitError | None:
    """Runs a command with these variables added, and returns how it failed if it did."""
    with tempfile.TemporaryFile() as output, ProcessGroup() as group:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = group.start(["/bin/sh", "-c", command], env={**os.environ, **variables}, **streams)
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            status = OUT_OF_TIME
        return ExitError(status, timeout, _tail(output)) if status else None


def serve(work: Callable[[Any], Iterable[object]]) -> NoReturn:
    """Runs as a worker's main program. It sends what `work` yields for each request, until input ends."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library that prints must not break into an answer.
    for request in _read_messages(sys.stdin.buffer, b""):
        limit_time(request["timeout"])
        for answer in work(request):
            _write_message(answers, _ANSWER, answer)
            limit_time(request["timeout"])
        limit_time(None)
    os._exit(0)  # A GPU's driver may crash or hang in an orderly exit.


def serve_calls(function: Callable[..., object]) -> NoReturn:
    """Runs as the main program of a worker that answers `Worker.call`."""

    def work(request: Any) -> Iterator[object]:
        try:
            yield {"result": function(*request["arguments"])}
        except Exception as error:
            yield {"error": error_text(error), "is_mistake": isinstance(error, Error)}

    serve(work)


def _write_message(stream: IO[bytes], prefix: bytes, message: object) -> None:
    blobs: list[bytes] = []

    def set_aside(blob: bytes) -> object:
        blobs.append(blob)
        return {_BYTES: len(blob)}

    line = json.dumps(message, default=set_aside).encode()
    stream.writelines([prefix, line, b"\n", *blobs])
    stream.flush()


def _read_messages(stream: IO[bytes], prefix: bytes) -> Iterator[Any]:
    """Yields the messages up to the end of the stream, without one that the writer's death cut short."""

    def fill_in(item: dict[str, Any]) -> object:
        if _BYTES not in item:
            return item
        if len(blob := stream.read(item[_BYTES])) < item[_BYTES]:
            raise EOFError
        return blob

    for line in stream:
        if line.startswith(prefix):
            with suppress(EOFError, json.JSONDecodeError):
                yield json.loads(line.removeprefix(prefix), object_hook=fill_in)


def _tail(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
    return output.read().decode(errors="replace")
