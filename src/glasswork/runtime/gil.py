"""Lets a compiler's thread keep a second core busy while this thread runs Python."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# LLVM needs the GIL back between its dozen calls. At Python's usual 5 ms it would wait longer than it works.
_SWITCH_SECONDS = 1e-4


@contextmanager
def quick_handovers() -> Iterator[None]:
    """The setting is the whole process's, so of several threads only the one that changed it restores it."""
    usual = sys.getswitchinterval()
    if usual < 2 * _SWITCH_SECONDS:
        yield
        return
    try:
        sys.setswitchinterval(_SWITCH_SECONDS)
        yield
    finally:
        sys.setswitchinterval(usual + 5e-7)  # Python rounds it down to microseconds.
