"""Recurrent layers. The inputs of all steps are projected at once, and a loop takes a few steps a trip."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from glasswork.errors import ModelError, UnsupportedError
from glasswork.graph import activations as functions
from glasswork.graph import indexing, movement
from glasswork.graph.broadcasting import along, coerce, positions
from glasswork.graph.movement import move_axis, narrow, pad_axis, unsqueeze
from glasswork.graph.precision import widen
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, ceil_div
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op
from glasswork.ir.types import Type
from glasswork.onnx.operators.quantised import dequantize, round_to_uint8
from glasswork.onnx.operators.registry import Context, expect_count, expect_shape
from glasswork.onnx.operators.writer import Trip, Writer, scripted
from glasswork.onnx.tensors import text

# A trip returns to Python, which takes as long as a step or two. More steps would take longer to compile.
_STEPS_PER_TRIP = 8

Activation = Callable[[Node], Node]

# By name: the function, and its alpha and beta by default, as far as it has them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Node], Sequence[float]]] = {
    "relu": (functions.relu, ()),
    "tanh": (partial(make, Op.TANH), ()),
    "sigmoid": (functions.sigmoid, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "leakyrelu": (functions.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.select(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: make(Op.TANH, x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (functions.hard_sigmoid, (0.2, 0.5)),
    "elu": (functions.elu, (1.0,)),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
}


class _Weights(NamedTuple):
    """The weights of one direction that every step reads, gate by gate."""

    recurrent: Node  # [gates, hidden, hidden]
    bias: Node | None  # [gates, hidden]
    peepholes: Node | None  # [3, hidden]


class _Cell(NamedTuple):
    # Takes a direction, the projected input [batch, gates, hidden], the weights and the states.
    step: Callable[..., Sequence[Node]]
    gates: int
    states: int
    activations: Sequence[str]  # by default
    is_quantised: bool = False  # whether each step reads the hidden state rounded to 8 bits


@dataclass(frozen=True)
class _Direction:
    cell: _Cell
    number: int
    count: int  # of directions
    is_backward: bool
    time_axis: int  # of the input. The states have their directions there.
    activations: Sequence[Activation]
    clip: float | None

    def gate(self, function: int, x: Node) -> Node:
        return self.activations[function](
            x if self.clip is None else functions.clip(x, -self.clip, self.clip)
        )


def _row(x: Node, number: int, axis: int = 0) -> Node:
    return indexing.take(x, ops.index(number), axis)


def _recur(h: Node, weights: _Weights, first: int, count: int) -> Node:
    """Returns what the hidden state adds to some gates."""
    added = ops.contract(h, narrow(weights.recurrent, 0, first, count), "bk,ghk->bgh")
    return (
        added
        if weights.bias is None
        else added + restore(narrow(weights.bias, 0, first, count), [0], added.shape)
    )


def _rnn_step(way: _Direction, x: Node, weights: _Weights, h: Node) -> list[Node]:
    return [way.gate(0, _row(x + _recur(h, weights, 0, 1), 0, 1))]


def _gru_step(way: _Direction, x: Node, weights: _Weights, h: Node, *, resets_last: int) -> list[Node]:
    added = _recur(h, weights, 0, 3 if resets_last else 2)
    update, reset = (way.gate(0, _row(x, k, 1) + _row(added, k, 1)) for k in (0, 1))
    kept = reset * _row(added, 2, 1) if resets_last else _row(_recur(reset * h, weights, 2, 1), 0, 1)
    return [(1 - update) * way.gate(1, _row(x, 2, 1) + kept) + update * h]


def _lstm_step(
    way: _Direction, x: Node, weights: _Weights, h: Node, cell: Node, *, is_coupled: int
) -> list[Node]:
    sums = x + _recur(h, weights, 0, 4)

    def gate(k: int, seen: Node) -> Node:
        if weights.peepholes is None:
            return way.gate(0, _row(sums, k, 1))
        return way.gate(0, _row(sums, k, 1) + restore(_row(weights.peepholes, k), [0], seen.shape) * seen)

    admit = gate(0, cell)
    cell = (1 - admit if is_coupled else gate(2, cell)) * cell + admit * way.gate(1, _row(sums, 3, 1))
    return [gate(1, cell) * way.activations[2](cell), cell]


def _layer(
    w: Writer,
    inputs: Sequence[str],
    cell: _Cell,
    *,
    direction: str,
    layout: int = 0,
    hidden_size: int = 0,  # which the weights' shapes say too
    clip: float | None = None,
    activations: Sequence[bytes] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> list[str]:
    """Writes a recurrent layer, and returns all the hidden states and then each last state."""
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    count, each = len(backwards), len(cell.activations)
    names = list(map(text, activations)) or [*cell.activations] * count
    if len(names) < count * each:
        raise ModelError(f"expected {count * each} activation(s), but found {len(names)}")
    chosen = _activations(names, [iter(activation_alpha), iter(activation_beta)])
    results = [
        _direction(w, inputs, _Direction(cell, k, count, is_backward, layout, chosen[k * each :], clip))
        for k, is_backward in enumerate(backwards)
    ]
    axes = [1 + layout, layout, layout]
    return [w.step(_join, *parts, axis=axis) for axis, *parts in zip(axes, *results, strict=False)]


def _direction(w: Writer, inputs: Sequence[str], way: _Direction) -> list[str]:
    x, weights, recurrent, bias, lengths, *initial, peepholes = [*inputs, *[""] * 8][:8]
    count, length = way.cell.states, w.step(_length, x, axis=way.time_axis)
    trips, xs, counts, *initial = w.steps(
        3 + count, _project, x, weights, bias, lengths, *initial[:count], way=way
    )

    def trip(number: str, states: Sequence[str]) -> Trip:
        ys, *states = w.steps(
            1 + count, _steps, number, xs, counts, recurrent, bias, peepholes, *states, way=way
        )
        return Trip(states, [ys])

    *states, ys = w.loop(trip, initial, limit=trips, scans=[Type(DType.f32)], most_unrolled=1)
    return w.steps(1 + count, _results, ys, length, lengths, weights, *states, way=way)


def _activations(names: Sequence[str], given: Sequence[Iterator[float]]) -> list[Activation]:
    """Returns the activations. Each takes the next of the `given` alphas and betas only if it has one."""
    chosen: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"a recurrent layer with the activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        chosen.append(partial(_activate, function, list(map(next, given, defaults))))
    return chosen


def _activate(function: Callable[..., Node], numbers: Sequence[float], x: Node) -> Node:
    return function(x, *numbers)


def _length(c: Context, x: Node, *, axis: int) -> Node:
    expect_count(x.shape, 3, "input's shape")
    return ops.index(x.shape[axis])


def _own(c: Context, x: Node, way: _Direction, shape: Sequence[Dim], role: str, axis: int = 0) -> Node:
    """Returns this direction's part of an operand, which has to have this shape."""
    expected = (*shape[:axis], way.count, *shape[axis:])
    return widen(_row(expect_shape(c, x, expected, role), way.number, axis))


