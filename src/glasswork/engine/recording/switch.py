"""Switches recording on, and finds out whether it is. While it is off, none of `glasswork.trace` is loaded.

What the `trace` option names is recorded from its first use until the process ends. A `record` block takes
precedence, and also takes in what other threads do meanwhile.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from glasswork.engine.options import SPECS, Options
from glasswork.errors import OptionError
from glasswork.ir.choices import Choices, Json
from glasswork.program.journal import SILENT, Journal, Origin
from glasswork.program.program import Program
from glasswork.support.cache import Cache
from glasswork.support.lock import compiling

if TYPE_CHECKING:
    from glasswork.engine.recording.journal import TraceJournal
    from glasswork.engine.recording.recorder import Recorder
    from glasswork.trace.model import Compilation

_blocks: list[Recorder] = []  # those of the open `record` blocks in all threads, the latest last
_own_block: ContextVar[Recorder | None] = ContextVar("glasswork.record", default=None)
_by_option: dict[Path, Recorder] = {}  # by the path as it was given, and as an absolute one


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes a trace of all that is compiled or run inside the block, for `glasswork view` and `diff`.

    `path` is a file, which is replaced, or a folder, which gets a new one.
    """
    from glasswork.engine.recording.recorder import Recorder

    try:
        checked = SPECS["trace"].parse(path)
    except OptionError as error:
        raise OptionError(f"record: {error}") from None
    assert isinstance(checked, Path)
    recorder = Recorder(checked)
    _blocks.append(recorder)
    token = _own_block.set(recorder)
    try:
        yield
    except Exception as error:
        recorder.note(f"The recording ended with {type(error).__name__}: {error}")
        raise
    finally:
        _own_block.reset(token)
        _blocks.remove(recorder)
        recorder.close()


def find_recorder(options: Options) -> Recorder | None:
    if _blocks and (blocks := _blocks.copy()):
        return own if (own := _own_block.get()) in blocks else blocks[-1]
    if options.trace is None:
        return None
    return _by_option.get(options.trace) or _open(options.trace)


def _open(path: Path) -> Recorder:
    from glasswork.engine.recording.recorder import Recorder

    with compiling:
        if (absolute := Path(os.path.realpath(path))) not in _by_option:
            _by_option[absolute] = Recorder(path)
        return _by_option.setdefault(path, _by_option[absolute])


def open_journal(options: Options, origin: Origin) -> Journal:
    """For a compilation that is about to begin."""
    recorder = find_recorder(options)
    if recorder is None or recorder.is_stopped:
        return SILENT
    from glasswork.engine.recording.journal import TraceJournal

    return TraceJournal(recorder, options, origin)


class Witness:
    """Links a program's runs to whatever is recording at the time.

    A program that came from the cache, or is older than the recording, is not in the trace. `compile_again`
    then takes it through the compiler under the same choices, with a journal open.
    """

    def __init__(self, options: Options, program: Program, compile_again: Callable[[], Program]) -> None:
        self._options, self._program, self._compile_again = options, program, compile_again

    def journal(self) -> TraceJournal | None:
        """The one that holds the program. None if nothing is recording."""
        if not _blocks and self._options.trace is None:  # All that a call pays while recording is off.
            return None
        recorder = find_recorder(self._options)
        if recorder is None or recorder.is_stopped:
            return None
        if self._program not in recorder.journals:
            with compiling:
                if self._program not in recorder.journals:
                    twin = self._compile_again()
                    if twin in recorder.journals:  # or else the block has just ended
                        recorder.journals[self._program] = recorder.journals[twin]
        return recorder.journals.get(self._program)


def record_search(options: Options, layer: str, nodes: Sequence[Mapping[str, Json]]) -> None:
    """Takes a finished search, as `Tree.to_json` gives it."""
    if recorder := find_recorder(options):
        recorder.search(layer, nodes)


def compile_again(compilation: Compilation, cache: Cache) -> Program:
    """Takes a recorded graph through today's compiler, as it was asked for then. A `record` block sees it."""
    from glasswork.compiler.pipeline import compile_graph

    request = compilation.request
    subject, sizes = request.subject, compilation.plan.sizes if compilation.plan else {}
    graph = compilation.graph.to_ir(subject.name)
    choices = Choices(request.forced, request.disabled, request.seed, request.tuned, request.defaults)
    options = Options(device=str(request.options.get("device", "cpu")), disable=choices.disabled, tuned=False)
    journal = open_journal(options, Origin(subject.name, subject.path, subject.hash, sizes))
    return compile_graph(graph, request.target, choices, cache, donated=request.donated, journal=journal)
