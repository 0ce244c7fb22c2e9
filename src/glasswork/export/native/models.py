"""Opens and closes a model: it picks the target, reads that target's weights, and lends out arenas.

The weights are copied and checked, not mapped, so nothing that happens to the file later can harm a call.
"""

from __future__ import annotations

from typing import Any

from glasswork.devices.cpu.driver import MAX_THREADS
from glasswork.export.native.language import (
    WORD,
    CInt,
    StaticWords,
    Symbol,
    record,
    record_bytes,
    stack_words,
)
from glasswork.export.native.records import HEADER_WORDS, LIBRARY, ResultCode, TargetTable
from glasswork.export.native.system import (
    MESSAGE,
    MUTEX_WORDS,
    allocate,
    at_fork,
    close_file,
    explain,
    fail,
    free,
    getentropy,
    has_feature,
    lock,
    lseek,
    memcmp,
    open_file,
    pread,
    unlock,
    usable_cores,
    zeros,
)
from glasswork.support.memory import ALIGNMENT


@record
class OpenModel:
    target: TargetTable
    weights: Any
    threads: int
    idle: Any  # the first of the arenas that no call is using
    users: int  # the caller, until it closes the model, and each state
    calls: int  # the number of the next one that draws
    is_seeded: bool


@record
class LentArena:
    """Heads an arena, whose own memory starts a cache line later."""

    following: Any
    nbytes: int


@record
class _Process:
    models: int  # that are open
    knows_forks: int


