"""Prints a command's results: as labelled lines when each is known, or at the end as JSON."""

from __future__ import annotations

import json
import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import click
import numpy as np

from glasswork.cli.timing import KernelProfile
from glasswork.engine.step_log import billions_per_second, layers_text
from glasswork.ir.dtype import Array
from glasswork.support.comparison import Comparison
from glasswork.support.timing import Speed
from glasswork.support.wording import columns, duration, printable, shape_text

_LABEL_WIDTH = 9
_LEAST_NAME_WIDTH = 20


class Report:
    def __init__(self, *, as_json: bool) -> None:
        self.data: dict[str, Any] = {}
        self._as_json = as_json

    def say(self, label: str, *lines: str) -> None:
        """Prints labelled lines. They may hold styles, so the caller makes names in them printable."""
        for number, line in enumerate(() if self._as_json else lines):
            margin = click.style(("" if number else label).ljust(_LABEL_WIDTH), fg="cyan", bold=True)
            click.echo(margin + line.rstrip())

    def arrays(self, label: str, arrays: Mapping[str, Array], notes: Mapping[str, str]) -> None:
        self.data[label] = {name: {"dtype": a.dtype.name, "shape": a.shape} for name, a in arrays.items()}
        rows = (
            (printable(name), a.dtype.name, shape_text(a.shape), click.style(notes[name], dim=True))
            for name, a in arrays.items()
        )
        self.say(label, *columns(rows))

    def comparisons(self, label: str, origin: str, results: Mapping[str, Comparison]) -> None:
        outputs = {name: {"ok": c.problem is None, **asdict(c)} for name, c in results.items()}
        self.data[label] = {"ok": all(output["ok"] for output in outputs.values()), "outputs": outputs}
        self.say(label, *columns((printable(k), _verdict(c, printable(origin))) for k, c in results.items()))

    def race(self, peer: str, race: Speed) -> None:
        """Reports the speed against the peer's. It must follow the comparison of their outputs."""
        figures = {"ours_ms": race.a_ms, "theirs_ms": race.b_ms, "speedup": race.ratio}
        self.data["compare"] |= {"runtime": peer, **figures}
        speed = click.style(f"{race.ratio:.2f}x its speed", bold=True)
        times = f"{duration(race.a_ms / 1e3)} against {duration(race.b_ms / 1e3)}"
        self.say("", f"{speed}: {times}, in {race.rounds} alternating rounds")

    def profile(self, kernels: Sequence[KernelProfile]) -> None:
        self.data["profile"] = [
            {
                "layers": [step.layers for step in steps],
                "result": result,
                "trips": total.trips,
                "ms": total.seconds * 1e3,
                "gflops": billions_per_second(total.flops, total.seconds),
                "gbps": billions_per_second(total.traffic, total.seconds),
            }
            for steps, result, total in kernels
        ]
        if not self._as_json:
            click.echo("\n".join(["", *_profile_table(kernels)]))

    def finish(self) -> None:
        if self._as_json:
            click.echo(json.dumps(_finite(self.data), indent=2))


def summary(array: Array) -> str:
    """Returns enough about the values to see at a glance that they are sane."""
    if array.size <= 4:
        return ", ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in array.ravel().tolist())
    finite = array[np.isfinite(array)].astype(np.float64)
    with np.errstate(all="ignore"):
        parts = (
            [f"from {finite.min():.4g} to {finite.max():.4g}, mean {finite.mean():.4g}"]
            if finite.size
            else []
        )
    return ", ".join(parts + [f"{array.size - finite.size:,} not finite"] * (finite.size < array.size))


def _verdict(comparison: Comparison, origin: str) -> str:
    room = f"; other roundings to codes may move it by {comparison.slack:.2g}" if comparison.slack else ""
    if comparison.problem:
        return f"{click.style('differs', fg='red', bold=True)} from {origin}: {comparison.problem}{room}"
    errors = f"largest error {comparison.max_error:.2g}, relative L2 {comparison.relative_l2:.2g}"
    return f"{click.style('matches', fg='green', bold=True)} {origin}: {errors}{room}"


def _profile_table(kernels: Sequence[KernelProfile]) -> list[str]:
    seconds = sum(kernel.total.seconds for kernel in kernels)
    rows = [
        (
            duration(total.seconds),
            f"{total.seconds / (seconds or 1):.1%}",
            str(len(steps)) + f" x {total.trips}" * (total.trips > 1),
            *(f"{billions_per_second(n, total.seconds):.1f}" for n in (total.flops, total.traffic)),
            result,
        )
        for steps, result, total in kernels
    ]
    counted = "steps x trips" if any(kernel.total.trips > 1 for kernel in kernels) else "steps"
    titles = ("time", "share", counted, "GFLOP/s", "GB/s", "result")
    sums = (duration(seconds), "", str(sum(len(x.steps) * x.total.trips for x in kernels)), "", "", "")
    head, *lines, foot = columns([(*row, "") for row in (titles, *rows, sums)], numbers=5)
    names = [_fitted(printable(layers_text(kernel.steps[0], most=1)), len(head)) for kernel in kernels]
    body = (line + name for line, name in zip(lines, names, strict=True))
    return [
        click.style(f"{head}first step's layers", bold=True),
        *body,
        click.style(foot.rstrip(), bold=True),
    ]


def _fitted(name: str, column: int) -> str:
    """Cuts the start off a name that is too long for the terminal, since a path's end says most."""
    room = max(shutil.get_terminal_size().columns - column, _LEAST_NAME_WIDTH)
    return f"...{name[3 - room :]}" if len(name) > room and sys.stdout.isatty() else name


def _finite(value: Any) -> Any:
    """Replaces each non-finite number with None, since JSON has none."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
