"""Adjusts the interpreter for the time of a compilation: how it hands over the GIL, and collects garbage."""

import gc
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from glasswork.support.system.threads import on_fork

# LLVM needs the GIL back between its dozen calls. At Python's usual 5 ms it would wait longer than it works.
_SWITCH_SECONDS = 1e-4
_HALF_A_TICK = 5e-7  # Python rounds an interval down to microseconds.
# The compiler makes millions of small objects. At Python's usual 700, collecting takes a tenth of its time.
_OBJECTS_PER_COLLECTION = 100_000

_displaced: list[float] = []  # the program's own interval, while ours is in force


@contextmanager
def short_switch_interval() -> Iterator[None]:
    """Shortens the GIL's switch interval, so that LLVM's thread keeps a second core busy.

    The interval is process-wide, so only the thread that set it restores it.
    """
    usual = sys.getswitchinterval()
    if usual < 2 * _SWITCH_SECONDS:
        yield
        return
    try:
        _displaced.append(usual)
        sys.setswitchinterval(_SWITCH_SECONDS + _HALF_A_TICK)
        yield
    finally:
        _restore()


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Makes the cycle collector run less often, unless the program has turned it down or off itself."""
    usual, *older = gc.get_threshold()
    if not 0 < usual < _OBJECTS_PER_COLLECTION:
        yield
        return
    try:
        gc.set_threshold(_OBJECTS_PER_COLLECTION, *older)
        yield
    finally:
        if gc.get_threshold() == (_OBJECTS_PER_COLLECTION, *older):
            gc.set_threshold(usual, *older)


def _restore() -> None:
    """Restores the switch interval, unless the program has set another meanwhile."""
    with suppress(IndexError):
        usual = _displaced.pop()
        if math.isclose(sys.getswitchinterval(), _SWITCH_SECONDS):
            sys.setswitchinterval(usual + _HALF_A_TICK)


on_fork(after_in_child=_restore)  # The thread that would do it is not in the child.
