"""Defines a loaded model, which checks a call's arrays and hands them to the plan for their shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from glasswork.engine.containers import unpack
from glasswork.engine.draws import fresh_seed, given_seed
from glasswork.engine.feeds import accept_all
from glasswork.engine.pairing import Pairs, find_pairs
from glasswork.engine.relay import Bound, SegmentRunner
from glasswork.engine.seeded import Tables
from glasswork.engine.shapes import Inputs
from glasswork.engine.state import State, StatePlanner, StateRunner
from glasswork.errors import BoundsError, InputError, OutOfMemoryError, ShapeError
from glasswork.ir.dtype import Array
from glasswork.program.domain import Box, Sizes
from glasswork.program.segments import Entry
from glasswork.program.source import Port, Source
from glasswork.support.memo import remember

# Each may hold the guards of a plan that was unloaded. A forgotten shape soon finds its plan again.
_SHAPES_REMEMBERED = 256

_Call: TypeAlias = Callable[[Mapping[str, Array]], dict[str, Array]]
Binder: TypeAlias = Callable[[Entry | None, Sizes], Bound]


class AnyPlanner(StatePlanner, Protocol):
    """Gives the functions that run a model's segments on one device, which may be the reference."""

    @property
    def source(self) -> Source: ...

    def prepare(self, box: Box) -> None:
        """Does now all the work that `bind` could need for the first segment, at sizes in the box."""

    def check_build(self) -> None:
        """Raises if the cache has the model only under other settings, and names those."""

    def bind(self, entry: Entry | None, sizes: Sizes) -> Bound: ...

    def tables(self, sizes: Sizes) -> Tables:
        """Returns what the inputs are indices into."""


class PortInfo(NamedTuple):
    """Describes an input or output. A dimension is a size, a name or None; a shape of None is any rank."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None


class Model:
    """Runs what `glasswork.load` read. Any number of threads may call it, and so may a forked child."""

    def __init__(self, planner: AnyPlanner, bind: Binder | None = None) -> None:
        """A debugging tool gives its own `bind`, to look at each segment that a call runs."""
        self._bind_segment = bind or planner.bind
        self.inputs = tuple(map(_port_info, planner.signature.inputs))
        self.outputs = tuple(map(_port_info, planner.signature.outputs))
        self.planner = planner  # for Glasswork's own tools
        self._relay = SegmentRunner(planner.inputs.model, self._bind_segment)
        self._takes_containers = any(x.is_sequence or x.is_optional for x in planner.signature.inputs)
        self._overridable = {port.name for port in planner.signature.overridable}
        self._all_inputs = Inputs(
            planner.inputs.model, planner.signature.inputs + planner.signature.overridable
        )
        self._ready = [(port.name, port.dtype.numpy) for port in planner.signature.inputs]
        self._narrow = {x.name: x.numpy for x in planner.signature.outputs if x.format}
        self._calls: dict[tuple[tuple[int, ...], ...], _Call] = {}
        self._call_numbers = count()  # Taking the next is atomic.
        self._runners: dict[Pairs, StateRunner] = {}

    def new_state(self, pairs: Mapping[str, str] | None = None) -> State:
        """Returns a state for `run`, in which each of some outputs feeds an input of the next call.

        `pairs` gives the input for each output. By default `present.*` feeds `past_key_values.*`.
        """
        found = find_pairs(self.planner.inputs.model, self.planner.signature, pairs)
        if found not in self._runners:
            self._runners.setdefault(found, StateRunner(self.planner, self._relay, found))
        return State(self._runners[found])

    def run(
        self, inputs: Mapping[str, npt.ArrayLike], *, seed: int | None = None, state: State | None = None
    ) -> dict[str, Array]:
        """Returns the outputs by name, in the model's order. They are the caller's. `inputs` is only read.

        One of ONNX's sequences is a list of arrays, and an optional that is empty is None. Random operators
        draw afresh in each call, unless a `seed` is given: calls with one seed draw the same numbers.
        The inputs that a `state` keeps are not given, and the outputs that feed them are not returned.
        An input that has an initialiser may be given, and otherwise has that value.
        """
        drawn_from = self._seed(seed)
        try:
            if state is None:
                outputs = self._run_alone(inputs, drawn_from)
            elif names := self._overridden(inputs):
                raise InputError(
                    f"{self.planner.inputs.model}: input {names[0]!r} has an initialiser, "
                    "which a call with a state cannot override."
                )
            else:
                outputs = self._runner(state).run(state, inputs, drawn_from)
        except (BoundsError, OutOfMemoryError, ShapeError) as error:
            # A later segment is compiled in the middle of a call, and the compiler names the model itself.
            prefix = f"{self.planner.inputs.model}: "
            raise type(error)(prefix + str(error).removeprefix(prefix)) from None
        for name, dtype in self._narrow.items():
            if name in outputs:
                outputs[name] = outputs[name].view(dtype)
        return outputs

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in side) for side in (self.inputs, self.outputs))
        return f"<glasswork.Model {self.planner.inputs.model}: ({inputs}) -> ({outputs})>"

    def _run_alone(self, inputs: object, drawn_from: dict[str, Array]) -> dict[str, Array]:
        arrays: Any = inputs
        shapes = self._shapes_if_ready(inputs)
        if shapes is None and (self._takes_containers or self._overridden(inputs)):
            handover, arrays = unpack(self._all_inputs, self._overridable, inputs, drawn_from)
            call: _Call = partial(self._relay.run, self._relay.find(handover, arrays))
        else:
            if shapes is None:
                arrays = accept_all(self.planner.inputs, inputs)
                shapes = tuple(array.shape for array in arrays.values())
            call = self._calls.get(shapes) or self._bind(shapes)
        return call(arrays | drawn_from if drawn_from else arrays)

    def _overridden(self, inputs: object) -> list[str]:
        """Returns the names of the weights that a call feeds."""
        names = inputs if self._overridable and isinstance(inputs, Mapping) else ()
        return [name for name in names if name in self._overridable]

    def _runner(self, state: object) -> StateRunner:
        if not isinstance(state, State) or self._runners.get(state.runner.pairs) is not state.runner:
            raise InputError(
                f"{self.planner.inputs.model}: `state` should come from this model's new_state()."
            )
        return state.runner

    def _seed(self, seed: int | None) -> dict[str, Array]:
        if seed is not None:
            return given_seed(self.planner.signature, seed)
        return fresh_seed(next(self._call_numbers)) if self.planner.signature.draws else {}

    def _shapes_if_ready(self, inputs: object) -> tuple[tuple[int, ...], ...] | None:
        """Returns the arrays' shapes, unless `accept_all` would have something to convert or to refuse."""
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

    def _bind(self, shapes: tuple[tuple[int, ...], ...]) -> _Call:
        inputs = self.planner.inputs
        first = self._bind_segment(None, inputs.sizes(dict(zip(inputs.ports, shapes, strict=True))))
        call = partial(self._relay.run, first) if first.handover else first.run
        return remember(self._calls, shapes, call, _SHAPES_REMEMBERED)


def _port_info(port: Port) -> PortInfo:
    return PortInfo(port.name, port.numpy, port.shape)
