"""Keeps what a model hands back to itself from call to call, such as a decoder's keys and values.

A cache that grows lies in a buffer with spare rows, which a call fills in place. Any other output replaces
its input. A call changes nothing that the state shows until it has finished, and then swaps all at once.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from glasswork.engine.feeds import accept_all
from glasswork.engine.pairing import KeptAxes, Pairs, Shapes, StateForm, first_shapes, open_widths
from glasswork.engine.relay import Bound, Relay
from glasswork.engine.shapes import Inputs
from glasswork.errors import InputError, ShapeError
from glasswork.execute.resizing import resized
from glasswork.execute.results import on_host
from glasswork.ir.dtype import Array, DType
from glasswork.program.segments import Handover
from glasswork.program.source import Signature

# A buffer grows by a quarter, so that little memory lies idle, and by this many rows at least.
_LEAST_GROWTH = 128


class StateCall(NamedTuple):
    """Holds a model's first segment at one set of sizes."""

    run: Callable[[Mapping[str, Any], int], dict[str, Any]]  # The number counts the buffers' spare rows.
    handover: Handover | None
    axes: Mapping[str, int]  # by input, the axis along which its buffer is filled in place
    length: int  # of those axes, after the call
    gpu: Any = None  # where the buffers should lie, if not on the host


class StatePlanner(Protocol):
    signature: Signature
    inputs: Inputs

    def bind_state(self, form: StateForm, shapes: Shapes) -> StateCall:
        """Returns the call for the shapes of the caller's inputs, and of the first input of each group."""

    def widths(self, pairs: Pairs, shapes: Shapes) -> Mapping[str, int]:
        """Returns what `measure_widths` does, perhaps from the cache."""


class _Contents(NamedTuple):
    """Holds a state's axes, shapes and arrays, all by the names of the inputs."""

    axes: Mapping[str, KeptAxes]
    shapes: Shapes
    arrays: dict[str, Any]  # Each may be a buffer that is longer than its shape.
    is_clean: bool = True  # whether the spare rows are known to be zeros


class State:
    """Keeps a model's caches between calls, for `Model.new_state`. Calls that share one take turns."""

    def __init__(self, runner: StateRunner, contents: _Contents | None = None) -> None:
        self.runner, self.contents, self.lock = runner, contents, threading.Lock()  # for Glasswork's own use

    def copy(self) -> State:
        """Returns a state with the same contents, which goes its own way from here."""
        with self.lock:
            if (contents := self.contents) is None:
                return State(self.runner)
            # Only a buffer with spare rows is ever written to, so the others can be shared.
            arrays = {
                name: x if x.shape == (shape := contents.shapes[name]) else resized(x, shape, x.shape)
                for name, x in contents.arrays.items()
            }
            return State(self.runner, contents._replace(arrays=arrays, is_clean=True))

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> State:
        return self.copy()

    def __repr__(self) -> str:
        shapes = dict.fromkeys(self.contents.shapes.values()) if self.contents else ["no shape yet"]
        return f"<glasswork.State of {len(self.runner.pairs)} tensor(s): {', '.join(map(str, shapes))}>"


