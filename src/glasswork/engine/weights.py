"""Holds the weights that some plans share: where their bytes are, and what has been made of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from glasswork.execute.weights import Files, Weight, WeightStore
from glasswork.ir.choices import Forms

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu


class WeightSet:
    """Holds weights. A name in `data` always stands for the same bytes, and `files` reads the spans."""

    is_guest = False  # whether its plans also run the weights of other models

    def __init__(self, files: Files | None = None) -> None:
        self.files = files
        self.data: dict[str, Weight] = {}
        self.forms: Forms = frozenset()  # in which the plans so far read them
        self.forms_by_target: dict[str, Forms] = {}  # the same, for the targets that are only compiled for
        self._stores: dict[Gpu | None, WeightStore] = {}

    def store(self, gpu: Gpu | None) -> WeightStore:
        """Returns the store for the plans on that GPU, or on the CPU."""
        return self._stores.setdefault(gpu, WeightStore(self.files, gpu))
