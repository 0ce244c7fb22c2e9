"""Turns a group of drafts and their layouts into a kernel that names nothing of the model's."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

from glasswork.ir import ops
from glasswork.ir.index import Dim, Var, substitute
from glasswork.ir.node import Node, make
from glasswork.ir.op import Op
from glasswork.kernel.canonical import canonical
from glasswork.kernel.kernel import Axis, Buffer, Kernel, Role, Stage, load
from glasswork.schedule.drafts import Draft
from glasswork.schedule.grouping import Group
from glasswork.schedule.layout import Layout
from glasswork.support.memo import kernel_memo

_canonical = kernel_memo(canonical)


class Assembled(NamedTuple):
    kernel: Kernel
    reads: Mapping[str, Node]  # the value behind each buffer that it only reads
    writes: Mapping[str, Node]  # the value behind each output, in the order in which they are written
    checks: list[tuple[Node, Dim]]  # for each code from 1, the gather and the extent of its table


def assemble(
    group: Group, layouts: Mapping[Node, Layout], result: Layout, weights: Container[Node]
) -> Assembled:
    """Returns the group's kernel, which stores its last value in the layout `result`."""
    return _Assembler(group, layouts, result, weights).run()


class _Assembler:
    def __init__(
        self, group: Group, layouts: Mapping[Node, Layout], result: Layout, weights: Container[Node]
    ) -> None:
        self.group, self.layouts, self.result, self.weights = group, layouts, result, weights
        self.buffers: dict[Node, Buffer] = {}
        self.checks: list[tuple[Node, Dim]] = []
        *_, (self.last, axes) = group.shared.items()
        self.shared = tuple(Axis(f"s{k}", axis.extent) for k, axis in enumerate(axes))
        self.output = Buffer("out", self.last.target.dtype, Role.OUTPUT)
        self.earlier = group.results[:-1]

    def run(self) -> Assembled:
        stages = tuple(self._stage(draft, axes) for draft, axes in self.group.shared.items())
        borders = tuple(map(self._border, self.last.borders))
        condition = None if self.last.condition is None else self._place(self.last.condition, self.last)
        kernel = _canonical(
            Kernel((self.output, *self.buffers.values()), self.shared, stages, borders, condition)
        )
        reads = {b.name: value for value, b in self.buffers.items() if b.role in (Role.INPUT, Role.WEIGHT)}
        writes = {self.buffers[value].name: value for value in self.earlier}
        return Assembled(kernel, reads, writes | {self.output.name: self.last.target}, self.checks)

    def _buffer(self, value: Node) -> str:
        if value is self.last.target and self.last.destination is not None:
            return self.output.name
        if value not in self.buffers:
            number = len(self.buffers)
            if value in self.group.temporaries:
                buffer = Buffer(f"t{number}", value.dtype, Role.TEMPORARY, self.layouts[value].size)
            elif value in self.earlier:
                buffer = Buffer(f"out{number}", value.dtype, Role.OUTPUT)
            else:
                buffer = Buffer(
                    f"b{number}", value.dtype, Role.WEIGHT if value in self.weights else Role.INPUT
                )
            self.buffers[value] = buffer
        return self.buffers[value].name

    def _stage(self, draft: Draft, shared: tuple[Var, ...]) -> Stage:
        own = tuple(axis for axis in draft.axes if axis not in shared)
        stage = Stage("", 0, draft.value, own, draft.reduction, draft.destination)
        stage = stage.transformed(lambda node: self._place(node, draft))
        if (destination := stage.offset) is not None:
            buffer, index = self.output.name, destination.attrs["index"]
            stage = replace(stage, offset=next(iter(destination.inputs), None))
        elif draft is not self.last:
            buffer, index = self._buffer(draft.target), self.layouts[draft.target].offset(draft.at)
        else:
            buffer, index = self.output.name, self.result.offset(draft.at)
        renamed = {old: new.expr for old, new in zip(shared, self.shared, strict=True)}
        return replace(stage.substituted(renamed), buffer=buffer, index=substitute(index, renamed))

    def _border(self, draft: Draft) -> Stage:
        return Stage(self.output.name, self.layouts[draft.target].offset(draft.at), draft.value, draft.axes)

    def _place(self, node: Node, draft: Draft) -> Node:
        if node.op is Op.CHECK:
            self.checks.append((draft.gathers[node.attrs["code"] - 1], node.attrs["extent"]))
            return make(Op.CHECK, *node.inputs, extent=node.attrs["extent"], code=len(self.checks))
        if node.op is not Op.LOAD:
            return node
        value, index = node.attrs["buffer"], node.attrs["index"]
        layout = self.layouts[value]
        strides = [stride for stride, at in zip(layout.strides, index, strict=True) if at is None]
        steps = [x if n == 1 else x * ops.index(n) for x, n in zip(node.inputs, strides, strict=True)]
        return load(self._buffer(value), layout.offset(index), node.dtype, *(steps and [reduce(add, steps)]))
