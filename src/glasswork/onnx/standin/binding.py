"""Defines `IOBinding`, which holds the buffers that a session's runs read and fill.

Inputs are read when the run starts, and results are copied into bound buffers when it ends. So an output may
share its buffer with an input.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy.typing as npt

from glasswork.errors import InputError, ShapeError
from glasswork.execute.gpu.arrays import GpuArray
from glasswork.ir.dtype import Array
from glasswork.onnx.messages import about
from glasswork.onnx.standin.values import OrtValue, find_device, value_at


class _Device(NamedTuple):
    """Says where to allocate an output that has no buffer."""

    type: str
    id: int


class IOBinding:
    def __init__(self, session: object) -> None:
        """Starts with nothing bound. The session checks the names when it runs."""
        self.inputs: dict[str, OrtValue] = {}
        self.outputs: dict[str, OrtValue | _Device] = {}  # in the order in which they were first bound
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: npt.DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.inputs[name] = value_at(buffer_ptr, shape, element_type, find_device(device_type, device_id))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not isinstance(ortvalue, OrtValue):
            raise InputError(f"output {name!r} is bound to a {type(ortvalue).__name__}, not to an OrtValue.")
        self.outputs[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: npt.DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output. Without `buffer_ptr`, each run allocates it on the device."""
        gpu = find_device(device_type, device_id)
        if buffer_ptr is None:
            self.outputs[name] = _Device(device_type, device_id)
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise InputError(
                f"output {name!r} is bound to an address, so it needs `element_type` and `shape`."
            )
        else:
            self.bind_ortvalue_output(name, value_at(buffer_ptr, shape, element_type, gpu))

    def get_outputs(self) -> list[OrtValue]:
        return [self._results.get(name, OrtValue(None)) for name in self.outputs]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return deepcopy([value.contents() for value in self.get_outputs()])

    def clear_binding_inputs(self) -> None:
        self.inputs = {}

    def clear_binding_outputs(self) -> None:
        self.outputs, self._results = {}, {}

    def synchronize_inputs(self) -> None:
        """Does nothing, since a run waits for its inputs."""

    def synchronize_outputs(self) -> None:
        """Does nothing, since a run returns once its outputs are written."""

    def deliver(self, results: Sequence[Any]) -> None:
        """Takes a run's results, in the order of `outputs`."""
        for (name, place), result in zip(self.outputs.items(), results, strict=True):
            with about(f"output {name!r}"):
                self._results[name] = _deliver(result, place)


def _deliver(result: Any, place: OrtValue | _Device) -> OrtValue:
    value = OrtValue(result)
    if isinstance(place, _Device):
        if not value.is_tensor() or (isinstance(result, GpuArray) and result.gpu is find_device(*place)):
            return value
        return OrtValue.ortvalue_from_numpy(value.numpy(), *place)
    if value.shape() != place.shape():
        raise ShapeError(f"it has the shape {value.shape()}, but its buffer has {place.shape()}.")
    place.update_inplace(value)
    return place
