"""What scheduling makes of a graph: kernels in order, over named buffers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from glasswork.ir.types import Type
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.tactic import Tactic
from glasswork.schedule.slots import Check, Slot


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    tactic: Tactic
    slots: tuple[Slot, ...]  # one for each of the kernel's parameters
    layers: tuple[str, ...]  # the anchor's first
    type: Type  # of what it computes
    checks: tuple[Check, ...] = ()  # by code, from 1


@dataclass(frozen=True)
class Call:
    """A step that is a Python function."""

    function: str
    slots: tuple[Slot, ...]  # its arguments, and then its result
    types: tuple[Type, ...]
    layer: str


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step | Call, ...]
    outputs: Mapping[str, Type]
    aliases: Mapping[str, str] = field(default_factory=dict)  # outputs that are donated inputs, changed


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    # How to make each prepared buffer, after those it needs: its bytes, or a plan with it as the one output.
    prepared: Mapping[str, Plan | bytes]
