"""The locks that `fork` waits for.

A child therefore inherits none of the locks that compiling takes on its way, of which some are Python's own,
like the one on a module that is being imported.
"""

import logging  # noqa: F401
import threading

from glasswork.support.system.threads import on_fork

# It is held while a graph is built, compiled or linked. A call that has a plan takes it only to advance the
# state of the random numbers.
compiling = threading.RLock()
# One of these is held while LLVM compiles a module. Two threads keep up with the one that lowers kernels.
generating_code = (threading.RLock(), threading.RLock())
# It is held round every other use of LLVM. All of these may be taken inside `compiling`.
using_llvm = threading.RLock()

# Later hooks run first, so an outer lock is registered after an inner one. Those of `logging` are innermost.
for _lock in (using_llvm, *generating_code, compiling):
    on_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
