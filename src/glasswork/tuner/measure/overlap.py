"""Runs a compiler on a second core, while Python gets the next piece of work ready on the first."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from glasswork.support.gil import short_switch_interval

T = TypeVar("T")


def overlapped(native: Callable[[], T], meanwhile: Callable[[], object]) -> T:
    """Returns the result of `native`. Both have ended by then, so that neither can spoil a timing.

    That holds for Ctrl-C too, after which the best so far is timed. Only a second one does not wait.
    """
    result: Future[T] = Future()

    def run() -> None:
        if not result.set_running_or_notify_cancel():
            return
        try:
            result.set_result(native())
        except BaseException as error:
            result.set_exception(error)

    with short_switch_interval():
        try:
            threading.Thread(target=run, name="glasswork-candidate").start()
            meanwhile()
            return result.result()
        finally:
            if not result.cancel():  # It has begun.
                wait([result])
