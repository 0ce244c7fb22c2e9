"""Switches recording on, and finds out whether it is. While it is off, none of `glasswork.trace` is loaded.

What the `trace` option names is recorded from its first use until the process ends. A `record` block takes
precedence, and also takes in what other threads do meanwhile.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from glasswork.engine.options import SPECS, Options
from glasswork.errors import OptionError
from glasswork.ir.choices import Json
from glasswork.program.observing import Origin
from glasswork.program.program import Program
from glasswork.support.lock import compiling

if TYPE_CHECKING:
    from glasswork.compiler.journal import Journal
    from glasswork.engine.recording.journal import TraceJournal
    from glasswork.engine.recording.recorder import Recorder
    from glasswork.trace.trade import Trade
    from glasswork.trace.tuning import TuningReport

open_blocks: list[Recorder] = []  # those of the open `record` blocks in all threads, the latest last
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
    open_blocks.append(recorder)
    token = _own_block.set(recorder)
    try:
        yield
    except Exception as error:
        recorder.finish(error)
        raise
    else:
        recorder.finish(None)
    finally:
        _own_block.reset(token)
        open_blocks.remove(recorder)
        recorder.close()


def is_recording() -> bool:
    """Tells whether any model of this process may be writing a trace."""
    return bool(open_blocks or _by_option)


def recording_call() -> AbstractContextManager[None]:
    """Returns a block whose runs are the segments of one call."""
    from glasswork.engine.recording.runs import one_call

    return one_call()


def find_recorder(options: Options) -> Recorder | None:
    if open_blocks and (blocks := open_blocks.copy()):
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
    """Returns the journal for a compilation that is about to begin."""
    from glasswork.compiler.journal import SILENT

    recorder = find_recorder(options)
    if recorder is None or recorder.is_stopped:
        return SILENT
    from glasswork.engine.recording.journal import TraceJournal

    return TraceJournal(recorder, options, origin)


def find_journal(options: Options, program: Program, recompile: Callable[[], Program]) -> TraceJournal | None:
    """Returns the journal that holds the program in the current trace, or None if nothing is recording.

    A program that came from the cache, or is older than the recording, is not in the trace yet. `recompile`
    then takes it through the compiler under the same choices, with a journal open.
    """
    recorder = find_recorder(options)
    if recorder is None or recorder.is_stopped:
        return None
    if program not in recorder.journals:
        with compiling:
            # The twin is not among the journals if the block has just ended.
            if program not in recorder.journals and (twin := recompile()) in recorder.journals:
                recorder.journals[program] = recorder.journals[twin]
    journal: TraceJournal | None = recorder.journals.get(program)
    return journal


def record_profile(
    options: Options, program: Program, sizes: Mapping[str, int], seconds: Sequence[float]
) -> None:
    """Takes the steps' times that `--profile` reports."""
    if (recorder := find_recorder(options)) and program in recorder.journals:
        recorder.journals[program].runs.profile(sizes, seconds)


def record_search(options: Options, layer: str, nodes: Sequence[Mapping[str, Json]]) -> int | None:
    """Takes a finished search, as `Tree.to_json` gives it, and returns its number in the trace."""
    recorder = find_recorder(options)
    return recorder.search(layer, nodes) if recorder else None


def record_result(options: Options, result: TuningReport | Trade) -> None:
    if recorder := find_recorder(options):
        recorder.write(result)
