"""What the runtime says while it works: logs, warnings, and the progress of a long compilation."""

import inspect
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from glasswork.errors import GlassworkWarning

ERROR_STATUS = 2  # A command that fails exits with this, since 1 means a mismatch.

_QUIET_SECONDS = 1.0  # A bar for a shorter wait would only flicker.

_logger = logging.getLogger("glasswork")


def log(text: str) -> None:
    if sys.stderr is not None:  # A daemon may have none.
        sys.stderr.write(text)
        sys.stderr.flush()


def warn(message: str) -> None:
    """Warns at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "glasswork":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GlassworkWarning, stacklevel=level)


@contextmanager
def logged_compilation(name: str, inputs: str, *, is_routine: bool) -> Iterator[None]:
    """Tells `logging` when a compilation starts and ends. One that is routine matters only if it is long."""
    level, start = logging.DEBUG if is_routine else logging.INFO, time.monotonic()
    _logger.log(level, "%s: compiling for %s", name, inputs)
    yield
    seconds = time.monotonic() - start
    _logger.log(logging.INFO if seconds > _QUIET_SECONDS else level, "%s: compiled in %.1f s", name, seconds)


@contextmanager
def compile_progress(*, is_long: bool = False) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the kernels done and their total, and draws a bar on a terminal.

    The bar of a compilation that is known to be long appears at once, before its kernels have been counted.
    """
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    start = time.monotonic()
    draw: Callable[[int, int | None], None] | None = None

    def report(done: int, total: int | None) -> None:
        nonlocal draw
        if on_terminal and (is_long or time.monotonic() - start > _QUIET_SECONDS):
            draw = draw or stack.enter_context(_bar())
            draw(done, total)

    with ExitStack() as stack:
        report(0, None)
        yield report


@contextmanager
def _bar() -> Iterator[Callable[[int, int | None], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    # No thread to refresh it, and no claim on the streams: this runs inside the user's program.
    with Progress(
        *("Compiling", BarColumn(), MofNCompleteColumn(), "kernels"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("", total=None, visible=False)
        yield lambda done, total: bar.update(task, completed=done, total=total, visible=True, refresh=True)
