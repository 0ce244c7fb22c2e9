"""Keeps what a model hands back to itself from call to call, such as a decoder's keys and values.

A cache that grows lies in a buffer with spare rows, which a call fills in place. Any other output replaces
its input. A call changes nothing that the state shows until it has finished, and then swaps all at once.
So the rare call that writes over rows that are in use runs on a copy of the buffers.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import lt
from typing import Any, NamedTuple, Protocol

import numpy as np

from glasswork.engine.feeds import accept_all
from glasswork.engine.pairing import KeptAxes, Pairs, Shapes, StateForm, first_shapes, open_widths
from glasswork.engine.relay import Bound, SegmentRunner
from glasswork.engine.shapes import Inputs
from glasswork.errors import InputError, ShapeError
from glasswork.execute.resizing import resize
from glasswork.execute.results import on_host
from glasswork.ir.dtype import Array, DType
from glasswork.program.segments import Handover
from glasswork.program.source import FIRST_FREE, ROWS, Signature

# A buffer grows by a quarter, so that little memory lies idle, and by this many rows at least.
GROWTH_DIVISOR, LEAST_GROWTH = 4, 128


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


class _Group(NamedTuple):
    """Holds the inputs that have one shape. A token's work in Python goes by groups, and not by layers."""

    axes: KeptAxes
    names: tuple[str, ...]
    shape: tuple[int, ...]


class _Contents(NamedTuple):
    groups: Sequence[_Group]
    arrays: dict[str, Any]  # by input. Each may be a buffer that is longer than its group's shape.
    # The axes of the last call, if it is known that their buffers are alike, with zeros in the spare rows.
    ready_for: Mapping[str, int] | None = None
    first_free: Array | None = None  # By sample, the row after those that the last call scattered to.

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: group.shape for group in self.groups for name in group.names}

    def unready(self) -> _Contents:
        return _Contents(self.groups, self.arrays, None, self.first_free)

    def copy(self) -> _Contents:
        """Copies the buffers that have spare rows. No other array is ever written to."""
        arrays, shapes = dict(self.arrays), self.shapes
        resize(arrays, shapes, {name: x.shape for name, x in arrays.items() if x.shape != shapes[name]})
        return self._replace(arrays=arrays)


