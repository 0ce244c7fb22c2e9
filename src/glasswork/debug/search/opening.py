"""Opens an If, a Loop or a Scan, so that `reduce` can go on cutting inside it.

An If gives way to the branch that it took. A loop gives way to its body on one trip, with the states that the
oracle has at the start of that trip. If no trip fails alone, the loop stays, with the fewest trips that fail.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from onnx import GraphProto, TensorProto, helper

from glasswork.debug.search.cutting import Cutter
from glasswork.debug.search.shrinking import least_failing
from glasswork.ir.dtype import Array
from glasswork.ir.graph import UniqueNames
from glasswork.onnx.calls import OnnxCall
from glasswork.onnx.schemas import attributes_of
from glasswork.support.wording import count

_FIRST_SCAN_WITHOUT_BATCHES = 9  # an opset


def open_call(cutter: Cutter, call: OnnxCall, fails: Callable[[Cutter], bool | None]) -> Cutter | None:
    """Returns a smaller graph that `fails` as the call does, if there is one."""
    if call.name == "If":
        branch = "then" if cutter.values[call.inputs[0]].item() else "else"
        body = cutter.model.bodies[call.layer][f"{branch}_branch"]
        inner = cutter.inside(body, f"the {branch} branch of {call.layer}")
        return inner if fails(inner) else None
    if call.name == "Loop":
        return _open_loop(_Loop(cutter, call), fails)
    if call.name == "Scan" and (call.opset or 0) >= _FIRST_SCAN_WITHOUT_BATCHES:
        return _open_loop(_Scan(cutter, call), fails)
    return None


def _open_loop(loop: _Repeated, fails: Callable[[Cutter], bool | None]) -> Cutter | None:
    if not (trips := loop.count_trips()):
        return None
    if (first := loop.trip(0)) and fails(first):  # Most faults do not depend on the data.
        return first
    shortened = cache(loop.shortened)
    fewest = least_failing(trips, lambda most: fails(shortened(most)))
    if fewest > 1 and (last := loop.trip(fewest - 1)) and fails(last):
        return last
    return shortened(fewest) if fewest < trips else None


class _Repeated(ABC):
    """Holds what a Loop and a Scan have in common."""

    def __init__(self, cutter: Cutter, call: OnnxCall, initial: slice) -> None:
        """`initial` picks the first states from the call's inputs."""
        self._cutter, self._call, self._initial = cutter, call, call.inputs[initial]
        self._body = cutter.model.bodies[call.layer]["body"]
        self._graph: GraphProto = call.attributes["body"].g
        self._names = UniqueNames([*cutter.values, *cutter.model.script.makers])

    def shortened(self, trips: int) -> Cutter:
        """Returns the loop alone, making only its first trips."""
        cutter, call = self._limited(trips)
        inner = cutter.running([call], [*self._cutter.part([self._call]).outputs])
        return replace(inner, path=(*inner.path, f"the first {count(trips, 'trip')} of {call.layer}"))

    def trip(self, number: int) -> Cutter | None:
        """Returns the body on a trip, counted from 0. It is None if a state is no tensor."""
        cutter, states = self._cutter, self._initial
        if number and states:
            cutter, call = self._limited(number)
            outputs = self._fresh_outputs()
            states = outputs[: len(states)]
            cutter = cutter.running([replace(call, outputs=outputs)], states)
        if not all(name in cutter.values for name in states):
            return None
        arguments = self._arguments(number, [cutter.values[name] for name in states])
        given = dict(zip((info.name for info in self._graph.input), arguments, strict=True))
        place = f"trip {number + 1} of {self._call.layer}"
        return self._cutter.given(given, vary=True).inside(self._body, place)

    def _fresh_outputs(self) -> tuple[str, ...]:
        """Returns names for all that the loop gives, of which the model may have left some out."""
        results = len(self._graph.output) - (self._call.name == "Loop")
        return tuple(self._fresh("result") for _ in range(results))

    def _fresh(self, role: str) -> str:
        return self._names.claim(f"{self._call.layer}/{role}")

    @abstractmethod
    def count_trips(self) -> int: ...

    @abstractmethod
    def _limited(self, trips: int) -> tuple[Cutter, OnnxCall]:
        """Returns a call that makes so many trips, and a cutter that has its inputs."""

    @abstractmethod
    def _arguments(self, number: int, states: list[Array]) -> list[Array]:
        """Returns the body's inputs on a trip."""


class _Loop(_Repeated):
    def __init__(self, cutter: Cutter, call: OnnxCall) -> None:
        super().__init__(cutter, call, slice(2, None))

    def count_trips(self) -> int:
        """Runs the loop with one more scan output, which gets the number of each trip."""
        graph, number, outputs = GraphProto(), self._fresh("number"), self._fresh_outputs()
        graph.CopyFrom(self._graph)
        graph.node.append(helper.make_node("Identity", [graph.input[0].name], [number]))
        graph.output.append(helper.make_tensor_value_info(number, TensorProto.INT64, self._shape_of(0)))
        numbers, attributes = self._fresh("numbers"), {"body": helper.make_attribute("body", graph)}
        counting = replace(self._call, outputs=(*outputs, numbers), attributes=attributes)
        return len(self._cutter.running([counting], [numbers]).values[numbers])

    def _limited(self, trips: int) -> tuple[Cutter, OnnxCall]:
        (old, *others), limit = self._call.inputs or ("",), self._fresh("limit")
        cutter = self._cutter.given({limit: np.array(trips, np.int64)}, vary=old in self._cutter.varying)
        return cutter, replace(self._call, inputs=(limit, *(others or [""])))

    def _arguments(self, number: int, states: list[Array]) -> list[Array]:
        return [np.full(self._shape_of(0), number, np.int64), np.full(self._shape_of(1), True), *states]

    def _shape_of(self, position: int) -> list[int]:
        """Returns the shape of the trip's number or condition, which some bodies declare as vectors."""
        return [1] * len(self._graph.input[position].type.tensor_type.shape.dim)


class _Scan(_Repeated):
    def __init__(self, cutter: Cutter, call: OnnxCall) -> None:
        attributes = attributes_of(call)
        scanned = attributes["num_scan_inputs"]
        super().__init__(cutter, call, slice(-scanned))
        axes, backwards = (attributes.get(f"scan_input_{x}") or [0] * scanned for x in ("axes", "directions"))
        self._scanned = list(zip(call.inputs[-scanned:], axes, backwards, strict=True))

    def count_trips(self) -> int:
        name, axis, _ = self._scanned[0]
        return int(self._cutter.values[name].shape[axis])

    def _limited(self, trips: int) -> tuple[Cutter, OnnxCall]:
        cutter, names = self._cutter, []
        for name, axis, is_backward in self._scanned:
            names.append(self._fresh("items"))
            items = cutter.values[name].take(range(-trips, 0) if is_backward else range(trips), axis)
            cutter = cutter.given({names[-1]: items}, vary=name in cutter.varying)
        return cutter, replace(self._call, inputs=(*self._initial, *names))

    def _arguments(self, number: int, states: list[Array]) -> list[Array]:
        items = (
            np.asarray(self._cutter.values[name].take(-1 - number if is_backward else number, axis))
            for name, axis, is_backward in self._scanned
        )
        return [*states, *items]
