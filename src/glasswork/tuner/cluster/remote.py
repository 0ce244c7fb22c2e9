"""Runs on a cluster's workers, which describe their machine and search the kernel of an order.

An order holds no weights or inputs. The worker schedules the graph again, and so finds the same kernel.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from glasswork.compiler.pipeline import schedule_graph
from glasswork.devices.cpu.targets import can_run, default_threads, find_target
from glasswork.engine.database import machine_key
from glasswork.ir.choices import Choices
from glasswork.ir.parse import parse_graph
from glasswork.ir.target import Target
from glasswork.schedule.plan import Step, StepOrigin
from glasswork.support.cache import Cache, make_key
from glasswork.support.counter import compile_count
from glasswork.support.system.host import machine_identity
from glasswork.support.system.processes import user_lock
from glasswork.tuner.measure.bench import Bench
from glasswork.tuner.progress import Allowance, Progress
from glasswork.tuner.search.kernels import Assignment, Outcome, search_kernel

_called_off: set[str] = set()  # tickets


class Order(NamedTuple):
    """Holds all that a worker needs to find a kernel, and to search it."""

    recipe: str  # JSON: the graph's text, its donated inputs, and the choices that lead to the kernel
    target: Target
    threads: int
    footprint: int
    assignment: Assignment
    ticket: str  # by which it is called off
    seconds: float
    trials: float


class Reply(NamedTuple):
    outcome: Outcome
    trials: int
    compiled: int
    spent: Mapping[str, float]


def call_off(ticket: str) -> None:
    _called_off.add(ticket)


class _Revocable(Allowance):
    def __init__(self, progress: Progress, order: Order) -> None:
        super().__init__(progress, order.seconds, order.trials)
        self._ticket = order.ticket

    def left(self) -> tuple[float, float]:
        return (0, 0) if self._ticket in _called_off else super().left()


def describe(target_name: str, threads: int) -> dict[str, Any]:
    target = find_target(target_name)
    return {
        "machine": machine_identity(),
        "compiler": make_key(),
        "target": machine_key(target if can_run(target) else find_target("native"), threads),
        "cores": min(threads, default_threads()),
    }


def serve(order: Order) -> Reply:
    with user_lock("glasswork-tuner"):  # Several tuners may share a cluster.
        progress, compiled = Progress(silent=True), compile_count()
        allowance = _Revocable(progress, order)
        origin = _origins(order.recipe, order.target)[order.assignment.key]
        with Bench(order.target, order.threads, order.footprint, Cache(None), progress) as bench:
            outcome = search_kernel(bench, origin, order.assignment, allowance)
    return Reply(outcome, progress.trials, compile_count() - compiled, dict(progress.spent))


@lru_cache(maxsize=2)
def _origins(recipe: str, target: Target) -> dict[str, StepOrigin]:
    text, donated, forced, disabled, defaults = json.loads(recipe)
    steps = schedule_graph(
        parse_graph(text, "the order"), target, Choices(forced, disabled, defaults=defaults), donated
    ).plan.steps
    return {x.origin.question.key: x.origin for x in reversed(steps) if isinstance(x, Step) and x.origin}