class StateRunner:
    """Runs a model for all the states that pair its outputs and inputs alike, in any number of threads."""

    def __init__(self, planner: StatePlanner, relay: Relay, pairs: Pairs) -> None:
        self.pairs, self._planner, self._relay = pairs, planner, relay
        self._fed = dict(pairs)
        ports = planner.signature.inputs
        self._kept = {port.name: port for port in ports if port.name in self._fed.values()}
        self._inputs = Inputs(planner.inputs.model, [x for x in ports if x.name not in self._kept])
        self._flags = [x.name for x in self._inputs.ports.values() if x.dtype is DType.bool]
        self._widths: Mapping[str, int] | None = None

    def run(self, state: State, feeds: object, seed: Mapping[str, Array]) -> dict[str, Array]:
        if isinstance(feeds, Mapping) and (taken := [name for name in feeds if name in self._kept]):
            raise InputError(
                f"{self._inputs.model}: input {taken[0]!r} comes from the state, so leave it out."
            )
        arrays = accept_all(self._inputs, feeds)
        with state.lock:
            if (contents := state.contents) is None:
                outputs, state.contents = self._start(arrays, seed)
            else:
                state.contents = contents._replace(is_clean=False)  # It stays so if the call fails.
                outputs, state.contents = self._step(contents, arrays, seed)
        return outputs

    def _start(
        self, arrays: Mapping[str, Array], seed: Mapping[str, Array]
    ) -> tuple[dict[str, Array], _Contents]:
        """Makes the first call. An unknown open axis is tried as the batch, and starts empty if it grows."""
        given = {name: array.shape for name, array in arrays.items()}
        batch = next((shape[0] for shape in given.values() if shape), 0)
        if self._widths is None:
            pairs, shapes = (
                open_widths(self._planner.signature, self.pairs),
                self._zeros(given, {}, batch).shapes,
            )
            self._inputs.sizes(given)  # which checks them
            self._widths = self._planner.widths(pairs, {**given, **shapes}) if pairs else {}
        guess, empty = (self._zeros(given, self._widths, size) for size in (batch, 0))
        tried = [
            (x, axis) for x, axes in empty.axes.items() for axis in axes.lengths if guess.shapes[x][axis]
        ]
        if tried:
            with suppress(ShapeError):
                outputs, after = self._step(guess, arrays, seed)
                if all(after.shapes[name][axis : axis + 1] == (batch,) for name, axis in tried):
                    return outputs, after
        return self._step(empty, arrays, seed)

    def _zeros(self, given: Shapes, widths: Mapping[str, int], batch: int) -> _Contents:
        first = first_shapes(self._planner.signature, self.pairs, given, widths, batch)
        shapes = {name: shape for name, (_, shape) in first.items()}
        arrays = {name: np.zeros(shape, self._kept[name].dtype.numpy) for name, shape in shapes.items()}
        return _Contents({name: axes for name, (axes, _) in first.items()}, shapes, arrays)

    def _step(
        self, contents: _Contents, arrays: Mapping[str, Array], seed: Mapping[str, Array]
    ) -> tuple[dict[str, Array], _Contents]:
        call = self._bind(contents, arrays)
        spare = _make_room(contents, call)
        feeds = {**arrays, **seed, **contents.arrays}
        if call.handover:
            results = self._relay.run(Bound(lambda x: call.run(x, spare), call.handover), feeds)
        else:
            results = call.run(feeds, spare)
        outputs, kept, shapes = {}, dict(contents.arrays), dict(contents.shapes)
        for output, array in results.items():
            if (name := self._fed.get(output)) is None:
                outputs[output] = array if call.handover else on_host(array)
            elif (axis := call.axes.get(name)) is not None:
                kept[name], shapes[name] = array, (*array.shape[:axis], call.length, *array.shape[axis + 1 :])
            elif not _is_placeholder(array.shape, contents.axes[name]):
                kept[name], shapes[name] = array, array.shape
        return outputs, _Contents(contents.axes, shapes, kept)

    def _bind(self, contents: _Contents, arrays: Mapping[str, Array]) -> StateCall:
        """Returns the call. Sizes are new in each, so the caches that are alike are bound as one."""
        groups: dict[tuple[KeptAxes, tuple[int, ...]], list[str]] = {}
        for name, shape in contents.shapes.items():
            groups.setdefault((contents.axes[name], shape), []).append(name)
        flags = tuple((name, arrays[name].item()) for name in self._flags if arrays[name].size == 1)
        form = StateForm(
            self.pairs, tuple((axes, tuple(names)) for (axes, _), names in groups.items()), flags
        )
        shapes = {name: array.shape for name, array in arrays.items()}
        return self._planner.bind_state(
            form, shapes | {names[0]: shape for (_, shape), names in groups.items()}
        )


def _make_room(contents: _Contents, call: StateCall) -> int:
    """Gives each array the shape that the call takes, and returns the rows that the call will leave spare.

    The arrays are replaced one by one, so the old and the new cache are never both whole in memory.
    """
    arrays = contents.arrays
    capacity: int = next((arrays[name].shape[axis] for name, axis in call.axes.items()), 0)
    if capacity <= call.length:
        capacity = call.length + max(_LEAST_GROWTH, call.length // 4)
    for name, shape in contents.shapes.items():
        axis = call.axes.get(name)
        wanted = shape if axis is None else (*shape[:axis], capacity, *shape[axis + 1 :])
        if arrays[name].shape != wanted or (axis is not None and not contents.is_clean):
            arrays[name] = resized(arrays[name], shape, wanted, call.gpu)
    return capacity - call.length


def _is_placeholder(shape: tuple[int, ...], axes: KeptAxes) -> bool:
    """Tells whether it has the empty batch that a merged decoder gives for a cache that is unchanged."""
    return any(size == 0 and axis not in axes.lengths for axis, size in enumerate(shape))
