"""The tensors that a jitted function only reads, as the weights of its plans: each is packed once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from glasswork.devices.gpu import Gpu
from glasswork.execute.gpu.arrays import GpuArray
from glasswork.execute.weights import Weight, WeightStore
from glasswork.ir.dtype import Array
from glasswork.program.source import Span
from glasswork.tensor.lazy.residence import host_array
from glasswork.tensor.lazy.values import Value


class WeightSet(Protocol):
    """The contents of a graph's weights by name, which never change, and their packed forms."""

    def array(self, name: str) -> Array:
        """For the caller to keep."""

    def data(self, name: str) -> Weight:
        """For a `store` to pack."""

    def store(self, gpu: Gpu | None) -> WeightStore:
        """For plans on that GPU, or on the CPU."""


class Weights:
    """A value keeps its name for as long as this lives, so a name always means the same bytes."""

    def __init__(self, owner: str) -> None:
        self.owner = owner  # the name of the function
        self._names: dict[Value, str] = {}
        self._values: dict[str, Value] = {}
        # Not `self`: in a cycle, packed weights would outlive their function until the next collection.
        self.source = _Source(self._values)
        self._stores: dict[Gpu | None, WeightStore] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._names

    def name(self, value: Value) -> str:
        name = self._names.setdefault(value, f"w{len(self._names)}")
        self._values[name] = value
        value.is_owned = False  # Kernels may read its array as it is, so nothing may be written there.
        return name

    def array(self, name: str) -> Array:
        return host_array(self._values[name])

    def data(self, name: str) -> Weight:
        array = self._values[name].array
        assert array is not None
        return array if isinstance(array, GpuArray) else Span(name, 0, array.nbytes)

    def store(self, gpu: Gpu | None) -> WeightStore:
        return self._stores.setdefault(gpu, WeightStore(self.source, gpu))


class _Source:
    def __init__(self, values: Mapping[str, Value]) -> None:
        self._values = values

    def read(self, span: Span) -> Array:
        return host_array(self._values[span.file]).reshape(-1).view(np.uint8)
