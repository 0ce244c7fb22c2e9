"""Turns source into object code on a second thread. LLVM needs no GIL, so lowering goes on meanwhile.

Object code is cached under its source, so a kernel that two models share is compiled once.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue

from glasswork.devices.cpu.llvm import compile_object
from glasswork.ir.target import Target
from glasswork.runtime.cache import Cache, make_key
from glasswork.runtime.counter import note_compiled
from glasswork.runtime.journal import SILENT, Journal


class Backend:
    """A plain thread, because an executor refuses work once the program's main thread has ended."""

    def __init__(self, target: Target, cache: Cache, journal: Journal = SILENT) -> None:
        self._target, self._cache, self._journal = target, cache, journal
        self._objects: dict[str, bytes] = {}
        self._asked: set[str] = set()
        self._jobs: SimpleQueue[tuple[str, str, bool] | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[str, bytes | Exception]] = SimpleQueue()
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve, name="glasswork-llvm")

    def __enter__(self) -> Backend:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._jobs.put(None)
        self._thread.join()

    def key(self, source: str) -> str:
        """Under which `finish` gives the code."""
        return make_key(source, self._target.triple, self._target.cpu, self._target.features)

    def submit(self, source: str, *, is_kernel: bool) -> str:
        key = self.key(source)
        if key not in self._asked:
            self._asked.add(key)
            self._jobs.put((key, source, is_kernel))
        return key

    def count_waiting(self) -> int:
        return len(self._asked) - len(self._objects) - self._results.qsize()

    def finish(self, report: Callable[[], None]) -> dict[str, bytes]:
        while len(self._objects) < len(self._asked):
            key, result = self._results.get()
            if isinstance(result, Exception):
                raise result
            self._objects[key] = result
            report()
        return self._objects

    def _serve(self) -> None:
        while (job := self._jobs.get()) and not self._is_closed:
            try:
                self._results.put((job[0], self._compile(*job)))
            except Exception as error:
                self._results.put((job[0], error))

    def _compile(self, key: str, source: str, is_kernel: bool) -> bytes:
        code = self._cache.get("code", key)
        if code is None:
            with self._journal.phase("llvm", code=key):
                code = compile_object(source, self._target)
            self._cache.put("code", key, code)
            if is_kernel:
                note_compiled()
        return code
