"""Holds what a tuning run found."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from glasswork.engine.options import Options
from glasswork.engine.recording.switch import record_result
from glasswork.engine.tactics import Tactics, write_tactics
from glasswork.errors import OptionError
from glasswork.support.outputs import TREES, writing
from glasswork.support.wording import columns, duration, listing, printable
from glasswork.trace.trade import Trade
from glasswork.trace.tuning import TuningReport
from glasswork.tuner.drawing import FORMATS, Trees

_LAYERS_SHOWN = 6


@dataclass(frozen=True)
class Rejection:
    layer: str
    reason: str
    folder: Path | None  # holds what it takes to reproduce it


@dataclass(frozen=True)
class Tuning(TuningReport):
    """Holds the result of `glasswork.tune`. The times are medians, of one call at each of the shapes."""

    rejections: Sequence[Rejection] = field(repr=False)
    trees: Trees = field(repr=False)
    tactics: Tactics = field(repr=False)
    trade: Trade | None = field(default=None, repr=False)  # if there was an error budget

    @property
    def error(self) -> float | None:
        """Returns the tuned model's error in the worst sample, if there was an error budget."""
        return next((x.error for x in self.trade.settings if x.is_chosen), None) if self.trade else None

    @property
    def frontier(self) -> list[dict[str, float | None]]:
        """Returns the time and error of the settings that no other beats in both, from the float model on."""
        return [{"ms": x.ms, "error": x.error} for x in self.trade.frontier] if self.trade else []

    @property
    def rejected(self) -> int:
        return len(self.rejections)

    def save_tactics(self, path: str | os.PathLike[str]) -> None:
        """Writes every choice of the tuned model to a tactics file."""
        write_tactics(Path(path), self.tactics)

    def save_trees(self, path: str | os.PathLike[str]) -> None:
        """Writes the search trees as DOT, SVG or JSON, by the path's suffix."""
        text = FORMATS[tree_format(Path(path))](self.trees)
        with writing(Path(path), TREES) as file:
            file.write(text.encode(errors="backslashreplace"))

    def __str__(self) -> str:
        return "\n\n".join([*(trade_tables(self.trade).values() if self.trade else ()), self.kernel_table()])

    def kernel_table(self) -> str:
        """Returns a table of the kernels that were searched or changed, and the totals."""
        rows = [
            (*_times(x.before_ms, x.after_ms), str(x.steps), str(x.trials), printable(x.label))
            for x in self.rows()
        ]
        return _table([("before", "after", "speed", "steps", "trials", "first step's layer"), *rows])


def record_tuning(options: Options, tuning: Tuning) -> None:
    """Writes the result into the trace, if one is being recorded."""
    record_result(options, TuningReport(*(getattr(tuning, x.name) for x in fields(TuningReport))))
    if tuning.trade:
        record_result(options, tuning.trade)


def trade_tables(trade: Trade) -> dict[str, str]:
    """Returns the settings by their time, and the layers that add most error, each under a label."""
    rows, exact = [("time", "speed", "error", "budget", "setting")], trade.settings[0]
    for x in sorted(trade.settings, key=lambda x: -x.ms):
        figures = duration(x.ms / 1e3), f"{exact.ms / x.ms:.2f}x", _error(x.error)
        rows.append((*figures, trade.verdict(x), x.name))
    if not trade.layers:
        return {"settings": _table(rows)}
    layers = [("error", "saves", "in", "chosen", "layer")]
    for each in trade.layers[:_LAYERS_SHOWN]:
        name = printable(each.layers[0]) + f" (+{len(each.layers) - 1})" * (len(each.layers) > 1)
        saved, is_chosen = duration(each.saved_ms / 1e3), "yes" if each.is_chosen else "no"
        layers.append((_error(each.error), saved, each.setting, is_chosen, name))
    if rest := trade.layers[_LAYERS_SHOWN:]:
        layers.append(("", "", "", str(sum(x.is_chosen for x in rest)), f"of {len(rest)} with less error"))
    return {"settings": _table(rows), "layers": _table(layers)}


def _error(error: float | None) -> str:
    return "not finite" if error is None else f"{error:.1e}" if error else "0"


def _table(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(columns(rows, numbers=len(rows[0]) - 1))


def tree_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise OptionError(f"{path}: search trees are written as {listing(FORMATS)}. Name one of these.")
    return path.suffix.lower()


def _times(before_ms: float | None, after_ms: float) -> tuple[str, str, str]:
    if before_ms is None:
        return "new", duration(after_ms / 1e3), ""
    return duration(before_ms / 1e3), duration(after_ms / 1e3), f"{before_ms / after_ms:.2f}x"
