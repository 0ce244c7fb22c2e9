"""Writes the `verbose` option's log on standard error: a line per step, and its kernel's text."""

from __future__ import annotations

from textwrap import indent

from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.ir.types import Type
from glasswork.program.domain import Sizes
from glasswork.program.program import CopyStep, KernelStep, Program, Step
from glasswork.support.console import log
from glasswork.support.wording import duration, printable


class StepLog:
    """Logs steps. Level 2 adds a kernel's IR and level 3 its source, under the first step that runs it."""

    def __init__(self, level: int) -> None:
        self._level = level
        self._listed: set[str] = set()

    def write(self, program: Program, sizes: Sizes, seconds: Array | None = None) -> None:
        """Logs a program's steps. `seconds` holds each step's time, if the program ran."""
        results = [result_text(step, sizes) for step in program.steps]
        width = max(map(len, results), default=0)
        lines = []
        for number, (step, result) in enumerate(zip(program.steps, results, strict=True)):
            speed = "" if seconds is None else _speed(step, sizes, float(seconds[number]))
            lines.append(f"{number:>4}  {speed}{result:<{width}}  {layers_text(step)}{_place(step)}\n")
            if (
                isinstance(step, KernelStep)
                and step.kernel in program.listings
                and step.kernel not in self._listed
            ):
                self._listed.add(step.kernel)
                listing = program.listings[step.kernel]
                texts = (listing.ir, listing.source)[: self._level - 1]
                lines += [indent(text.rstrip(), " " * 8) + "\n\n" for text in texts]
        log(printable("".join(lines)))  # at once, so that calls in different threads do not mix their lines

    def note(self, kind: str, type: Type, detail: str) -> None:
        """Logs a step that runs no kernel, such as a copy."""
        log(printable(f"{'':>4}  {kind} {type}  {detail}\n"))


def result_text(step: Step, sizes: Sizes) -> str:
    return str(step.type._replace(shape=tuple(evaluate(dim, sizes) for dim in step.type.shape)))


def layers_text(step: Step, most: int = 3) -> str:
    hidden = len(step.layers) - most
    names = ", ".join(step.layers[:most]).replace("\n", r"\n")  # A step stays on its one line.
    return names + (f" (+{hidden})" if hidden > 0 else "")


def billions_per_second(amount: float, seconds: float) -> float:
    return amount / seconds / 1e9 if seconds else 0.0


def _place(step: Step) -> str:
    if isinstance(step, CopyStep):
        return f"  ({step.route} from {step.source} to {step.device})"
    return f"  (on {step.device})" if step.device else ""


def _speed(step: Step, sizes: Sizes, seconds: float) -> str:
    gflops, gbytes = (billions_per_second(evaluate(n, sizes), seconds) for n in (step.flops, step.traffic))
    return f"{duration(seconds):>8} {gflops:7.1f} GFLOP/s {gbytes:6.1f} GB/s  "
