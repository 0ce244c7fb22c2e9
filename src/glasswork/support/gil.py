"""Lets a compiler's thread keep a second core busy while this thread runs Python."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from glasswork.support.system.threads import on_fork

# LLVM needs the GIL back between its dozen calls. At Python's usual 5 ms it would wait longer than it works.
_SWITCH_SECONDS = 1e-4
_HALF_A_TICK = 5e-7  # Python rounds an interval down to microseconds.

_displaced: list[float] = []  # the program's own interval, while ours is in force


@contextmanager
def short_switch_interval() -> Iterator[None]:
    """Shortens the GIL's switch interval. It is process-wide, so only the thread that set it restores it."""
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


def _restore() -> None:
    """Restores the switch interval, unless the program has set another meanwhile."""
    with suppress(IndexError):
        usual = _displaced.pop()
        if math.isclose(sys.getswitchinterval(), _SWITCH_SECONDS):
            sys.setswitchinterval(usual + _HALF_A_TICK)


on_fork(after_in_child=_restore)  # The thread that would do it is not in the child.
