"""The tensors that a jitted function only reads, as the weights of its plans: each is packed once."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from glasswork.engine.weights import WeightSet
from glasswork.execute.gpu.arrays import GpuArray
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.source import Span
from glasswork.tensor.lazy.residence import host_array
from glasswork.tensor.lazy.values import Value


class JitWeights(WeightSet):
    """A function's weights. A value keeps its name while this lives, so a name's bytes never change."""

    def __init__(self, owner: str) -> None:
        self.owner = owner  # the name of the function
        self._names: dict[Value, str] = {}
        self._values: dict[str, Value] = {}
        # Not `self`: in a cycle, packed weights would outlive their function until the next collection.
        super().__init__(_Source(self._values))

    def __contains__(self, value: Value) -> bool:
        return value in self._names

    def name(self, value: Value) -> str:
        name = self._names.setdefault(value, f"w{len(self._names)}")
        self._values[name], array = value, value.array
        self.data[name] = (
            array if isinstance(array, GpuArray) else Span(name, 0, evaluate(value.type.nbytes, {}))
        )
        value.is_owned = False  # Kernels may read its array as it is, so nothing may be written there.
        return name


class _Source:
    def __init__(self, values: Mapping[str, Value]) -> None:
        self._values = values

    def read(self, span: Span) -> Array:
        return host_array(self._values[span.file]).reshape(-1).view(np.uint8)
