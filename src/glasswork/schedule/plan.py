"""Defines what scheduling makes of a graph: kernels in order, over named buffers."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from glasswork.ir.choices import Question
from glasswork.ir.devices import OWN
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.ir.target import Target
from glasswork.ir.types import Type
from glasswork.kernel.kernel import Kernel, Role
from glasswork.kernel.packing import with_all_axes_shared
from glasswork.kernel.tactic import Tactic
from glasswork.kernel.text import format_kernel
from glasswork.program.program import CopyStep, CustomStep
from glasswork.program.slots import Check, Slot, Stored
from glasswork.support.memo import kernel_memo


@kernel_memo
def hash_kernel(kernel: Kernel) -> str:
    """Returns the hash that a tactic is kept under. It leaves out symbols' bounds, as tactics do."""
    return hashlib.sha256(format_kernel(kernel).encode()).hexdigest()[:32]


@kernel_memo
def hash_packing(kernel: Kernel) -> str:
    """Returns a hash of what a copy does, however the kernel that it serves names and splits its axes."""
    return hash_kernel(with_all_axes_shared(kernel))


class StepOrigin(NamedTuple):
    """Holds what it takes to try a step under another tactic."""

    question: Question
    kernel: Kernel  # before its weights were packed
    nbytes: tuple[Dim, ...]  # of each of its parameters


class StageCredit(NamedTuple):
    """Says which layers a stage computes, and which of them each of its operations belongs to."""

    layers: tuple[str, ...]  # the anchor's first
    roots: Sequence[Node]  # of the same form as the stage's reduced expressions and value, with other loads
    operations: Mapping[Node, str]  # those under the roots


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    tactic: Tactic
    slots: tuple[Slot, ...]  # one for each of the kernel's parameters
    layers: tuple[str, ...]  # the anchor's first
    type: Type  # of what it computes
    checks: tuple[Check, ...] = ()  # by code, from 1
    origin: StepOrigin | None = field(default=None, compare=False)  # None if there was no tactic to choose
    stored: tuple[Stored, ...] = ()  # as `KernelStep` has them
    credits: tuple[StageCredit, ...] = field(default=(), compare=False)
    device: str = OWN

    @property
    def written(self) -> tuple[Slot, ...]:
        pairs = zip(self.slots, self.kernel.parameters, strict=True)
        return tuple(slot for slot, buffer in pairs if buffer.role is Role.OUTPUT)


AnyStep: TypeAlias = Step | CustomStep | CopyStep


@dataclass(frozen=True)
class Plan:
    steps: tuple[AnyStep, ...]
    outputs: Mapping[str, Type]
    aliases: Mapping[str, str] = field(default_factory=dict)  # outputs that are donated inputs, changed
    image: tuple[int, int] | None = None  # the width and height, if its one output is kept as an image


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    # How to make each prepared buffer, after those it needs: its bytes, or a plan with it as the one output.
    prepared: Mapping[str, Plan | bytes]
    targets: Mapping[str, Target] = field(default_factory=dict)  # by device, if its steps name theirs