def _biases(c: Context, bias: Node, way: _Direction, hidden: Dim) -> Node:
    return ops.reshape(
        _own(c, bias, way, [2 * way.cell.gates * hidden], "biases"), [2, way.cell.gates, hidden]
    )


def _project(
    c: Context,
    x: Node,
    weights: Node,
    bias: Node | None,
    lengths: Node | None,
    *initial: Node | None,
    way: _Direction,
) -> list[Node]:
    """Returns the trip count, each trip's projected inputs and which are valid, and the first states."""
    x = widen(move_axis(x, way.time_axis, 0))
    expect_count(weights.shape, 3, "weights' shape")
    (length, batch, width), hidden = x.shape, weights.shape[1] // way.cell.gates
    weights = _own(c, weights, way, [way.cell.gates * hidden, width], "weights")
    xs = ops.contract(x, ops.reshape(weights, [way.cell.gates, hidden, width]), "tbk,ghk->tbgh")
    if bias is not None:
        xs += restore(_row(_biases(c, bias, way, hidden), 0), [0, 1], xs.shape)
    ends = (
        ops.index(length)
        if lengths is None
        else along(ops.cast(lengths, DType.i64), 1, [length, batch], c.assume)
    )
    steps = length if isinstance(length, int) and 0 < length < _STEPS_PER_TRIP else _STEPS_PER_TRIP
    trips = ceil_div(length, steps)

    def by_trip(x: Node) -> Node:
        x = pad_axis(ops.flip(x, [0] if way.is_backward else []), 0, 0, trips * steps - length)
        return ops.reshape(x, [trips, steps, *x.shape[1:]])

    zeros, axis = ops.full([batch, hidden], constant(0, x.dtype)), way.time_axis
    states = [zeros if s is None else _own(c, s, way, zeros.shape, "initial state", axis) for s in initial]
    return [ops.index(trips), by_trip(xs), by_trip(positions([length, batch], 0) < ends), *states]


