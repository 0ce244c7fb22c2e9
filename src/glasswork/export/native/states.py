"""Keeps a state's tensors, as `engine/state.py` does: a cache lies in the corner of a zeroed buffer.

All the buffers share one block, which is large enough for huge pages. A tensor that a call replaces gets
memory of its own.
"""

from __future__ import annotations

from typing import Any

from glasswork.export.native.language import FIELD_NUMBERS, NULL, WORD, at, record, record_bytes
from glasswork.export.native.models import OpenModel, add_user, close_model
from glasswork.export.native.records import LIBRARY, PortTable, ResultCode
from glasswork.export.native.system import (
    MUTEX_WORDS,
    allocate,
    fail,
    free,
    lock,
    memcpy,
    memset,
    unlock,
    zeros,
)
from glasswork.support.memory import ALIGNMENT


@record
class OpenState:
    model: OpenModel
    mutex: Any
    block: Any
    first_free: Any  # by sample, the row after those that the last call scattered to; or null
    sample_count: int
    has_started: bool  # Until a call has succeeded, it has no sizes.
    is_clean: bool  # whether the spare rows are known to be zeros
    buffers: list[Any]  # for each tensor
    owned: list[Any]  # the same, or null for one in the block
    sizes: list[int]  # for each axis of each tensor
    rooms: list[int]


_STATE_WORDS = record_bytes(OpenState) // WORD
_CONTENTS_START, _CONTENTS_END = FIELD_NUMBERS["block"], FIELD_NUMBERS["buffers"]


def open_state(model: OpenModel, result: list[Any]) -> int:
    if result:
        result[0] = 0
    if not result or not model:
        return fail(ResultCode.ARGUMENT, "the model, or the place for the state, is NULL.")
    tensors = len(LIBRARY.kept)
    axes = len(LIBRARY.first_sizes)
    state: OpenState = zeros(WORD * (_STATE_WORDS + MUTEX_WORDS + 2 * tensors + 2 * axes))
    if not state:
        return ResultCode.MEMORY
    add_user(model)
    state.model = model
    state.mutex = at(state, _STATE_WORDS)
    state.buffers = at(state.mutex, MUTEX_WORDS)
    state.owned = at(state.buffers, tensors)
    state.sizes = at(state.owned, tensors)
    state.rooms = at(state.sizes, axes)
    result[0] = state
    return ResultCode.OK


def copy_state(state: OpenState, result: list[Any]) -> int:
    if not state:
        return open_state(NULL, result)
    lock(state.mutex)
    code = copy_locked_state(state, result)
    unlock(state.mutex)
    return code


def copy_locked_state(state: OpenState, result: list[Any]) -> int:
    if (code := open_state(state.model, result)) or not state.has_started:
        return code
    copy: OpenState = result[0]
    copy.first_free = zeros(WORD * state.sample_count + 1)
    if not copy.first_free or move_tensors(state, copy, state.rooms):
        close_state(copy)
        result[0] = 0
        return ResultCode.MEMORY
    copy.sample_count = state.sample_count
    for sample in range(state.sample_count):
        copy.first_free[sample] = state.first_free[sample]
    memcpy(copy.sizes, state.sizes, WORD * len(LIBRARY.first_sizes))
    copy.has_started = True
    return ResultCode.OK


def exchange_contents(a: Any, b: Any) -> None:
    """Swaps the fields from `block` to `is_clean`, and what the four lists hold."""
    _swap(at(a, _CONTENTS_START), at(b, _CONTENTS_START), _CONTENTS_END - _CONTENTS_START)
    _swap(a.buffers, b.buffers, 2 * len(LIBRARY.kept) + 2 * len(LIBRARY.first_sizes))


def _swap(a: list[int], b: list[int], count: int) -> None:
    for k in range(count):
        word = a[k]
        a[k] = b[k]
        b[k] = word


def close_state(state: OpenState) -> None:
    if state:
        for k in range(len(LIBRARY.kept)):
            free(state.owned[k])
        free(state.block)
        free(state.first_free)
        close_model(state.model)
        free(state)


def move_tensors(source: OpenState, target: OpenState, rooms: list[int]) -> int:
    """Gives the target new buffers that hold the source's tensors. The two may be one state."""
    total = 0
    for port in LIBRARY.kept:
        total += buffer_bytes(port, rooms)
    if not (block := allocate(total)):
        return ResultCode.MEMORY
    memset(block, 0, total)
    buffer = block
    for k in range(len(LIBRARY.kept)):
        port = LIBRARY.kept[k]
        if source.has_started:
            _copy_corner(port, 0, source, source.buffers[k], rooms, buffer)
        replace_buffer(target, k, buffer, 0)
        buffer += buffer_bytes(port, rooms)
    free(target.block)
    target.block = block
    memcpy(target.rooms, rooms, WORD * len(LIBRARY.first_sizes))
    target.is_clean = True
    return ResultCode.OK


def replace_buffer(state: OpenState, tensor: int, buffer: Any, owned: Any) -> None:
    free(state.owned[tensor])
    state.buffers[tensor] = buffer
    state.owned[tensor] = owned


def buffer_bytes(port: PortTable, rooms: list[int]) -> int:
    return (dense_bytes(port, at(rooms, port.start), 0) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


def dense_bytes(port: PortTable, shape: list[int], first_axis: int) -> int:
    """Returns the bytes of a tensor of this shape, or of its part along the axes from `first_axis` on."""
    nbytes = port.item_bytes
    for axis in range(first_axis, port.rank):
        nbytes *= shape[axis]
    return nbytes


def _copy_corner(port: PortTable, axis: int, state: OpenState, old: int, rooms: list[int], new: int) -> None:
    sizes = at(state.sizes, port.start)
    old_step = dense_bytes(port, at(state.rooms, port.start), axis + 1)
    new_step = dense_bytes(port, at(rooms, port.start), axis + 1)
    if old_step == new_step and new_step == dense_bytes(port, sizes, axis + 1):
        memcpy(new, old, dense_bytes(port, sizes, axis))
    else:
        for k in range(sizes[axis]):
            _copy_corner(port, axis + 1, state, old + k * old_step, rooms, new + k * new_step)
