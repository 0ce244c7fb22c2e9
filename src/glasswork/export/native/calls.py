"""Serves one call: it checks the shapes, finds their plan, computes its values and runs the driver.

The caller's tensors are pairs of words: the address of the data, and that of the shape.
"""

from __future__ import annotations

from typing import Any

from glasswork.export.native.language import WORD, Symbol, at, record, record_bytes, stack_words
from glasswork.export.native.models import OpenModel, lease_arena, next_seed, return_arena
from glasswork.export.native.records import (
    ARENA,
    ASKED_ROWS,
    DRAWS,
    FREE_ROWS,
    LIBRARY,
    WEIGHTS,
    Opcode,
    PlanTable,
    PortTable,
    ResultCode,
)
from glasswork.export.native.states import (
    OpenState,
    buffer_bytes,
    close_state,
    copy_locked_state,
    dense_bytes,
    exchange_contents,
    move_tensors,
    open_state,
    replace_buffer,
)
from glasswork.export.native.system import (
    allocate,
    explain,
    fail,
    free,
    lock,
    memcmp,
    memset,
    unlock,
    zeros,
)
from glasswork.support.memory import ALIGNMENT


@record
class _DriverCall:
    """Mirrors driver.ll's %Call. The values follow it, then room for a step's arguments, then the rows."""

    rows: list[Any]
    row_count: int
    participants: int
    scratch: int
    scratch_stride: int
    times: int
    slot_count: int
    steps_started: int
    started_at: int
    deadline: int
    failure_lock: int
    failed_task: int
    failure_code: int
    failure_detail: int
    spans: int
    span_width: int


_CALL_WORDS, _ROW_WORDS = record_bytes(_DriverCall) // WORD, 4
_run_slice = Symbol("run", is_own=True, returns_int=True)
_OVERWRITES = -1  # The call needs rows of the state that are in use, so it has to run on a copy.
_LARGEST = 1 << 53  # No memory is as large, and it can be multiplied by any number of threads.
_SURELY_SMALL = 1 << 26  # The product of two such numbers needs no check.


def model_shapes(model: OpenModel, inputs: list[Any], outputs: list[Any]) -> int:
    return _from_scratch(model, inputs, outputs, False)


def model_run(model: OpenModel, inputs: list[Any], outputs: list[Any]) -> int:
    return _from_scratch(model, inputs, outputs, True)


def state_shapes(state: OpenState, inputs: list[Any], outputs: list[Any]) -> int:
    return _in_turn(state, inputs, outputs, False)


def state_run(state: OpenState, inputs: list[Any], outputs: list[Any]) -> int:
    return _in_turn(state, inputs, outputs, True)


def _from_scratch(model: OpenModel, inputs: list[Any], outputs: list[Any], runs: bool) -> int:
    """Serves a call with a new state, which for most models holds nothing."""
    if not model:
        return fail(ResultCode.ARGUMENT, "the model is NULL.")
    state = stack_words(1)
    code = open_state(model, state) or _in_turn(state[0], inputs, outputs, runs)
    close_state(state[0])
    return code


def _in_turn(state: OpenState, inputs: list[Any], outputs: list[Any], runs: bool) -> int:
    if not state:
        return fail(ResultCode.ARGUMENT, "the state is NULL.")
    if not outputs or (len(LIBRARY.inputs) and not inputs):
        return fail(ResultCode.ARGUMENT, "the array of inputs, or that of outputs, is NULL.")
    words = _CALL_WORDS + LIBRARY.value_count + LIBRARY.argument_count + _ROW_WORDS * LIBRARY.step_count
    if not (call := zeros(WORD * (words + len(LIBRARY.first_sizes)))):
        return ResultCode.MEMORY
    lock(state.mutex)
    code = _serve(state, call, inputs, outputs, runs)
    unlock(state.mutex)
    free(call)
    return code


def _serve(state: OpenState, call: _DriverCall, inputs: list[Any], outputs: list[Any], runs: bool) -> int:
    values = at(call, _CALL_WORDS)
    found = stack_words(1)
    if code := _read_sizes(state, inputs, values) or _find_plan(state.model, values, found):
        return code
    plan: PlanTable = found[0]
    if not runs:
        return _write_shapes(plan, values, outputs)
    code = _take_tensors(plan, values, inputs, outputs) or _step(state, plan, call, False)
    if code == _OVERWRITES:
        copy = stack_words(1)
        if not (code := copy_locked_state(state, copy) or _step(copy[0], plan, call, True)):
            exchange_contents(state, copy[0])
        close_state(copy[0])
    return code


