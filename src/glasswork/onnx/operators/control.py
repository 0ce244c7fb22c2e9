"""Control flow. Each operator is spelled out as jumps in the model's script."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from onnx import GraphProto, ValueInfoProto

from glasswork.errors import ModelError, ShapeError, UnsupportedError
from glasswork.graph import indexing
from glasswork.graph.broadcasting import describe
from glasswork.graph.movement import axis_of, move_axis
from glasswork.ir import ops
from glasswork.ir.node import Node, constant
from glasswork.ir.types import Type
from glasswork.onnx.operators.registry import Context, expect_count
from glasswork.onnx.operators.writer import Trip, Writer, scripted
from glasswork.onnx.tensors import dtype_of


@scripted("If")
def if_(w: Writer, condition: str, *, then_branch: GraphProto, else_branch: GraphProto) -> list[str]:
    count = len(then_branch.output)
    _expect_outputs(then_branch, len(w.call.outputs))
    expect_count(else_branch.output, count, "else branch's outputs")
    return w.branch(condition, count, partial(w.graph, then_branch, []), partial(w.graph, else_branch, []))


@scripted("Loop")
def loop(w: Writer, limit: str = "", condition: str = "", *initial: str, body: GraphProto) -> list[str]:
    _expect_outputs(body, 1 + max(len(initial), len(w.call.outputs)))

    def trip(number: str, states: Sequence[str]) -> Trip:
        ranks = [len(info.type.tensor_type.shape.dim) for info in body.input[:2]]
        goes_on, *results = w.graph(body, [*w.steps(2, _begin, number, ranks=ranks), *states])
        return Trip(results[: len(states)], results[len(states) :], goes_on)

    scans = list(map(_declared, body.output[1 + len(initial) :]))
    return w.loop(trip, initial, limit=limit, condition=condition, scans=scans)


def _begin(c: Context, number: Node, *, ranks: Sequence[int]) -> list[Node]:
    """Returns the trip's number and condition, as vectors if the body declares them so, as some do."""
    return [ops.reshape(x, [1] * rank) for x, rank in zip([number, constant(True)], ranks, strict=False)]


@scripted("Scan")
def scan(
    w: Writer,
    *inputs: str,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[str]:
    if (w.call.opset or 0) < 9:
        raise UnsupportedError("Scan as in opset 8")
    if not 0 < num_scan_inputs <= len(inputs):
        raise ModelError(f"it cannot scan {num_scan_inputs} of its {len(inputs)} input(s)")
    initial, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    _expect_outputs(body, max(len(initial), len(w.call.outputs)))
    scans = list(map(_declared, body.output[len(initial) :]))
    axes, backwards = (_each(x, len(scanned)) for x in (scan_input_axes, scan_input_directions))

    def trip(number: str, states: Sequence[str]) -> Trip:
        items = w.steps(len(scanned), _items, number, *scanned, axes=axes, backwards=backwards)
        results = w.graph(body, [*states, *items])
        return Trip(results[: len(states)], results[len(states) :])

    results = w.loop(trip, initial, limit=w.step(_length, *scanned, axes=axes), scans=scans)
    ways = (_each(x, len(scans)) for x in (scan_output_axes, scan_output_directions))
    for k, (axis, is_backward) in enumerate(zip(*ways, strict=True), len(initial)):
        if axis or is_backward:
            results[k] = w.step(_arrange, results[k], axis=axis, is_backward=is_backward)
    return results


def _length(c: Context, *scanned: Node, axes: Sequence[int]) -> Node:
    first, *others = lengths = [x.shape[axis_of(a, x.rank)] for x, a in zip(scanned, axes, strict=True)]
    if not all(c.assume.equal(first, length) for length in others):
        raise ShapeError(f"the inputs that it scans differ in length: {describe(lengths, c.assume)}")
    return ops.index(first)


def _items(
    c: Context, number: Node, *scanned: Node, axes: Sequence[int], backwards: Sequence[int]
) -> list[Node]:
    return [
        indexing.take(x, c.folder.simplest(-1 - number) if is_backward else number, axis_of(axis, x.rank))
        for x, axis, is_backward in zip(scanned, axes, backwards, strict=True)
    ]


def _arrange(c: Context, stacked: Node, *, axis: int, is_backward: int) -> Node:
    return move_axis(ops.flip(stacked, [0] if is_backward else []), 0, axis_of(axis, stacked.rank))


def _each(given: Sequence[int], count: int) -> Sequence[int]:
    expect_count(given or range(count), count, "axes and directions")
    return given or [0] * count


def _expect_outputs(graph: GraphProto, least: int) -> None:
    if len(graph.output) < least:
        raise ModelError(f"expected {least} output(s) of its subgraph, but found {len(graph.output)}")


def _declared(info: ValueInfoProto) -> Type | None:
    """Returns a value's declared type. A size that is not declared is 0, as in ONNX Runtime."""
    declared = info.type.tensor_type
    if not declared.elem_type:
        return None
    return Type(dtype_of(declared.elem_type), tuple(max(0, dim.dim_value) for dim in declared.shape.dim))