class State:
    """Keeps a model's caches between calls, for `Model.new_state`. Calls that share one take turns."""

    def __init__(self, runner: StateRunner, contents: _Contents | None = None) -> None:
        self.runner, self.contents, self.lock = runner, contents, threading.Lock()  # for Glasswork's own use

    def copy(self) -> State:
        """Returns a state with the same contents, which goes its own way from here."""
        with self.lock:
            return State(self.runner, self.contents and self.contents.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> State:
        return self.copy()

    def __repr__(self) -> str:
        shapes = [group.shape for group in self.contents.groups] if self.contents else ["no shape yet"]
        return f"<glasswork.State of {len(self.runner.pairs)} tensor(s): {', '.join(map(str, shapes))}>"


class StateRunner:
    """Runs a model for all the states that pair its outputs and inputs alike, in any number of threads."""

    def __init__(self, planner: StatePlanner, relay: SegmentRunner, pairs: Pairs) -> None:
        self.pairs, self._planner, self._relay = pairs, planner, relay
        self._feeders = {name: output for output, name in pairs}
        ports = planner.signature.inputs
        self._kept = {port.name: port for port in ports if port.name in self._feeders}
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
                state.contents = contents.unready()  # It stays so if the call fails.
                outputs, state.contents = self._step(contents, arrays, seed)
        return outputs

    def _start(
        self, arrays: Mapping[str, Array], seed: Mapping[str, Array]
    ) -> tuple[dict[str, Array], _Contents]:
        """Makes the first call. An unknown open axis is tried as the batch, and starts empty if it grows."""
        given = {name: array.shape for name, array in arrays.items()}
        batch = next((shape[0] for shape in given.values() if shape), 0)
        if self._widths is None:
            self._inputs.sizes(given)  # This checks them.
            pairs = open_widths(self._planner.signature, self.pairs)
            shapes = given | self._zeros(given, {}, batch).shapes
            self._widths = self._planner.widths(pairs, shapes) if pairs else {}
        guess, empty = (self._zeros(given, self._widths, size) for size in (batch, 0))
        guessed = guess.shapes
        tried = [
            (x, axis)
            for axes, names, _ in empty.groups
            for x in names
            for axis in axes.lengths
            if guessed[x][axis]
        ]
        if tried:
            with suppress(ShapeError):
                outputs, after = self._step(guess, arrays, seed)
                shapes = after.shapes
                if all(shapes[name][axis : axis + 1] == (batch,) for name, axis in tried):
                    return outputs, after
        return self._step(empty, arrays, seed)

    def _zeros(self, given: Shapes, widths: Mapping[str, int], batch: int) -> _Contents:
        first = first_shapes(self._planner.signature, self.pairs, given, widths, batch)
        arrays = {name: np.zeros(shape, self._kept[name].dtype.numpy) for name, (_, shape) in first.items()}
        return _Contents(_grouped(first), arrays)

    def _step(
        self, contents: _Contents, arrays: Mapping[str, Array], seed: Mapping[str, Array]
    ) -> tuple[dict[str, Array], _Contents]:
        call = self._bind(contents, arrays)
        spare = _make_room(contents, call)
        feeds = {**arrays, **seed, **contents.arrays}
        if call.axes:
            feeds[FIRST_FREE] = _first_free(contents, call)
        if call.handover:
            results = self._relay.run(Bound(lambda x: call.run(x, spare), call.handover), feeds)
        else:
            results = call.run(feeds, spare)
        first_free = None
        if ROWS in results and (rows := on_host(results.pop(ROWS))).size:
            samples = rows.tolist()  # A token has one row, for which NumPy's calls would take far longer.
            if any(map(lt, map(min, samples), feeds[FIRST_FREE].tolist())):
                copied = contents.copy()._replace(first_free=np.zeros(len(rows), np.int64))
                return self._step(copied, arrays, seed)
            first_free = np.array([max(sample) + 1 for sample in samples], np.int64)
        kept = dict(contents.arrays)
        groups = [new for group in contents.groups for new in self._advance(group, call, results, kept)]
        outputs = results if call.handover else {name: on_host(x) for name, x in results.items()}
        return outputs, _Contents(groups, kept, call.axes, first_free)

    def _bind(self, contents: _Contents, arrays: Mapping[str, Array]) -> StateCall:
        flags = tuple([(name, arrays[name].item()) for name in self._flags if arrays[name].size == 1])
        form = StateForm(self.pairs, tuple([group[:2] for group in contents.groups]), flags)
        shapes = {name: array.shape for name, array in arrays.items()}
        shapes |= {group.names[0]: group.shape for group in contents.groups}
        return self._planner.bind_state(form, shapes)

    def _advance(
        self, group: _Group, call: StateCall, results: dict[str, Any], kept: dict[str, Any]
    ) -> list[_Group]:
        """Moves a group's outputs from the results to the `kept` arrays, and returns what it becomes."""
        axes, names, shape = group
        along, *others = set(map(call.axes.get, names))
        if along is not None and not others:
            kept.update(zip(names, map(results.pop, map(self._feeders.__getitem__, names)), strict=True))
            return [_Group(axes, names, _with_length(shape, along, call.length))]
        after = dict.fromkeys(names, (axes, shape))
        for name in names:
            array = results.pop(self._feeders[name], None)  # One that did not change may not be there.
            if name in call.axes:
                kept[name], after[name] = array, (axes, _with_length(shape, call.axes[name], call.length))
            elif array is not None and not _is_placeholder(array.shape, axes):
                kept[name], after[name] = array, (axes, array.shape)
        return _grouped(after)


def _grouped(inputs: Mapping[str, tuple[KeptAxes, tuple[int, ...]]]) -> list[_Group]:
    alike: dict[tuple[KeptAxes, tuple[int, ...]], list[str]] = {}
    for name, key in inputs.items():
        alike.setdefault(key, []).append(name)
    return [_Group(axes, tuple(names), shape) for (axes, shape), names in alike.items()]


def _make_room(contents: _Contents, call: StateCall) -> int:
    """Gives each array the shape that the call takes, and returns the rows that the call will leave spare."""
    arrays = contents.arrays
    capacity: int = next((arrays[name].shape[axis] for name, axis in call.axes.items()), 0)
    is_ready = contents.ready_for == call.axes
    if call.axes and capacity <= call.length:
        capacity, is_ready = call.length + max(LEAST_GROWTH, call.length // GROWTH_DIVISOR), False
    if not is_ready:
        shapes = contents.shapes
        wanted = {name: shape for name, shape in shapes.items() if arrays[name].shape != shape}
        wanted |= {name: _with_length(shapes[name], axis, capacity) for name, axis in call.axes.items()}
        resize(arrays, shapes, wanted, call.gpu)
    return capacity - call.length


def _first_free(contents: _Contents, call: StateCall) -> Array:
    """Returns each sample's first row that a call may write to. Any after it are padding, or spare."""
    if contents.first_free is not None:
        return contents.first_free
    name, axis = next(iter(call.axes.items()))
    shape = next(group.shape for group in contents.groups if name in group.names)
    return np.full(shape[0], shape[axis], np.int64)


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _is_placeholder(shape: tuple[int, ...], axes: KeptAxes) -> bool:
    """Tells whether it has the empty batch that a merged decoder gives for a cache that is unchanged."""
    return any(size == 0 and axis not in axes.lengths for axis, size in enumerate(shape))
