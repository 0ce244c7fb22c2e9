"""Runs a compiler on a second core, while Python gets the next piece of work ready on the first."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from glasswork.runtime.gil import quick_handovers

T = TypeVar("T")


def overlapped(native: Callable[[], T], meanwhile: Callable[[], object]) -> T:
    """The result of `native`. Both have ended when it returns or raises, so neither can spoil a timing."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(native())
        except Exception as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, name="glasswork-candidate")
    with quick_handovers():
        thread.start()
        try:
            meanwhile()
        finally:
            thread.join()
    return result.result()
