"""What the commands that look for faults in child processes share."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import click

from glasswork.debug.children import DEFAULT_TIMEOUT

FOUND = 1  # the exit status

timeout_flag = click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help=f"A compilation or a run that takes longer has failed. By default, {DEFAULT_TIMEOUT:g}.",
)


@contextmanager
def ending_tidily() -> Iterator[None]:
    """A job that is cancelled ends as after Ctrl-C, and so leaves no process and no file behind."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # and not ignored, as under `nohup`
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