_MODEL_BYTES = record_bytes(OpenModel)
_PROCESS: Any = StaticWords("process", record_bytes(_Process) // WORD)
_MUTEX = StaticWords("mutex", MUTEX_WORDS)  # It guards that record, and what changes in the models.
_dismiss_workers, _forget_workers = (Symbol(f"{verb}_workers", is_own=True) for verb in ("dismiss", "forget"))

_READ_FLAGS = 0o2004000  # O_RDONLY, O_CLOEXEC, and O_NONBLOCK so that a pipe is an error and not a wait
_SEEK_END = 2
_PIECE_BYTES = 256 << 10  # A piece is still in the cache when it is checked.


def open_model(path: str, threads: CInt, result: list[Any]) -> int:
    if result:
        result[0] = 0
    if not result or not path:
        return fail(ResultCode.ARGUMENT, "the path of the weights, or the place for the model, is NULL.")
    if threads < 0:
        return fail(ResultCode.ARGUMENT, "expected 0 or more threads, but found %ld.", threads)
    if not (target := _best_target()):
        return ResultCode.CPU
    model: OpenModel = zeros(_MODEL_BYTES)
    if not model:
        return ResultCode.MEMORY
    model.target = target
    model.threads = min(threads or usable_cores(), MAX_THREADS)
    model.users = 1
    lock(_MUTEX)
    _PROCESS.models += 1
    is_first = not _PROCESS.knows_forks
    _PROCESS.knows_forks = 1
    unlock(_MUTEX)
    if is_first:
        at_fork(_before_fork, _after_fork, _after_fork_in_child)
    if code := _load_weights(model, path):
        close_model(model)
        return code
    result[0] = model
    return ResultCode.OK


def close_model(model: OpenModel) -> None:
    """Frees the model once it has no user. The library's threads end with its last model."""
    if not model:
        return
    lock(_MUTEX)
    model.users -= 1
    if not model.users:
        while arena := model.idle:
            model.idle = arena.following
            free(arena)
        free(model.weights)
        free(model)
        _PROCESS.models -= 1
        if not _PROCESS.models:
            _dismiss_workers()
    unlock(_MUTEX)


def add_user(model: OpenModel) -> None:
    lock(_MUTEX)
    model.users += 1
    unlock(_MUTEX)


def set_seed(model: OpenModel, seed: int) -> int:
    if not model:
        return fail(ResultCode.ARGUMENT, "the model is NULL.")
    if seed < 0:
        return fail(ResultCode.ARGUMENT, "expected a seed of 0 or more, but found %ld.", seed)
    lock(_MUTEX)
    model.calls = seed
    model.is_seeded = True
    unlock(_MUTEX)
    return ResultCode.OK


def next_seed(model: OpenModel, seed: list[int]) -> list[int]:
    """Fills in a call's two words for its random operators, as `engine/draws.py` does, and returns them."""
    lock(_MUTEX)
    seed[0] = model.calls  # This also serves where the system has no randomness to give.
    seed[1] = model.calls
    model.calls += 1
    if not model.is_seeded:
        getentropy(seed, WORD)
    unlock(_MUTEX)
    return seed


def target_name(model: OpenModel) -> str:
    return model.target.name if model else ""


def last_message() -> Any:
    return MESSAGE


def lease_arena(model: OpenModel, nbytes: int) -> Any:
    """Returns an idle arena, or null. One that is too small is freed before a larger one is allocated."""
    lock(_MUTEX)
    if arena := model.idle:
        model.idle = arena.following
    unlock(_MUTEX)
    if not arena or arena.nbytes < nbytes:
        free(arena)
        nbytes += nbytes // 8  # A length that grows in every call should not need a new one each time.
        if arena := allocate(ALIGNMENT + nbytes):
            arena.nbytes = nbytes
    return arena


def return_arena(model: OpenModel, arena: LentArena) -> None:
    lock(_MUTEX)
    arena.following = model.idle
    model.idle = arena
    unlock(_MUTEX)


def scramble(word: Any, position: Any) -> Any:
    """Returns a word's term in the checksum. The exporter calls this too, on arrays of uint64."""
    product = (word ^ position * 0x2545F4914F6CDD1D) * 0x5851F42D4C957F2D
    return product ^ product >> 32


def _best_target() -> Any:
    """Returns the first target that this CPU can run, or null after leaving a message."""
    for target in LIBRARY.targets:
        if not _lacking(target):
            return target
    fail(ResultCode.CPU, "this CPU fits no target of the library:")
    for target in LIBRARY.targets:
        explain(" %s needs %s.", target.name, _lacking(target))
    return 0


def _lacking(target: TargetTable) -> Any:
    for feature in target.features:
        if not has_feature(feature):
            return feature.name
    return 0


def _load_weights(model: OpenModel, path: str) -> int:
    if (file := open_file(path, _READ_FLAGS)) < 0:
        return fail(ResultCode.WEIGHTS, "%.900s: the weights cannot be opened: %m.", path)
    code = _check_header(file, path) or _read_extents(model, file, path)
    close_file(file)
    return code


def _check_header(file: int, path: str) -> int:
    header = stack_words(HEADER_WORDS)
    if (nbytes := pread(file, header, WORD * HEADER_WORDS, 0)) < 0:
        return fail(ResultCode.WEIGHTS, "%.900s: the weights cannot be read: %m.", path)
    if nbytes < WORD * HEADER_WORDS or header[0] != LIBRARY.header[0]:
        return fail(
            ResultCode.WEIGHTS, "%.900s: this is not a file of weights from `glasswork export`.", path
        )
    if memcmp(header, LIBRARY.header, WORD * HEADER_WORDS):
        return fail(ResultCode.WEIGHTS, "%.900s: these weights are from another export, or damaged.", path)
    if (nbytes := lseek(file, 0, _SEEK_END)) != LIBRARY.file_bytes:
        damage = "%.900s: the weights are damaged: the file has %ld bytes, and should have %ld."
        return fail(ResultCode.WEIGHTS, damage, path, nbytes, LIBRARY.file_bytes)
    return ResultCode.OK


def _read_extents(model: OpenModel, file: int, path: str) -> int:
    extents = model.target.extents
    model.weights = allocate(model.target.weight_bytes)
    if not model.weights:
        return ResultCode.MEMORY
    filled = 0
    checksum = 0
    for k in range(0, len(extents), 2):
        for start in range(0, extents[k + 1], _PIECE_BYTES):
            nbytes = min(_PIECE_BYTES, extents[k + 1] - start)
            if not _read_fully(file, model.weights + filled, nbytes, extents[k] + start):
                return fail(ResultCode.WEIGHTS, "%.900s: the weights cannot be read to their end.", path)
            checksum += _checksum(model.weights, filled // WORD, (filled + nbytes) // WORD)
            filled += nbytes
    if checksum != model.target.checksum:
        return fail(ResultCode.WEIGHTS, "%.900s: the weights are damaged: their checksum is wrong.", path)
    return ResultCode.OK


def _read_fully(file: int, memory: int, nbytes: int, offset: int) -> bool:
    done = 0
    while done < nbytes and (got := pread(file, memory + done, nbytes - done, offset + done)) > 0:
        done += got
    return done == nbytes


def _checksum(words: list[int], start: int, end: int) -> int:
    total = 0
    for position in range(start, end):
        total += scramble(words[position], position)
    return total


def _before_fork() -> None:
    lock(_MUTEX)


def _after_fork() -> None:
    unlock(_MUTEX)


def _after_fork_in_child() -> None:
    _forget_workers()
    unlock(_MUTEX)
