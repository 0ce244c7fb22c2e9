"""Writes one trace file, for any number of threads.

Once it is open, nothing here fails: a full disk, or a trace that has reached its limit, ends the recording
with a warning, and the program goes on. The child of a `fork` writes a file of its own.

An earlier trace stays until there is something to record, so a slip that stops a command does not cost it.
"""

from __future__ import annotations

import os
import platform
import sys
import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from glasswork.devices.cpu.llvm import LLVM_VERSION
from glasswork.errors import OptionError
from glasswork.ir.choices import Json
from glasswork.program.program import Program
from glasswork.support.console import warn
from glasswork.support.files import PendingFile, drafting, replacing
from glasswork.support.outputs import check_kind
from glasswork.support.system.threads import on_fork
from glasswork.trace import file
from glasswork.trace.model import Search, Trial
from glasswork.trace.records import Header, Note, from_json, to_line
from glasswork.version import __version__

_recorders: WeakSet[Recorder] = WeakSet()


class Recorder:
    def __init__(self, path: Path) -> None:
        self._is_folder = file.is_folder(path)
        self._given = path.absolute()
        self._reset()
        self._is_forked = False
        # A bare descriptor has no buffer for a fork to copy, and may stay open until the process ends.
        self._file: int | None = None
        check_kind(path, file.TRACE)
        try:
            if path.is_file():
                with drafting(path, PendingFile.discard):  # This only finds out whether it can be replaced.
                    pass
            else:
                self._file = self._create()
        except OSError as error:
            raise OptionError(f"{path}: the trace cannot be written: {error.strerror}.") from None
        _recorders.add(self)

    def write(self, record: object) -> None:
        self._write(to_line(record))

    def _write(self, line: str | None) -> None:
        """Appends a line. With no line, it only makes sure that the file exists."""
        with self._lock:
            if self.is_stopped:
                return
            try:
                if self._file is None:
                    self._file = self._create()
                if line is None:
                    return
                self._written += len(line)
                if self._written <= file.MOST_BYTES:
                    _append(self._file, line)
                    return
                reason = f"it has reached {file.MOST_BYTES >> 20} MB before compression"
                _append(self._file, to_line(Note(f"Recording stopped early: {reason}.")))
            except OSError as error:
                reason = str(error.strerror)
            self.close()
        warn(f"{self._given}: nothing more is recorded in the trace: {reason}.")

    def note(self, text: str) -> None:
        self.write(Note(text))

    def search(self, layer: str, nodes: Sequence[Mapping[str, Json]], *, is_earlier: bool = False) -> int:
        """Writes a search unless the trace has it already, and returns its number."""
        search = from_json(Search, {"layer": layer, "trials": list(nodes), "is_earlier": is_earlier})
        with self._lock:
            if search.trials not in self._searches:
                self._searches[search.trials] = len(self._searches)
                self.write(search)
            return self._searches[search.trials]

    def is_first(self, thing: Hashable) -> bool:
        """Returns whether it is asked about this for the first time."""
        with self._lock:
            is_first = thing not in self._seen
            self._seen.add(thing)
        return is_first

    def finish(self, error: Exception | None) -> None:
        """Ends a `record` block, whose trace is empty if it did nothing and succeeded."""
        if error is None and not self._is_forked:
            self._write(None)
        elif error is not None and self._file is not None:
            self.note(f"The recording ended with {type(error).__name__}: {error}")

    def close(self) -> None:
        with self._lock:
            self.is_stopped = True
            self._close_file()

    def _close_file(self) -> None:
        descriptor, self._file = self._file, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _reset(self) -> None:
        self.epoch, self._began = time.monotonic(), datetime.now(UTC)
        self.numbers = count()  # of compilations
        self.journals: WeakKeyDictionary[Program, Any] = WeakKeyDictionary()  # the journal of each
        self.is_stopped = False
        self._lock: threading.RLock = threading.RLock()
        self._seen: set[Hashable] = set()
        self._searches: dict[tuple[Trial, ...], int] = {}
        self._written = 0

    def _create(self) -> int:
        path, now = self._given, self._began
        if self._is_folder:
            path.mkdir(parents=True, exist_ok=True)
            # Containers that share a folder also share process ids.
            path /= f"{now:%Y%m%d-%H%M%S}-{os.getpid()}-{os.urandom(3).hex()}{file.SUFFIX}"
        elif self._is_forked and path.is_file():
            path = path.with_stem(f"{path.stem}-{os.getpid()}")
        # A new file, held by its descriptor: of two processes that are given one name, the later one has it.
        with replacing(path) as draft:
            _append(draft.fileno(), to_line(_header(now)))
            return os.dup(draft.fileno())

    def _leave_to_parent(self) -> None:
        is_stopped = self.is_stopped
        self._reset()  # Another thread may have held the lock.
        self._close_file()
        self.is_stopped, self._is_forked = is_stopped, True


def _append(descriptor: int, line: str) -> None:
    data = file.pack(line)
    while data:
        data = data[os.write(descriptor, data) :]


def _header(now: datetime) -> Header:
    versions = {"glasswork": __version__, "python": platform.python_version()}
    versions |= {"llvm": str(LLVM_VERSION), "numpy": np.__version__}
    # Not the arguments, which may hold secrets.
    program = os.path.basename(sys.argv[0]) if sys.argv else ""
    machine = f"{platform.system()} {platform.machine()}"
    return Header(file.FORMAT, file.VERSION, versions, machine, program, now.isoformat(timespec="seconds"))


def _after_fork() -> None:
    for recorder in _recorders:
        recorder._leave_to_parent()


on_fork(after_in_child=_after_fork)