def _step(state: OpenState, plan: PlanTable, call: _DriverCall, may_overwrite: bool) -> int:
    values = at(call, _CALL_WORDS)
    memset(call, 0, WORD * _CALL_WORDS)
    call.rows = at(values, LIBRARY.value_count + LIBRARY.argument_count)
    code = (
        _prepare_state(state, plan, values, at(call.rows, _ROW_WORDS * LIBRARY.step_count))
        or _guard_rows(state, plan, values, may_overwrite)
        or _launch(state.model, plan, call)
        or _note_rows(state, plan, values)
    )
    _conclude_state(state, plan, values, not code)
    return code


# ---- Shapes ----


def _read_sizes(state: OpenState, inputs: list[Any], values: list[int]) -> int:
    sizes = at(values, LIBRARY.input_sizes)
    for k in range(len(LIBRARY.inputs)):
        port = LIBRARY.inputs[k]
        if code := _read_shape(port, inputs[2 * k + 1], sizes):
            return code
    kept = at(sizes, len(LIBRARY.lows))
    axes = len(LIBRARY.first_sizes)
    for k in range(axes):
        first = LIBRARY.first_sizes[k]
        kept[k] = state.sizes[k] if state.has_started else sizes[-1 - first] if first < 0 else first
        kept[axes + k] = state.rooms[k]
    return ResultCode.OK


def _read_shape(port: PortTable, shape: list[int], sizes: list[int]) -> int:
    if port.rank and not shape:
        return fail(ResultCode.ARGUMENT, "the shape of input %s is NULL.", port.name)
    for axis in range(port.rank):
        k = port.start + axis
        sizes[k] = shape[axis]
        if sizes[k] < LIBRARY.lows[k] or sizes[k] > LIBRARY.highs[k]:
            fail(ResultCode.SHAPE, "input %s has the shape ", port.name)
            _explain_shape(port, shape)
            explain(", but the library takes %s.", port.accepted)
            return ResultCode.SHAPE
    return ResultCode.OK


def _find_plan(model: OpenModel, values: list[int], found: list[PlanTable]) -> int:
    for plan in model.target.plans:
        fits = _evaluate(plan, values)
        if _serves(plan, values):
            found[0] = plan
            too_large = "at these sizes a tensor is larger than any memory."
            return ResultCode.OK if fits else fail(ResultCode.MEMORY, too_large)
    fail(ResultCode.SHAPE, "the model does not take these shapes together:")
    for port in LIBRARY.inputs:
        explain(" %s is ", port.name)
        _explain_shape(port, at(values, LIBRARY.input_sizes + port.start))
        explain(".")
    if len(LIBRARY.kept):
        explain(" In the state, %s is ", LIBRARY.kept[0].name)
        _explain_shape(LIBRARY.kept[0], at(values, LIBRARY.input_sizes + len(LIBRARY.lows)))
        explain(".")
    return ResultCode.SHAPE


def _serves(plan: PlanTable, values: list[int]) -> bool:
    for k in range(0, len(plan.conditions), 3):
        value = values[plan.conditions[k]]
        if value < plan.conditions[k + 1] or value > plan.conditions[k + 2]:
            return False
    return True


def _evaluate(plan: PlanTable, values: list[int]) -> bool:
    """Appends the results of the plan's operations to the given values. Returns False if one is too large."""
    result = LIBRARY.input_sizes + len(LIBRARY.lows) + 2 * len(LIBRARY.first_sizes)
    operations = plan.operations
    fits = True
    for k in range(0, len(operations), 3):
        opcode = operations[k]
        value = operations[k + 1]
        if opcode != Opcode.CONSTANT:
            left = values[value]
            right = values[operations[k + 2]]
            value = _operate(opcode, left, right)
            if opcode == Opcode.MULTIPLY:
                fits = fits and _is_small_product(max(left, -left), max(right, -right))
        values[result] = value
        result += 1
    return fits and values[plan.arena_bytes] <= _LARGEST and values[plan.scratch_bytes] <= _LARGEST


