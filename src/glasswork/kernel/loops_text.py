"""Prints Loops for people to read, with the line of each statement and the stage of each line.

for r0.1 < 768, with acc.2 = 0.0:
  x.3 = b1[16*r0.1 + lane] over 16 lanes
  v0 = fma(x.3, x.4, acc.2)
  next acc.2 = v0
"""

from __future__ import annotations

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from glasswork.ir.literals import format_elements
from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op
from glasswork.ir.text import format_attributes
from glasswork.kernel.loops import (
    Access,
    Barrier,
    Compute,
    Exchange,
    Fail,
    Interleave,
    Let,
    Load,
    Loop,
    Loops,
    Prefetch,
    Spread,
    Statement,
    Store,
    When,
)

_LONGEST_INLINED = 60  # characters; a longer expression gets a name and a line
# The builder's names hold a dot, which makes an index print them in quotes. Here nothing has to parse back.
_QUOTED_NAME = re.compile(r"'(\w+(?:\.\w+)*)(?:(?<=\d)|\.)'")


class LoopsText(NamedTuple):
    text: str
    stage_of_line: list[int | None]
    line_of_statement: dict[int, int]  # by `id`, since equal statements may stand in several places
    nodes_of_line: Mapping[
        int, Sequence[Node]
    ]  # the operations that a line spells out, or the value it loads


def format_loops(loops: Loops) -> LoopsText:
    printer, stages = _Printer(), list[int | None]()
    for launch in loops.launches:
        printer.lines.append(_heading(launch))
        for name, (dtype, offset, memory) in launch.temporaries.items():
            printer.line(f"{name}: {dtype.name} at {memory} + {offset}")
        stages += [None] * (len(printer.lines) - len(stages))
        for place, statement in enumerate(launch.body):
            printer.statements([statement])
            begun = sum(start <= place for start in launch.stage_starts)
            stages += [begun - 1 if begun else None] * (len(printer.lines) - len(stages))
        printer.forget()
    text = _QUOTED_NAME.sub(r"\1", "\n".join(printer.lines))
    return LoopsText(text, stages, printer.line_of_statement, printer.nodes_of_line)


def _heading(loops: Loops) -> str:
    arguments = [f"{x.name}: {x.dtype.name}{' image' * bool(x.image)}" for x in loops.parameters]
    arguments += map(str, loops.symbols)
    each = ", ".join(f"{var} < {var.extent}" for var in (loops.task, loops.thread) if var)
    return f"kernel({', '.join(arguments)}), for each {each}:"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.line_of_statement: dict[int, int] = {}
        self.nodes_of_line: defaultdict[int, list[Node]] = defaultdict(list)
        self._inlined: list[Node] = []  # in the statement that is being put together
        self._names: ChainMap[Node, str] = ChainMap()  # a map for each open loop
        self._numbers = count()

    def line(self, text: str, nodes: Iterable[Node] = ()) -> None:
        self.nodes_of_line[len(self.lines)] += nodes
        self.lines.append("  " * len(self._names.maps) + text)

    def forget(self) -> None:
        self._names.clear()

    def statements(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            if text := self._head(statement):
                self._end_statement(text)
            self.line_of_statement[id(statement)] = len(self.lines) - 1
            if isinstance(statement, Loop | When):
                self._body(statement)

    def _end_statement(self, text: str) -> None:
        self.line(text, self._inlined)
        self._inlined = []

    def _head(self, statement: Statement) -> str | None:
        value = self._value
        match statement:
            case Loop(var, trips, _, carried):
                firsts = ", ".join(f"{value(x.value)} = {value(x.first)}" for x in carried)
                return f"for {var} < {trips}{', with ' * bool(carried)}{firsts}:"
            case Let(var, least_of):
                parts = [value(x) if isinstance(x, Node) else str(x) for x in least_of]
                return f"{var} = {parts[0] if len(parts) == 1 else 'min(' + ', '.join(parts) + ')'}"
            case Load(result, access):
                self._inlined.append(result)
                return f"{value(result)} = {self._place(access)}{_lanes(access)}"
            case Store(stored, access, streamed):
                return f"{'stream ' * streamed}{self._place(access)} = {value(stored)}{_lanes(access)}"
            case Prefetch(access):
                return f"prefetch {self._place(access)}"
            case Spread(result, index, lanes):
                return f"{value(result)} = {index} over {lanes.width} lanes"
            case Compute(result):
                return None if result in self._names else self._definition(result, value(result))
            case Interleave(results):
                definitions = [self._definition(x, value(x)) for x in results if x not in self._names]
                return f"abreast {'; '.join(definitions)}" if definitions else None
            case Fail(condition, code, detail):
                return f"if {value(condition)}: fail({code}, {value(detail)})"
            case When(positive):
                return f"if {' and '.join(f'{index} > 0' for index in positive)}:"
            case Barrier():
                return "barrier"
            case Exchange(result, given, distance):
                return f"{value(result)} = {value(given)} of thread ^ {distance}"

    def _body(self, block: Loop | When) -> None:
        self._names = self._names.new_child()
        self.statements(block.body)
        carried = block.carried if isinstance(block, Loop) else ()
        if following := [f"{self._value(x.value)} = {self._value(x.following)}" for x in carried]:
            self._end_statement(f"next {', '.join(following)}")
        self._names = self._names.parents

    def _place(self, access: Access) -> str:
        offset = "" if access.offset is None else f" + {self._value(access.offset)}"
        return f"{access.buffer}[{access.index}{offset}{f', {access.word} as a word' * (access.word > 1)}]"

    def _value(self, root: Node) -> str:
        """Returns an expression's text, after defining long or shared parts on lines of their own."""
        if root.op is Op.VALUE:
            return str(root.attrs["name"])
        nodes = walk([root], known=self._names)
        readers = Counter(x for node in nodes for x in node.inputs)
        texts: dict[Node, str] = {}
        within: dict[Node, list[Node]] = {}  # the operations in each of those texts
        for node in nodes:
            text = _spelled(node, [texts.get(x) or self._names[x] for x in node.inputs])
            spelled = [y for x in node.inputs for y in within.get(x, ())] + [node] * bool(node.inputs)
            if node is not root and node.inputs and (readers[node] > 1 or len(text) > _LONGEST_INLINED):
                self.line(self._definition(node, text), spelled)
            else:
                texts[node], within[node] = text, spelled
        self._inlined += within.get(root, ())
        return texts.get(root) or self._names[root]

    def _definition(self, node: Node, text: str) -> str:
        self._names[node] = name = f"v{next(self._numbers)}"
        return f"{name} = {text}"


def _spelled(node: Node, inputs: list[str]) -> str:
    if node.op is Op.VALUE:
        return str(node.attrs["name"])
    if node.op is Op.INDEX:
        return f"({node.attrs['value']})"
    if node.op is Op.CONSTANT:
        elements = format_elements(node.attrs["bits"], node.dtype)
        return elements[0] if len(set(elements)) == 1 else f"[{', '.join(elements)}]"
    return f"{node.op}({', '.join(filter(None, [*inputs, format_attributes(node)]))})"


def _lanes(access: Access) -> str:
    if access.lanes is None:
        return ""
    active = "" if access.lanes.active is None else f"{access.lanes.active} of "
    return f" over {active}{access.lanes.width} lanes"
