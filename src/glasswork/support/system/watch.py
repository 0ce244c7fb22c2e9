"""Asks Linux whether anything has written to an open file, which its timestamps cannot always tell.

Each watch fires once and then lapses, so a watch that still exists has seen no write. Events are never read,
which lets a parent and its forked children ask independently.

A write through a mapping makes no event. But a mapping keeps its file open for writing, so the writer has
either closed the file since, which is an event, or still has it open, which makes Linux refuse a lease.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import signal
import sys
import weakref
from contextlib import suppress
from functools import partial
from itertools import takewhile
from operator import not_

from glasswork.support.system.libc import libc, libc_with_gil

_IN_MODIFY, _IN_CLOSE_WRITE, _IN_ONESHOT = 0x2, 0x8, 0x80000000
_EVENTS = _IN_MODIFY | _IN_CLOSE_WRITE | _IN_ONESHOT
_IN_MEMORY = (0x01021994, 0x858458F6, 0x958458F6)  # the numbers of tmpfs, ramfs and hugetlbfs

# A user may have only 128 inotify instances, so all the files of a process share one for as long as needed.
_instances: weakref.WeakValueDictionary[int, _Instance] = weakref.WeakValueDictionary()


class WriteWatch:
    """A watch on one file, shared by everything in the process that has the file open."""

    def __init__(self, instance: _Instance, number: int) -> None:
        self._instance = instance
        weakref.finalize(self, _remove, instance, number).atexit = False

    def has_seen_a_writer(self, descriptor: int) -> bool:
        """Says whether anything has had the file open for writing since the watch began."""
        # In this order, a writer that closes the file between the two questions is found by the second.
        return _has_writer(descriptor) or self._instance.watch(descriptor) is not self


def watch_writes(descriptor: int) -> WriteWatch | None:
    """Starts to watch an open file. Returns None if there is no watch to be had, or it could miss a write."""
    if sys.platform != "linux":
        return None
    if (instance := _instances.get(os.getpid())) is None:
        if (inotify := libc.inotify_init1(os.O_CLOEXEC)) < 0:
            return None
        instance = _instances[os.getpid()] = _Instance(inotify)
    watch, has_writer = instance.watch(descriptor), _has_writer(descriptor)
    if watch is None or has_writer or (has_writer is None and is_in_memory(descriptor)):
        return None
    if has_writer is None:
        # Once its pages are clean, the next write through any mapping faults, and so moves the timestamps.
        with suppress(OSError):
            os.fdatasync(descriptor)
    return watch


def is_in_memory(descriptor: int) -> bool:
    """Says whether the file has no disk behind it. A write through a mapping may then move no timestamp."""
    status = (ctypes.c_ulong * 32)()  # room for a `struct statfs`, which starts with the file system's number
    return sys.platform == "linux" and libc.fstatfs(descriptor, status) == 0 and status[0] in _IN_MEMORY


def _has_writer(descriptor: int) -> bool | None:
    """Says whether the file is open for writing anywhere. Returns None unless the user may take a lease."""
    try:
        # A lease belongs to an opening of the file, so threads and forks must each have their own.
        with open(f"/proc/self/fd/{descriptor}", "rb", buffering=0) as file:
            # A writer that comes during the lease sends a signal. SIGIO would kill, and SIGURG is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            # That writer waits until the lease ends, and may hold the GIL meanwhile. So both calls are made
            # without letting go of the GIL, and with no bytecode between them at which threads could switch.
            set_lease = partial(libc_with_gil.fcntl, file.fileno(), fcntl.F_SETLEASE)
            if list(takewhile(not_, map(set_lease, (fcntl.F_RDLCK, fcntl.F_UNLCK)))):
                return False
            return ctypes.get_errno() == errno.EAGAIN or None
    except OSError:
        return None


class _Instance:
    def __init__(self, inotify: int) -> None:
        self.inotify, self.owner = inotify, os.getpid()
        self._watches: weakref.WeakValueDictionary[int, WriteWatch] = weakref.WeakValueDictionary()
        weakref.finalize(self, os.close, inotify).atexit = False

    def watch(self, descriptor: int) -> WriteWatch | None:
        """Returns the file's watch, which is a new one if the last has fired."""
        number = libc.inotify_add_watch(self.inotify, b"/proc/self/fd/%d" % descriptor, _EVENTS)
        if number < 0:
            return None
        if (watch := self._watches.get(number)) is None:
            watch = self._watches[number] = WriteWatch(self, number)
        return watch


def _remove(instance: _Instance, number: int) -> None:
    if instance.owner == os.getpid():  # A forked child must leave its parent's watches alone.
        libc.inotify_rm_watch(instance.inotify, number)
