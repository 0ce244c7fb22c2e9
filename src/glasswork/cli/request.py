"""Holds the flags of `compile`, `run` and `tune`, and checks them against one another."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from glasswork.engine.options import Options
from glasswork.errors import OptionError
from glasswork.tuner.settings import Settings


@dataclass(frozen=True)
class ModelRequest:
    model: str
    options: Options
    always_run: bool  # `compile` runs the model only to compare its outputs
    inputs: Sequence[str]
    shapes: Sequence[str]
    check: bool
    expect: Path | None
    rtol: float | None
    atol: float | None
    save_tactics: Path | None
    seed: int | None
    as_json: bool
    output: Path | None = None
    bench: bool = False
    profile: bool = False
    compare: str | None = None
    tuning: Settings | None = None
    trees: Path | None = None
    samples: Path | None = None

    def __post_init__(self) -> None:
        about_kernels = {
            "tune": self.tuning,
            "compile": not self.always_run,
            "--profile": self.profile,
            "--save-tactics": self.save_tactics,
            "--random-tactics": self.seed is not None,
        }
        for word, is_used in about_kernels.items():
            if is_used and self.options.device == "reference":
                raise OptionError(f"{word} is about kernels, and the reference device has none.")
        if self.samples and self.tuning and self.tuning.max_error is None:
            raise OptionError("--samples has no effect without --max-error.")
        if self.samples and self.inputs:
            raise OptionError("--samples gives the inputs, so --input cannot be used with it.")
        if (self.rtol, self.atol) != (None, None) and not (self.check or self.expect or self.compare):
            raise OptionError("--rtol and --atol have no effect without --check, --expect or --compare.")

    @property
    def runs(self) -> bool:
        is_timed = self.tuning is not None and self.options.trace is not None
        return self.always_run or is_timed or self.check or self.expect is not None
