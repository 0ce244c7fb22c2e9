"""Turns source into binaries on other threads. A compiler needs no GIL, so lowering goes on meanwhile.

Code is cached under its source, so a kernel that two models share is compiled once. Where kernels are
compiled in batches, each has the whole batch's binary, which is stored once.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from functools import cache, partial
from queue import SimpleQueue

from glasswork.compiler.journal import SILENT, Journal
from glasswork.compiler.toolchains import toolchain_for
from glasswork.ir.target import Target
from glasswork.support.cache import Cache, make_key
from glasswork.support.counter import note_compiled
from glasswork.support.system.host import unpinned


class Backend:
    """Compiles on plain threads, because an executor refuses work once the main thread has ended."""

    def __init__(self, target: Target, stored: Cache, journal: Journal = SILENT) -> None:
        self.target, self.toolchain = target, toolchain_for(target)
        self._cache, self._journal = stored, journal
        self._read_binary = cache(partial(stored.get, "code"))
        self._objects: dict[str, bytes] = {}
        self._asked: set[str] = set()
        self._uncounted: set[str] = set()  # what is no kernel
        self._batch: dict[str, str] = {}
        self._jobs: SimpleQueue[Mapping[str, str] | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[str, bytes | Exception]] = SimpleQueue()
        self._is_closed = False
        names = (
            f"glasswork-{self.toolchain.language}{f'-{k}' if k else ''}"
            for k in range(self.toolchain.threads)
        )
        self._threads = [threading.Thread(target=self._serve, name=name) for name in names]

    def __enter__(self) -> Backend:
        try:
            with unpinned():
                for thread in self._threads:
                    thread.start()
        except BaseException:  # After Ctrl-C, say, a thread that waits for work would keep the process alive.
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        for _thread in self._threads:
            self._jobs.put(None)
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()

    def key(self, source: str) -> str:
        """Returns the key under which `finish` gives the code."""
        return make_key(source, self.target.triple, self.target.name, self.target.cpu, self.target.features)

    def submit(self, source: str, *, is_kernel: bool) -> str:
        key = self.key(source)
        if key not in self._asked:
            self._asked.add(key)
            if not is_kernel:
                self._uncounted.add(key)
            if (code := self._find(key, source)) is not None:
                self._objects[key] = code
            else:
                self._batch[key] = source
                if len(self._batch) == self.toolchain.batch:
                    self._send_batch()
        return key

    def count_waiting(self) -> int:
        return len(self._asked) - len(self._objects) - self._results.qsize()

    def finish(self, report: Callable[[], None]) -> dict[str, bytes]:
        self._send_batch()
        while len(self._objects) < len(self._asked):
            key, result = self._results.get()
            if isinstance(result, Exception):
                raise result
            self._objects[key] = result
            report()
        return self._objects

    def _send_batch(self) -> None:
        if self._batch:
            self._jobs.put(self._batch)
            self._batch = {}

    def _find(self, key: str, source: str) -> bytes | None:
        """Returns the code for a source, if it needs no compiling."""
        name = self._cache.get("batches", key) if self.toolchain.batch > 1 else None
        return self._read_binary(key if name is None else name.decode())

    def _serve(self) -> None:
        while (sources := self._jobs.get()) and not self._is_closed:
            result: bytes | Exception
            try:
                result = self._compile(sources)
            except Exception as error:
                result = error
            for key in sources:
                self._results.put((key, result))

    def _compile(self, sources: Mapping[str, str]) -> bytes:
        """Compiles and caches a batch. Its binary has a key of its own, which each kernel's entry holds."""
        is_batch = len(sources) > 1
        name = make_key(*sources) if is_batch else next(iter(sources))
        with self._journal.phase(self.toolchain.language, code=name):
            code = self.toolchain.compile(sources)
        self._cache.put("code", name, code)
        for key in sources:
            if self.toolchain.batch > 1:
                self._cache.put("batches", key, name.encode())
            if key not in self._uncounted:
                note_compiled()
        return code
