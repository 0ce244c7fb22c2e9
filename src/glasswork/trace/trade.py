"""Holds what tuning within an error budget found. The tuner reports it, and a trace keeps it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    """Describes the whole model under one set of lossy choices, as it was measured."""

    name: str
    ms: float
    error: float | None  # in the worst sample, or None if that is not finite
    is_within: bool  # the budget, with the margin for unseen samples
    is_chosen: bool = False


@dataclass(frozen=True)
class LayerError:
    """Says what rounding one layer does. Products of one input, such as queries and keys, go together."""

    layers: tuple[str, ...]
    setting: str
    error: float | None  # that it adds by itself, or None if that is not finite
    saved_ms: float
    is_chosen: bool


@dataclass(frozen=True)
class Trade:
    """Sets time against error. The float model is the first setting, and the worst layer comes first."""

    max_error: float
    samples: int
    held_out: int  # of the samples, which the search did not see
    settings: tuple[Setting, ...]
    layers: tuple[LayerError, ...]
    cautions: tuple[str, ...] = ()  # sentences on why the samples may prove little

    def verdict(self, setting: Setting) -> str:
        """Returns a word or two on how the setting stands to the budget."""
        if setting.is_chosen or setting.is_within:
            return "chosen" if setting.is_chosen else "within"
        return "too near" if setting.error is not None and setting.error <= self.max_error else "over"

    @property
    def frontier(self) -> list[Setting]:
        """Returns the chosen setting and those that no other beats in both time and error, by error."""
        found: list[Setting] = []
        for each in sorted((x for x in self.settings if x.error is not None), key=lambda x: (x.error, x.ms)):
            if each.is_chosen or all(each.ms < x.ms for x in found):
                found.append(each)
        return found
