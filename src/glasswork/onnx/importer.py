"""Makes the segments of a parsed model for given input shapes: what each is given, and what it hands on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from glasswork.errors import InputError, ModelError
from glasswork.graph.precision import widen
from glasswork.graph.reductions import number
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import UniqueNames
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, Shape
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.onnx.builder import SegmentBuilder, Stop
from glasswork.onnx.model import ParsedModel
from glasswork.onnx.script import LoopHeader
from glasswork.onnx.unrounded import is_unrounded, rounded, standing_for, unrounded
from glasswork.onnx.values import HeldList, TensorList, Value, each_tensor, nodes_of
from glasswork.onnx.wire import SMALL
from glasswork.program.segments import Entry, Handover, Parts, SequenceStep, SpecialisedArray
from glasswork.program.source import SEED, Port, Segment

# For a segment that has nothing to compute, since a graph needs an output.
_NOTHING = constant(np.zeros(0, np.float32))


def segment(
    model: ParsedModel, entry: Entry | None, shapes: Mapping[str, Shape], assume: Assumptions
) -> Segment:
    return _Importer(model, entry, shapes, assume).segment()


class _Importer:
    def __init__(
        self, model: ParsedModel, entry: Entry | None, shapes: Mapping[str, Shape], assume: Assumptions
    ) -> None:
        self.builder = builder = SegmentBuilder(model, assume, entry.place if entry else 0)
        self._arrays: dict[str, Node] = {}  # all that the segment is given
        self._specialised: set[Node] = set()
        if entry is None:
            shapes = {**shapes, SEED.name: (2,)}
            for port in [*model.signature.inputs, *[SEED] * model.signature.draws]:
                self._arrays[port.name] = _input(port, shapes)
                builder.define(port.name, self._arrays[port.name], model.layers[port.name])
        for name, tensor in model.tensors.items():
            if entry is None or name not in entry.values:
                builder.add_tensor(name, tensor, model.layers[name])
        if entry is not None:
            self._resume(entry, shapes)
        self._outputs: dict[Node, str] = {}
        self._output_names = UniqueNames(self._arrays)
        self._given = {node: name for name, node in self._arrays.items()}

    def segment(self) -> Segment:
        builder = self.builder
        if stop := builder.run():
            return self._finish(self._handover(stop))
        ports = {port.name: port for port in builder.model.signature.outputs}
        results = {
            name: _output(ports.get(name), builder.read(name)) for name in builder.model.script.results
        }
        tensors = {name: x for name, x in results.items() if isinstance(x, Node)}
        if len(tensors) == len(results):
            return self._finish(None, tensors)
        # Each array is the caller's own, so none may be an input, or stand twice.
        outputs: dict[str, Node] = {}
        values = {name: _parts(name, x, self._output_names, outputs) for name, x in results.items()}
        held = {name: x.name for name, x in results.items() if isinstance(x, HeldList)}
        return self._finish(Handover(None, values, {name: name for name in outputs}, held=held), outputs)

    def _resume(self, entry: Entry, shapes: Mapping[str, Shape]) -> None:
        self._arrays = {
            name: ops.input_(name, dtype, shapes[name]) for name, (dtype, _) in entry.arrays.items()
        }
        self._arrays |= {name: _known(x, shapes[name]) for name, x in entry.specialised.items()}
        self._specialised = {self._arrays[name] for name in entry.specialised}
        nodes = self._arrays | {
            name: standing_for(self._arrays[name], DType(dtype)) for name, dtype in entry.unrounded.items()
        }
        for name, parts in entry.values.items():
            if isinstance(parts, str) and parts not in self._arrays:
                continue  # the scan output of a loop that made no trip
            self.builder.define(name, _value(parts, nodes.__getitem__), name)
        self.builder.values |= {name: HeldList(name) for name in entry.held}

    def _handover(self, stop: Stop) -> Handover:
        builder = self.builder
        step = self._step(stop)
        made = [*stop.stacked, *([step.result] if step else [])]  # by the runner
        live = builder.model.script.live(stop.place).intersection(builder.values)
        handed = {
            name: builder.values[name]
            for name in sorted(live.difference([step.result] if step else []))
            if name in stop.specialised or name not in builder.static
        }
        held = self._held(handed, stop)
        names, nodes = UniqueNames(made), dict[str, Node]()
        values = {name: _parts(name, x, names, nodes) for name, x in handed.items() if name not in held}
        declared = {name: x.dtype.value for name, x in nodes.items() if is_unrounded(x)}
        nodes = {name: unrounded(x) for name, x in nodes.items()}
        specialised = [
            parts
            for name, parts in values.items()
            if isinstance(parts, str)
            and (name in stop.specialised or (name not in stop.hidden and self._is_known(nodes[parts])))
        ]
        feeds = {name: self._array_of(node, name) for name, node in nodes.items()}
        scanned = {
            name: [self._array_of(widen(unrounded(x)), name) for x in items]
            for name, items in builder.scans.items()
        }
        halves = {
            name: x.dtype.value for name, items in builder.scans.items() for x in items if x.dtype.is_half
        }
        values |= {name: name for name in made if not (step and step.gives_sequence)}
        call = builder.model.script.instructions[stop.place - bool(step)].call
        varying = {name: self._varying(node, name in specialised) for name, node in nodes.items()}
        varying |= {name: [0] for name in stop.stacked}
        handover = Handover(stop.place, values, feeds, specialised, scanned, stop.stacked, declared, halves)
        return replace(handover, layer=call.layer, title=call.title, held=held, step=step, varying=varying)

    def _varying(self, node: Node, is_specialised: bool) -> list[int]:
        """Returns the axes that are no constants, or of a specialised array such elements."""
        if is_specialised:
            return self.builder.folder.varying_elements(node)
        return [axis for axis, extent in enumerate(node.shape) if not isinstance(extent, int)]

    def _step(self, stop: Stop) -> SequenceStep | None:
        if (operation := stop.operation) is None:
            return None
        instruction = self.builder.model.script.instructions[stop.place - 1]
        (result,), sequence = instruction.writes, operation.sequence.name if operation.sequence else ""
        arrays = [self._array_of(rounded(x), f"{result}/operand") for x in operation.operands]
        title = instruction.call.title
        return SequenceStep(operation.kind, sequence, arrays, operation.attributes, result, title)

    def _held(self, values: Mapping[str, Value], stop: Stop) -> dict[str, str | list[str]]:
        """Returns the sequences for the runner to hold. At the start of a loop's trip, it takes all."""
        following = self.builder.model.script.instructions[stop.place : stop.place + 1]
        is_trip = any(isinstance(x, LoopHeader) for x in following)
        held: dict[str, str | list[str]] = {}
        for name, value in values.items():
            if isinstance(value, HeldList):
                held[name] = value.name
            elif isinstance(value, TensorList) and is_trip:
                held[name] = [self._array_of(rounded(x), name) for x in value.items]
        return held

    def _is_known(self, node: Node) -> bool:
        """Says whether to specialise the next segment for this value, so that it need not stop to ask."""
        is_shape = node.dtype.is_integer and isinstance(node.size, int) and node.size <= SMALL
        return node in self._specialised or (is_shape and self.builder.folder.knows(node))

    def _array_of(self, node: Node, wanted: str) -> str:
        """Returns the name of the node's array, and makes it an output unless the segment was given it."""
        if node not in self._given and node not in self._outputs:
            self._outputs[node] = self._output_names.claim(wanted)
        return self._given.get(node) or self._outputs[node]

    def _finish(self, handover: Handover | None, outputs: Mapping[str, Node] | None = None) -> Segment:
        builder = self.builder
        outputs = outputs or {name: node for node, name in self._outputs.items()}
        outputs = outputs or {self._output_names.claim("nothing"): _NOTHING}
        graph = builder.provenance.graph((x for x in self._arrays.values() if x.op is Op.INPUT), outputs)
        weights = {node.attrs["name"]: builder.data[node] for node in graph.nodes if node.op is Op.WEIGHT}
        return Segment(graph, weights, handover)


