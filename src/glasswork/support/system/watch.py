"""Asks Linux whether anything has written to an open file, which its timestamps cannot always tell.

Each watch fires once and then lapses, so a watch that still exists has seen no write. Events are never read,
which lets a parent and its forked children ask independently.
"""

from __future__ import annotations

import os
import sys
import weakref

from glasswork.support.system.libc import libc

_IN_MODIFY, _IN_ONESHOT = 0x2, 0x80000000
_EVENTS = _IN_MODIFY | _IN_ONESHOT

# A user may have only 128 inotify instances, so all the files of a process share one for as long as needed.
_instances: weakref.WeakValueDictionary[int, _Instance] = weakref.WeakValueDictionary()


class WriteWatch:
    """A watch on one file, shared by everything in the process that has the file open."""

    def __init__(self, instance: _Instance, number: int) -> None:
        self._instance = instance
        weakref.finalize(self, _remove, instance, number).atexit = False

    def has_seen_a_write(self, descriptor: int) -> bool:
        return self._instance.watch(descriptor) is not self


def watch_writes(descriptor: int) -> WriteWatch | None:
    """Starts to watch an open file. Returns None if the system has no watch to give."""
    if sys.platform != "linux":
        return None
    if (instance := _instances.get(os.getpid())) is None:
        if (inotify := libc.inotify_init1(os.O_CLOEXEC)) < 0:
            return None
        instance = _instances[os.getpid()] = _Instance(inotify)
    return instance.watch(descriptor)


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