def _operate(opcode: int, left: int, right: int) -> int:
    if opcode == Opcode.ADD:
        return left + right
    if opcode == Opcode.MULTIPLY:
        return left * right
    if opcode == Opcode.MAXIMUM:
        return max(left, right)
    if opcode == Opcode.OR_ELSE:
        return left if left > 0 else right
    right = max(right, 1)  # Only sizes that the plan's conditions refuse can make it less.
    return left // right if opcode == Opcode.QUOTIENT else left % right


def _is_small_product(a: int, b: int) -> bool:
    return max(a, b) <= _SURELY_SMALL or a <= _LARGEST // max(b, 1)


def _write_shapes(plan: PlanTable, values: list[int], outputs: list[Any]) -> int:
    for k in range(len(LIBRARY.outputs)):
        port = LIBRARY.outputs[k]
        if port.rank and not outputs[2 * k + 1]:
            return fail(ResultCode.ARGUMENT, "the shape of output %s is NULL.", port.name)
        _gather(values, at(plan.output_sizes, port.start), port.rank, outputs[2 * k + 1])
    return ResultCode.OK


def _gather(values: list[int], wanted: list[int], count: int, result: list[int]) -> None:
    for k in range(count):
        result[k] = values[wanted[k]]


def _explain_shape(port: PortTable, shape: list[int]) -> None:
    if not port.rank:
        explain("scalar")
    for axis in range(port.rank):
        explain("x%ld" if axis else "%ld", shape[axis])


# ---- Running ----


def _take_tensors(plan: PlanTable, values: list[int], inputs: list[Any], outputs: list[Any]) -> int:
    for k in range(len(LIBRARY.inputs)):
        port = LIBRARY.inputs[k]
        values[port.address] = inputs[2 * k]
        if not inputs[2 * k] and dense_bytes(port, inputs[2 * k + 1], 0):
            return fail(ResultCode.ARGUMENT, "the data of input %s is NULL.", port.name)
    for k in range(len(LIBRARY.outputs)):
        port = LIBRARY.outputs[k]
        values[port.address] = outputs[2 * k]
        needed = _output_bytes(plan, values, port)
        if needed and not outputs[2 * k]:
            return fail(ResultCode.ARGUMENT, "the data of output %s is NULL.", port.name)
        if (shape := outputs[2 * k + 1]) and (nbytes := dense_bytes(port, shape, 0)) < needed:
            too_small = "output %s needs %ld bytes, but its shape holds %ld. Ask for the shapes first."
            return fail(ResultCode.SHAPE, too_small, port.name, needed, nbytes)
    return ResultCode.OK


def _output_bytes(plan: PlanTable, values: list[int], port: PortTable) -> int:
    nbytes = port.item_bytes
    for axis in range(port.rank):
        nbytes *= values[plan.output_sizes[port.start + axis]]
    return nbytes


def _refuse_overlaps(plan: PlanTable, values: list[int]) -> int:
    shared = "the data of output %s overlaps that of %s."
    for k in range(len(LIBRARY.outputs)):
        output = LIBRARY.outputs[k]
        start = values[output.address]
        nbytes = _output_bytes(plan, values, output)
        for port in LIBRARY.inputs:
            sizes = at(values, LIBRARY.input_sizes + port.start)
            if _overlap(start, nbytes, values[port.address], dense_bytes(port, sizes, 0)):
                return fail(ResultCode.ARGUMENT, shared, output.name, port.name)
        for earlier in range(k):
            port = LIBRARY.outputs[earlier]
            if _overlap(start, nbytes, values[port.address], _output_bytes(plan, values, port)):
                return fail(ResultCode.ARGUMENT, shared, output.name, port.name)
    return ResultCode.OK


def _overlap(a: int, a_bytes: int, b: int, b_bytes: int) -> bool:
    return max(a, b) < min(a + a_bytes, b + b_bytes)


def _prepare_state(state: OpenState, plan: PlanTable, values: list[int], rooms: list[int]) -> int:
    """Gives the state the rooms that the plan takes, and finds memory for the tensors that it replaces."""
    axes = len(LIBRARY.first_sizes)
    _gather(values, plan.wanted_rooms, axes, rooms)
    is_ready = not axes or (state.is_clean and not memcmp(rooms, state.rooms, WORD * axes))
    if not is_ready and (code := move_tensors(state, state, rooms)):
        return code
    _gather(values, plan.next_rooms, axes, rooms)
    for k in range(len(LIBRARY.kept)):
        port = LIBRARY.kept[k]
        values[port.address] = state.buffers[k]
        if plan.is_replaced[k]:
            values[port.address + 1] = allocate(buffer_bytes(port, rooms))
            if not values[port.address + 1]:
                return ResultCode.MEMORY
    return ResultCode.OK


