"""What all child processes have in common: a time limit, and words for how they ended.

A child keeps its own time, so it ends whether or not its parent is still there.
"""

from __future__ import annotations

import resource
import signal

from glasswork.errors import Error, OptionError

DEFAULT_TIMEOUT = 300.0
OUT_OF_TIME = -signal.SIGALRM  # the status of a child whose time was up
_LONGEST_TIMEOUT = 1e6  # seconds; timers overflow somewhere above


class ChildError(Exception):
    """A process that a test started has died, and the test counts as having died in the same way."""

    def __init__(self, status: int, last_words: str) -> None:
        self.status, self.last_words = status, last_words


def check_timeout(timeout: object) -> None:
    if not isinstance(timeout, int | float) or not 0 < timeout <= _LONGEST_TIMEOUT:
        raise OptionError(f"--timeout should be seconds above 0, up to a million, but is {timeout!r}.")


def end_after(seconds: float) -> None:
    """Sets this process's time limit anew. However it ends, it leaves no core dump."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds)


def death_text(status: int, timeout: float) -> str:
    if status == OUT_OF_TIME:
        return f"it did not end within {timeout:g} s"
    return f"it crashed ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"


def last_words(output: str) -> str:
    """To append to how a child ended."""
    lines = output.strip().splitlines()
    return f", after {' '.join(lines[-1].split())!r}" if lines else ""


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
