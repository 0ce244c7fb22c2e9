"""Follows a script from some instruction, and builds the nodes of one segment.

It takes each branch whose condition follows from constants and shapes, and unrolls short loops. Where only a
run can say how to go on, it stops.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from glasswork.errors import ModelError, UnsupportedError
from glasswork.graph import movement
from glasswork.ir import ops
from glasswork.ir.graph import Provenance, UniqueNames
from glasswork.ir.guards import Assumptions
from glasswork.ir.node import Node, constant, walk
from glasswork.ir.op import Op
from glasswork.ir.types import Type
from glasswork.onnx.calls import OnnxCall, inline
from glasswork.onnx.folding import ConstantFolder, UnknownValueError, is_small
from glasswork.onnx.messages import about
from glasswork.onnx.model import ParsedModel
from glasswork.onnx.operators.registry import Context
from glasswork.onnx.operators.writer import truth
from glasswork.onnx.schemas import function_body
from glasswork.onnx.script import (
    Apply,
    Assign,
    Branch,
    Instruction,
    Jump,
    LoopHeader,
    ScanOutput,
    Script,
    Stack,
)
from glasswork.onnx.scripting import ScriptBuilder
from glasswork.onnx.tensors import OnnxTensor
from glasswork.onnx.unrounded import ROUNDING, is_unrounded, standing_for, unrounded, without_rounding
from glasswork.onnx.values import TAKE_ANY_VALUE, HeldOperation, Value, each_tensor, nodes_of, tensors_in
from glasswork.program.source import Span


class Stop(NamedTuple):
    """Where a segment ends, and what the next one needs of it."""

    place: int
    specialised: Collection[str] = ()  # values whose elements it has to know
    hidden: Collection[str] = ()  # values that it must not know, so that it serves every trip of a loop
    stacked: Sequence[str] = ()
    operation: HeldOperation | None = None  # what the runner does for the instruction before that place


class SegmentBuilder:
    def __init__(self, model: ParsedModel, assume: Assumptions, start: int = 0) -> None:
        self.model, self.assume = model, assume
        self.values: dict[str, Value] = {}
        # The values that follow from weights alone. A later segment makes them again for itself.
        self.static: set[str] = set()
        self.scans: defaultdict[str, list[Node]] = defaultdict(list)  # this segment's items
        self.data: dict[Node, Span | bytes] = {}
        self.provenance = Provenance()
        self.folder = ConstantFolder(assume)
        self._start, self._is_first = start, True

    def define(self, name: str, value: Value, layer: str | None) -> None:
        self.values[name] = value
        for node in nodes_of(value):
            self.provenance.add(node, [] if layer is None else [layer])

    def add_tensor(self, name: str, tensor: OnnxTensor, layer: str) -> None:
        array = tensor.array
        if array is not None and tensor.is_literal:
            node = constant(array)
        else:
            node = ops.weight(name, tensor.dtype, tensor.shape)
            self.data[node] = tensor.data
            if array is not None:
                self.folder.reveal(node, array)
        self.define(name, node, layer)
        self.static.add(name)

    def read(self, name: str) -> Value:
        if name and name not in self.values:
            self._make_again(name)
        return self.values[name] if name else None

    def run(self) -> Stop | None:
        """Builds the segment, and returns where it stops, or None if the script has ended."""
        instructions, place = self.model.script.instructions, self._start
        while place < len(instructions):
            instruction = instructions[place]
            with about(instruction.call.title):
                try:
                    after = self._follow(instruction, place, instruction.call.layer, self._start)
                except UnknownValueError as unknown:
                    if names := self._operands_behind(unknown, instruction):
                        after = Stop(place, names)
                    else:
                        self.folder.may_fix = True
                        continue
                except HeldOperation as operation:
                    after = Stop(place + 1, operation=operation)
            if isinstance(after, Stop):
                return after
            place, self._is_first, self.folder.may_fix = after, False, False
        return None

    def _follow(self, instruction: Instruction, place: int, layer: str, start: int) -> int | Stop:
        """Builds an instruction, and returns the next one's index or a stop. The segment began at `start`."""
        inputs = list(map(self.read, instruction.reads))
        context = self._context(instruction, layer)
        match instruction:
            case Apply():
                self._apply(instruction, inputs, context)
            case Assign():
                # A loop or a branch only passes values on, and has no part in the kernels that make them.
                only_passes = layer in self.model.bodies
                for name, value in zip(instruction.writes, inputs, strict=True):
                    is_made = only_passes and all(map(self.provenance.of, nodes_of(value)))
                    self.define(name, value, None if is_made else layer)
            case LoopHeader():
                return self._begin_trip(instruction, place, start)
            case Branch():
                (condition,) = tensors_in(inputs)
                goes_on = context.value(truth(context, condition), "condition").item()
                return place + 1 if goes_on else instruction.target
            case Jump():
                return instruction.target
            case ScanOutput():
                for name, item in zip(instruction.scans, tensors_in(inputs), strict=True):
                    self.scans[name].append(item)
            case Stack() if instruction.writes and instruction.head <= start < place:
                return Stop(place, stacked=instruction.writes)
            case Stack():
                for name, empty in zip(instruction.writes, instruction.empties, strict=True):
                    if start != place or name not in self.values:
                        self.define(name, self._stacked(self.scans.pop(name, []), empty), layer)
        return place + 1

    def _context(self, instruction: Instruction, layer: str) -> Context:
        return Context(layer, instruction.call.opset or 0, len(instruction.writes), self.assume, self.folder)

    def _apply(self, apply: Apply, inputs: Sequence[Value], context: Context) -> None:
        if apply.function not in TAKE_ANY_VALUE and apply.call.name != "Identity":
            tensors_in([x for name, x in zip(apply.reads, inputs, strict=True) if name])
        if apply.function is None:
            self._apply_definition(apply.call, inputs, context.layer)
        else:
            self._apply_function(apply, apply.function, inputs, context)
        if self.static.issuperset(filter(None, apply.reads)):
            self.static.update(apply.writes)
        else:
            self.static.difference_update(apply.writes)

    def _apply_function(
        self, apply: Apply, function: Callable[..., Any], inputs: Sequence[Value], context: Context
    ) -> None:
        context = replace(context, seeds=tensors_in(inputs[: apply.seeds]))
        made = function(context, *inputs[apply.seeds :], **apply.attributes)
        operands, rounds = {node for x in inputs for node in nodes_of(x)}, apply.call.op in ROUNDING
        for name, x in zip(apply.writes, [made] if isinstance(made, Value) else made, strict=False):
            if name:
                value = x if rounds else each_tensor(partial(without_rounding, operands=operands), x)
                self.define(name, self._folded(value), context.layer)

    def _folded(self, x: Value) -> Value:
        if not isinstance(x, Node) or x.size != 1:
            return x
        simplest = self.folder.simplest(unrounded(x))
        return standing_for(simplest, x.dtype) if is_unrounded(x) else simplest

    def _apply_definition(self, call: OnnxCall, inputs: Sequence[Value], layer: str) -> None:
        """Builds a standard operator from its function body, all of whose nodes belong to one layer."""
        opsets = {call.domain: call.opset or 0}
        body = function_body(call, [x if isinstance(x, Node) else None for x in inputs])
        inner = ScriptBuilder(self._names, opsets)
        inner.write(inline(call, body, opsets, self._names))
        script = inner.finish(call.outputs)
        if missing := ", ".join(inner.missing.places):
            raise UnsupportedError(f"in this form it needs {missing}, which is not supported")
        for name, tensor in inner.tensors.items():
            self.add_tensor(name, tensor, layer)
        self._run_whole(script, layer)

    def _run_whole(self, script: Script, layer: str) -> None:
        place: int | Stop = 0
        while isinstance(place, int) and place < len(script.instructions):
            place = self._follow(script.instructions[place], place, layer, start=-1)
        if isinstance(place, Stop):
            raise UnsupportedError("in this form it needs a long loop, which is not supported")

    def _begin_trip(self, head: LoopHeader, place: int, start: int) -> int | Stop:
        goes_on, limit = (self._constant(name) for name in head.reads)
        if goes_on == 0:
            return head.target
        is_specialised = start == place and self._is_first
        is_short = limit is not None and limit <= head.most_unrolled
        # A segment that began inside the loop has to serve any trip.
        if goes_on and (is_specialised or (is_short and not place <= start < head.target)):
            return place + 1
        return Stop(place, head.reads[:1], head.carried)

    def _constant(self, name: str) -> int | None:
        """Returns the value of a scalar, if it is the same at all sizes."""
        node = self.read(name)
        node = self.folder.simplest(node) if isinstance(node, Node) else None
        return int(node.array.item()) if node is not None and node.op is Op.CONSTANT else None

    def _stacked(self, items: Sequence[Node], empty: Type | None) -> Node:
        if items:
            stacked = movement.concat([movement.unsqueeze(x, [0]) for x in items], 0, self.assume)
            return without_rounding(stacked, set(items))
        if empty is None:
            raise ModelError("its body never runs, and does not declare the types of its outputs")
        return ops.full((0, *empty.shape), constant(0, empty.dtype))

    def _operands_behind(self, unknown: UnknownValueError, instruction: Instruction) -> list[str]:
        """Returns the operands that the unknown value is made from. Once they are known, it can be built.

        There are none if the operands are known already, and it is the operator that symbols cannot follow.
        """
        values = {name: self.read(name) for name in instruction.reads}
        is_known = self.folder.could_fix if self._is_first else self.folder.knows
        operands = {n: x for n, x in values.items() if isinstance(x, Node) and not is_known(x)}
        inside = walk([unknown.node], known=set(operands.values()))
        read = {unknown.node, *(x for node in inside for x in node.inputs)}
        names = [name for name, x in operands.items() if x in read]
        # An operator may have looked through an operand, to the value that this was cast from.
        names = names or [name for name, x in operands.items() if unknown.node in x.inputs]
        if not names and self.folder.could_fix(unknown.node):
            return []
        if not names or not all(is_small(operands[name].shape, self.assume) for name in names):
            raise UnsupportedError(f"there is too much data behind its {unknown.role} to work that out ahead")
        return names

    def _make_again(self, name: str) -> None:
        """Builds a static value that an earlier segment had."""
        script, places, pending = self.model.script, set[int](), [name]
        while pending:
            if (name := pending.pop()) and name not in self.values and script.makers[name] not in places:
                places.add(script.makers[name])
                pending += script.instructions[script.makers[name]].reads
        for place in sorted(places):
            instruction = script.instructions[place]
            given = {name: self.values[name] for name in instruction.writes if name in self.values}
            self._follow(instruction, place, instruction.call.layer, start=-1)
            self.values |= given
            self.static -= given.keys()

    @cached_property
    def _names(self) -> UniqueNames:
        made = (name for instruction in self.model.script.instructions for name in instruction.writes)
        return UniqueNames([*self.model.layers, *made])
