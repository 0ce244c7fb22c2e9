"""One trace file that is being written. Any number of threads may write to it.

Once it is open, nothing here fails: a full disk, or a trace that has reached its limit, ends the recording
with a warning, and the program goes on. The child of a `fork` writes a file of its own.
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
from glasswork.support.files import replacing
from glasswork.trace import file
from glasswork.trace.model import Search
from glasswork.trace.records import Header, Note, from_json, to_line
from glasswork.version import __version__

_recorders: WeakSet[Recorder] = WeakSet()


class Recorder:
    def __init__(self, path: Path) -> None:
        self._is_folder = file.is_folder(path)
        self._given = path.absolute()
        self._reset()
        if path.is_file() and path.stat().st_size and not file.is_trace(path):
            raise OptionError(f"{path}: this file is not a trace, and is not replaced. Name another.")
        try:
            # A bare descriptor has no buffer for a fork to copy, and may stay open until the process ends.
            self._file: int | None = self._create(is_forked=False)
        except OSError as error:
            raise OptionError(f"{path}: the trace cannot be written: {error.strerror}.") from None
        _recorders.add(self)

    def write(self, record: object) -> None:
        line = to_line(record)
        with self._lock:
            if self.is_stopped:
                return
            self._written += len(line)
            try:
                if self._file is None:
                    self._file = self._create(is_forked=True)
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

    def search(self, layer: str, nodes: Sequence[Mapping[str, Json]]) -> None:
        search = from_json(Search, {"layer": layer, "trials": list(nodes)})
        if self.is_first(search.trials):
            self.write(search)

    def is_first(self, thing: Hashable) -> bool:
        """Whether it is asked about this for the first time."""
        with self._lock:
            is_first = thing not in self._seen
            self._seen.add(thing)
        return is_first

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
        self.epoch = time.monotonic()
        self.numbers = count()  # of compilations
        self.journals: WeakKeyDictionary[Program, Any] = WeakKeyDictionary()  # the journal of each
        self.is_stopped = False
        self._lock: threading.RLock = threading.RLock()
        self._seen: set[Hashable] = set()
        self._written = 0

    def _create(self, *, is_forked: bool) -> int:
        path, now = self._given, datetime.now(UTC)
        if self._is_folder:
            path.mkdir(parents=True, exist_ok=True)
            # Containers that share a folder also share process ids.
            path /= f"{now:%Y%m%d-%H%M%S}-{os.getpid()}-{os.urandom(3).hex()}{file.SUFFIX}"
        elif is_forked and path.is_file():
            path = path.with_stem(f"{path.stem}-{os.getpid()}")
        # A new file, held by its descriptor: of two processes that are given one name, the later one has it.
        with replacing(path) as draft:
            _append(draft.fileno(), to_line(_header(now)))
            return os.dup(draft.fileno())

    def _leave_to_parent(self) -> None:
        is_stopped = self.is_stopped
        self._reset()  # Another thread may have held the lock.
        self._close_file()
        self.is_stopped = is_stopped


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


os.register_at_fork(after_in_child=_after_fork)
