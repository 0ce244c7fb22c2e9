"""Serves the documents of trace files that may be rewritten while they are on view.

The page asks for `revision` every second, and that is when the files are looked at. While one cannot be read,
its last good contents stay on view.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path

from glasswork.errors import Error
from glasswork.trace.reader import read_trace
from glasswork.view.documents import Answer, Documents, encode


class TraceWatcher:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._lock = paths, threading.Lock()
        self._revision = self._seen = self._stamp()  # before reading, so that no change is missed
        self._documents = self._read()
        self._problem: str | None = None

    def answer(self, path: str) -> Answer:
        if path != "revision":
            return self._documents.answer(path)
        with self._lock:
            self._refresh()
            return Answer(200, encode({"revision": self._revision, "problem": self._problem}))

    def _refresh(self) -> None:
        if (stamp := self._stamp()) == self._seen:
            return
        self._seen = stamp
        try:
            self._documents, self._revision, self._problem = self._read(), stamp, None
        except (Error, OSError) as error:
            self._problem = str(error)

    def _read(self) -> Documents:
        return Documents([read_trace(path) for path in self._paths])

    def _stamp(self) -> str:
        return " ".join(map(stamp, self._paths))


def stamp(path: Path) -> str:
    """Returns a text that changes whenever the file does."""
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"