def _known(array: SpecialisedArray, sizes: Sequence[Dim]) -> Node:
    rest, each = np.frombuffer(array.bits, array.dtype.numpy), iter(sizes)
    if not sizes:
        return constant(rest.reshape(array.shape))

    def element(sign: int) -> Node:
        if array.holds_ratios:
            return _ratio(next(each), next(each))
        return number(sign * next(each), array.dtype)

    scalars = [element(sign) if sign else constant(x) for sign, x in zip(array.signs, rest, strict=True)]
    if all(x.op is Op.CONSTANT for x in scalars):
        return constant(np.array([x.array for x in scalars]).reshape(array.shape))
    joined = ops.concat([ops.reshape(x, (1,)) for x in scalars], 0) if array.shape else scalars[0]
    return ops.reshape(joined, array.shape)


def _ratio(top: Dim, bottom: Dim) -> Node:
    if isinstance(top, int) and isinstance(bottom, int):
        return constant(top / bottom, DType.f32)
    return ops.cast(number(top, DType.f64) / number(bottom, DType.f64), DType.f32)


def _parts(name: str, value: Value, names: UniqueNames, nodes: dict[str, Node]) -> Parts:
    """Names each of the value's tensors, in `nodes` too."""
    own = {names.claim(name): node for node in nodes_of(value)}
    nodes |= own
    return list(own) if isinstance(value, TensorList) else next(iter(own), None)


def _value(parts: Parts, node_of: Callable[[str], Node]) -> Value:
    if isinstance(parts, str):
        return node_of(parts)
    return None if parts is None else TensorList(list(map(node_of, parts)))


def _input(port: Port, shapes: Mapping[str, Shape]) -> Node:
    if port.is_sequence:
        raise InputError(f"the input {port.name!r} is a sequence, and takes a list of arrays from Python")
    if port.name not in shapes:
        raise InputError(f"the input {port.name!r} has no shape")
    return ops.input_(port.name, port.dtype, shapes[port.name])


def _output(port: Port | None, value: Value) -> Value:
    for node in nodes_of(value):
        if port and node.dtype is not port.dtype:
            raise ModelError(
                f"its output {port.name!r} is declared {port.dtype.value}, but is {node.dtype.value}"
            )
    return each_tensor(rounded, value)
