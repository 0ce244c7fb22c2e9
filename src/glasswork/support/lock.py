"""The lock that is held while a graph is built, compiled or linked. A call with a plan takes it only to
advance the state of the random numbers.

`fork` waits for it. A child therefore inherits none of the locks that such work takes on its way, of
which some are Python's own, like the one on a module that is being imported.
"""

import logging  # noqa: F401
import os
import threading

import glasswork.devices.cpu.llvm  # noqa: F401

compiling = threading.RLock()

# Later hooks run first. The modules above have hooks too, for locks that are taken inside this one.
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
)
