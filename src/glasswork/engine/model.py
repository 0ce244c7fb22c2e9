"""A loaded model: it checks a call's arrays, and hands them to the function for their shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from glasswork.engine.containers import unpack
from glasswork.engine.draws import fresh_seed, given_seed
from glasswork.engine.feeds import accept_all
from glasswork.engine.runner import Call, Runner
from glasswork.errors import BoundsError, OutOfMemoryError, ShapeError
from glasswork.ir.dtype import Array
from glasswork.program.source import Port

_SHAPES_REMEMBERED = 4096  # Bounds a server's memory. A forgotten shape finds its plan again in microseconds.


class PortInfo(NamedTuple):
    """An input or output. A dimension is a size, a name, or None; a shape of None means any rank."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None


class Model:
    """What `glasswork.load` returns. Any number of threads may call it, and so may the child of a fork."""

    def __init__(self, runner: Runner) -> None:
        self.inputs = tuple(map(_port_info, runner.signature.inputs))
        self.outputs = tuple(map(_port_info, runner.signature.outputs))
        self._runner = runner
        self._takes_containers = any(x.is_sequence or x.is_optional for x in runner.signature.inputs)
        self._ready = [(port.name, port.dtype.numpy) for port in runner.signature.inputs]
        self._narrow = {x.name: x.numpy for x in runner.signature.outputs if x.format}
        self._calls: dict[tuple[tuple[int, ...], ...], Call] = {}
        self._call_numbers = count()  # Taking the next is atomic.

    def run(self, inputs: Mapping[str, npt.ArrayLike], *, seed: int | None = None) -> dict[str, Array]:
        """The outputs by name, in the model's order. They are the caller's, and `inputs` is only read.

        One of ONNX's sequences is a list of arrays, and an optional that is empty is None. Random operators
        draw afresh in each call, unless a `seed` is given: calls with one seed draw the same numbers.
        """
        drawn_from = self._seed(seed)
        arrays: Any = inputs
        shapes = self._shapes_if_ready(inputs)
        if shapes is None and self._takes_containers:
            handover, arrays = unpack(self._runner.inputs, inputs, drawn_from)
            call: Call = partial(self._runner.relay.run, self._runner.relay.find(handover, arrays))
        else:
            if shapes is None:
                arrays = accept_all(self._runner.inputs, inputs)
                shapes = tuple(array.shape for array in arrays.values())
            call = self._calls.get(shapes) or self._bind(shapes)
        try:
            outputs = call(arrays | drawn_from if drawn_from else arrays)
        except (BoundsError, OutOfMemoryError, ShapeError) as error:
            # A later segment is compiled in the middle of a call, and the compiler names the model itself.
            prefix = f"{self._runner.inputs.model}: "
            raise type(error)(prefix + str(error).removeprefix(prefix)) from None
        for name, dtype in self._narrow.items():
            outputs[name] = outputs[name].view(dtype)
        return outputs

    @contextmanager
    def _replanning(self) -> Iterator[Runner]:
        """The runner, for a block that replaces its plans."""
        try:
            yield self._runner
        finally:
            self._calls.clear()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in side) for side in (self.inputs, self.outputs))
        return f"<glasswork.Model {self._runner.inputs.model}: ({inputs}) -> ({outputs})>"

    def _seed(self, seed: int | None) -> dict[str, Array]:
        if seed is not None:
            return given_seed(self._runner.signature, seed)
        return fresh_seed(next(self._call_numbers)) if self._runner.signature.draws else {}

    def _shapes_if_ready(self, inputs: object) -> tuple[tuple[int, ...], ...] | None:
        """The arrays' shapes, unless `accept_all` would have something to convert or to refuse."""
        if type(inputs) is not dict or len(inputs) != len(self.inputs):
            return None
        shapes = []
        for name, dtype in self._ready:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.dtype != dtype:
                return None
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned):
                return None
            shapes.append(array.shape)
        return tuple(shapes)

    def _bind(self, shapes: tuple[tuple[int, ...], ...]) -> Call:
        inputs = self._runner.inputs
        call = self._runner.bind(inputs.sizes(dict(zip(inputs.ports, shapes, strict=True))))
        if len(self._calls) >= _SHAPES_REMEMBERED:
            self._calls.clear()
        self._calls[shapes] = call
        return call


def _port_info(port: Port) -> PortInfo:
    return PortInfo(port.name, port.numpy, port.shape)
