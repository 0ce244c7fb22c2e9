"""Defines the tables that an export fills in, and that the runtime reads.

A call has a list of words, its *values*. It starts with the addresses and sizes that the call is given, and
a plan's operations append all that follows from them: task counts, buffers' places and outputs' shapes.
The driver takes each kernel's arguments from the same list. A `Value` is a position in it.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Any, TypeAlias

from glasswork.export.native.language import Symbol, record

Value: TypeAlias = int

# The first values are the addresses of the weights, the arena, a random operator's seed, and the two tensors
# that guard a scatter into a state. passes/caches.py explains those.
WEIGHTS, ARENA, DRAWS, FREE_ROWS, ASKED_ROWS, FIRST_PORT = range(6)
HEADER_WORDS = 8  # of a file of weights: what kind of file it is, and then a hash of the rest


class ResultCode(IntEnum):
    OK = 0
    ARGUMENT = 1
    SHAPE = 2
    INDEX = 3
    WEIGHTS = 4
    MEMORY = 5
    CPU = 6


class Opcode(IntEnum):
    CONSTANT = 0  # Its left operand is the number itself.
    ADD = 1
    MULTIPLY = 2
    QUOTIENT = 3
    REMAINDER = 4
    MAXIMUM = 5
    OR_ELSE = 6  # the left operand if it is positive, and otherwise the right


@record
class PortTable:
    """Describes an input, an output or a tensor of the state."""

    name: str
    rank: int
    item_bytes: int
    address: Value  # That of the next contents follows it, for a tensor of the state.
    start: int  # of its axes, among those of all the inputs, all the outputs or the whole state
    accepted: str  # an input's range of shapes, for messages


@record
class CheckTable:
    name: str  # of the layer
    extent: Value


@record
class StepTable:
    kernel: Symbol
    tasks: Value
    arguments: list[int]  # pairs of a value and an offset
    checks: list[CheckTable]  # by failure code, from 1


@record
class PlanTable:
    operations: list[int]  # triples of an opcode and two values
    conditions: list[int]  # triples of a value, its least and its most
    steps: list[StepTable]
    most_tasks: Value
    arena_bytes: Value
    scratch_bytes: Value  # for each thread
    output_sizes: list[Value]
    # A state's tensor has sizes, and lies in the corner of a buffer that has *rooms*, which may be larger.
    wanted_rooms: list[Value]
    next_sizes: list[Value]
    next_rooms: list[Value]
    is_replaced: list[int]  # for each tensor: whether the call writes a new buffer
    samples: Value  # of a scatter into the state, or 0
    asked_rows: Value  # by each sample
    filled_rows: Value  # before the call


@record
class FeatureTable:
    """Says where a CPU reports that it has some instructions."""

    name: str
    leaf: int  # of x86's cpuid, or the key in Linux's auxiliary vector on Arm
    subleaf: int
    register: int
    bit: int
    enabled: int  # the bits of x86's XCR0 by which the system says that it saves their registers


@record
class TargetTable:
    name: str
    features: list[FeatureTable]
    plans: list[PlanTable]  # The first whose conditions hold serves a call.
    extents: list[int]  # pairs of an offset in the file and a size. In memory they follow one another.
    weight_bytes: int
    checksum: int


@record
class LibraryTable:
    targets: list[TargetTable]  # the best first
    header: list[int]
    file_bytes: int
    inputs: list[PortTable]
    outputs: list[PortTable]
    kept: list[PortTable]  # the tensors of a state
    lows: list[int]  # of each axis of each input
    highs: list[int]
    first_sizes: list[int]  # of a new state. -1 - k stands for the size of axis k of the inputs.
    # The inputs' sizes are followed by the state's sizes, the state's rooms, and what the plan computes.
    input_sizes: Value
    value_count: int  # the most for any plan, as are the next two
    argument_count: int
    step_count: int
    draws: int  # whether the model has random operators


LIBRARY: Any = Symbol("library", is_own=True)