def _steps(
    c: Context,
    number: Node,
    xs: Node,
    counts: Node,
    recurrent: Node,
    bias: Node | None,
    peepholes: Node | None,
    *given: Node,
    way: _Direction,
) -> list[Node]:
    """Returns one trip's outputs and the states after it. A step past the end leaves the states alone."""
    xs, counts = indexing.take(xs, number, 0), indexing.take(counts, number, 0)
    steps, batch, _, hidden = xs.shape
    recurrent = _own(c, recurrent, way, [way.cell.gates * hidden, hidden], "recurrent weights")
    weights = _Weights(
        ops.reshape(recurrent, [way.cell.gates, hidden, hidden]),
        None if bias is None else _row(_biases(c, bias, way, hidden), 1),
        None
        if peepholes is None
        else ops.reshape(_own(c, peepholes, way, [3 * hidden], "peepholes"), [3, hidden]),
    )
    states, ys = [coerce(state, [batch, hidden]) for state in given], []
    for k in range(c.assume.fix(steps)):
        counted = restore(coerce(_row(counts, k), [batch]), [1], (batch, hidden))
        x = coerce(_row(xs, k), [batch, way.cell.gates, hidden])
        h = round_to_uint8(c, states[0]) if way.cell.is_quantised else states[0]
        new = way.cell.step(way, x, weights, h, *states[1:])
        states = [ops.select(counted, *pair) for pair in zip(new, states, strict=True)]
        ys.append(unsqueeze(states[0], [0]))
    return [ops.concat(ys, 0), *states]


def _results(
    c: Context, ys: Node, length: Node, lengths: Node | None, weights: Node, *states: Node, way: _Direction
) -> list[Node]:
    """Returns the outputs, zeroed past each sequence's end, and the states, zeroed for an empty one."""
    (steps,), shape = c.dims(length, "length"), states[0].shape
    if ys.size == 0:
        y = ops.full([steps, *shape], constant(0, ys.dtype))
    else:
        y = coerce(ops.reshape(ys, [ys.shape[0] * ys.shape[1], *ys.shape[2:]]), [steps, *shape])
    y = ops.flip(y, [0] if way.is_backward else [])
    if lengths is not None:
        ends = ops.cast(lengths, DType.i64)
        y = ops.select(positions(y.shape, 0) < along(ends, 1, y.shape, c.assume), y, 0)
        states = tuple(ops.select(along(ends, 0, x.shape, c.assume) > 0, x, 0) for x in states)
    return [ops.cast(x, weights.dtype) for x in (move_axis(y, 0, way.time_axis), *states)]


def _join(c: Context, *directions: Node, axis: int) -> Node:
    return movement.concat([unsqueeze(x, [axis]) for x in directions], axis, c.assume)


_FORMS: dict[str, Any] = {"direction": ("forward", "reverse", "bidirectional"), "layout": (0, 1)}


@scripted("RNN", _layer, **_FORMS)
def rnn(w: Writer, *inputs: str, **attributes: Any) -> list[str]:
    return _layer(w, inputs, _Cell(_rnn_step, 1, 1, ["Tanh"]), **attributes)


@scripted("GRU", _layer, linear_before_reset=(0, 1), **_FORMS)
def gru(w: Writer, *inputs: str, linear_before_reset: int, **attributes: Any) -> list[str]:
    step = partial(_gru_step, resets_last=linear_before_reset)
    return _layer(w, inputs, _Cell(step, 3, 1, ["Sigmoid", "Tanh"]), **attributes)


@scripted("LSTM", _layer, input_forget=(0, 1), **_FORMS)
def lstm(w: Writer, *inputs: str, input_forget: int, **attributes: Any) -> list[str]:
    step = partial(_lstm_step, is_coupled=input_forget)
    return _layer(w, inputs, _Cell(step, 4, 2, ["Sigmoid", "Tanh", "Tanh"]), **attributes)


@scripted("com.microsoft.DynamicQuantizeLSTM", _layer, input_forget=(0, 1), direction=_FORMS["direction"])
def quantised_lstm(
    w: Writer, *inputs: str, direction: str = "forward", input_forget: int = 0, **attributes: Any
) -> list[str]:
    """Writes an LSTM whose eight inputs are followed by a scale and zero point for both sets of weights."""
    if len(inputs) != 12 or not all([*inputs[:3], *inputs[8:]]):
        raise ModelError("it needs an input, and two sets of weights with their scales and zero points")
    x = w.step(round_to_uint8, inputs[0])
    weights = w.step(_real_weights, inputs[1], *inputs[8:10]), w.step(_real_weights, inputs[2], *inputs[10:])
    step = partial(_lstm_step, is_coupled=input_forget)
    cell = _Cell(step, 4, 2, ["Sigmoid", "Tanh", "Tanh"], is_quantised=True)
    return _layer(w, [x, *weights, *inputs[3:8]], cell, direction=direction, **attributes)


def _real_weights(c: Context, codes: Node, scale: Node, zero: Node) -> Node:
    """Dequantises weights that are stored transposed, with a scale for each direction or each column."""
    expect_count(codes.shape, 3, "weights' shape")
    if scale.rank < 2:
        return ops.permute(dequantize(c, codes, scale, zero, axis=0), [0, 2, 1])
    scale, zero = (unsqueeze(x, [1]) for x in (scale, zero))
    real = dequantize(c, codes, scale, zero, axis=1, block_size=c.assume.fix(codes.shape[1]))
    return ops.permute(real, [0, 2, 1])