def _guard_rows(state: OpenState, plan: PlanTable, values: list[Any], may_overwrite: bool) -> int:
    """Gives a plan that scatters into the state the first row that each sample may write to."""
    samples = values[plan.samples]
    if not samples:
        return ResultCode.OK
    if not (first_free := zeros(WORD * samples * (1 + values[plan.asked_rows]))):
        return ResultCode.MEMORY
    is_known = state.sample_count == samples
    for sample in range(0 if may_overwrite else samples):
        first_free[sample] = state.first_free[sample] if is_known else values[plan.filled_rows]
    values[FREE_ROWS] = first_free
    values[ASKED_ROWS] = at(first_free, samples)
    return ResultCode.OK


def _note_rows(state: OpenState, plan: PlanTable, values: list[Any]) -> int:
    """Keeps the row after each sample's last, unless the call asked for one that was not free."""
    count = values[plan.asked_rows]
    samples = values[plan.samples] if count else 0
    first_free = values[FREE_ROWS]
    for sample in range(samples):
        first = first_free[sample]
        for k in range(sample * count, (sample + 1) * count):
            if values[ASKED_ROWS][k] < first:
                return _OVERWRITES
            first_free[sample] = max(first_free[sample], values[ASKED_ROWS][k] + 1)
    values[FREE_ROWS] = state.first_free  # It is freed in the new one's place.
    state.first_free = first_free
    state.sample_count = samples
    return ResultCode.OK


def _conclude_state(state: OpenState, plan: PlanTable, values: list[int], has_run: bool) -> None:
    """Takes a call's results into the state. A call that failed can have changed only its spare rows."""
    for k in range(len(LIBRARY.kept)):
        if buffer := values[LIBRARY.kept[k].address + 1]:
            if has_run:
                replace_buffer(state, k, buffer, buffer)
            else:
                free(buffer)
            values[LIBRARY.kept[k].address + 1] = 0
    free(values[FREE_ROWS])
    values[FREE_ROWS] = 0
    state.is_clean = has_run
    if has_run:
        _gather(values, plan.next_sizes, len(LIBRARY.first_sizes), state.sizes)
        _gather(values, plan.next_rooms, len(LIBRARY.first_sizes), state.rooms)
        state.has_started = True


def _launch(model: OpenModel, plan: PlanTable, call: _DriverCall) -> int:
    values = at(call, _CALL_WORDS)
    call.participants = max(1, min(model.threads, values[plan.most_tasks]))
    call.scratch_stride = values[plan.scratch_bytes]
    if not (arena := lease_arena(model, values[plan.arena_bytes] + call.participants * call.scratch_stride)):
        return ResultCode.MEMORY
    values[WEIGHTS] = model.weights
    values[ARENA] = arena + ALIGNMENT
    values[DRAWS] = next_seed(model, stack_words(2)) if LIBRARY.draws else 0
    _evaluate(plan, values)  # This time the buffers' addresses come out right.
    code = _refuse_overlaps(plan, values) or _drive(plan, values, call)
    return_arena(model, arena)
    return code


def _drive(plan: PlanTable, values: list[int], call: _DriverCall) -> int:
    call.scratch = values[ARENA] + values[plan.arena_bytes]
    call.slot_count = LIBRARY.value_count
    _fill_rows(plan, values, call)
    while _run_slice(call):
        pass
    if not call.failure_code:
        return ResultCode.OK
    check = plan.steps[call.steps_started - 1].checks[call.failure_code - 1]
    outside = "layer %s: index %ld is out of range for a table of %ld."
    return fail(ResultCode.INDEX, outside, check.name, call.failure_detail, values[check.extent])


def _fill_rows(plan: PlanTable, values: list[int], call: _DriverCall) -> None:
    """Writes a row of driver.ll's %Step for each step."""
    for step in plan.steps:
        row = at(call.rows, _ROW_WORDS * call.row_count)
        row[0] = step.kernel
        row[1] = values[step.tasks]
        row[2] = step.arguments
        row[3] = len(step.arguments) // 2
        call.row_count += 1
