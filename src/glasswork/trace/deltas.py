"""Watches the rewrite engine, and turns what it does into the numbered nodes and rewrites of a History."""

from __future__ import annotations

import hashlib
import inspect
import textwrap
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from glasswork.ir import node as ir
from glasswork.ir.graph import Graph
from glasswork.ir.literals import format_elements
from glasswork.ir.op import Op
from glasswork.ir.rewrite import Rule
from glasswork.ir.text import SPELLINGS, format_attributes, format_symbols
from glasswork.trace.graphs import MERGE, Node, Omitted, Rewrite, Settled
from glasswork.trace.model import Code, Request
from glasswork.trace.records import Delta, Opened

# Shapes, axes and scalars fit. A larger literal may have been folded from a weight.
MOST_ELEMENTS = 64
_REWRITES_PER_RECORD = 256  # the most that a killed process loses


class Deltas:
    """Watches the rewrites of one compilation. `epoch` is the time at which the recording began."""

    def __init__(self, compilation: int, epoch: float, write: Callable[[object], None]) -> None:
        self._compilation, self._epoch, self._write = compilation, epoch, write
        self._numbers: dict[ir.Node, int] = {}
        self._layers: list[tuple[str, ...]] = []  # by number, as a reader has them by now
        self._replaced: dict[int, int] = {}
        self._graph: Graph | None = None
        self._pass: tuple[str, Code] | None = None
        self._since = 0.0  # when the pass began, or its graph was last seen
        self._count = 0  # of rewrites
        # What is not yet written.
        self._nodes: list[Node] = []
        self._rewrites: list[Rewrite] = []
        self._rules: dict[str, Code] = {}

    def open(self, graph: Graph, request: Request, lines: dict[str, Code]) -> None:
        settled = self._settle(graph)
        symbols, inputs = tuple(format_symbols(graph.nodes)), tuple(self._numbers[x] for x in graph.inputs)
        self._write(Opened(self._compilation, request, lines, symbols, inputs, tuple(self._nodes), settled))
        self._nodes = []

    def begin_pass(self, name: str, called_at: Code) -> None:
        self._pass, self._since = (name, called_at), time.monotonic()

    def given(self, graph: Graph) -> None:
        """Takes whatever the pass has done without rules as one rewrite."""
        assert self._graph and self._pass
        if graph.outputs == self._graph.outputs:
            self.settled(graph)
            return
        seconds, before, first = time.monotonic() - self._since, self._graph, len(self._layers)
        were = {self._numbers[x]: tuple(self._numbers[y] for y in x.inputs) for x in before.nodes}
        self._inherit_numbers(before, graph)
        settled = self._settle(graph)
        are = {k: tuple(self._numbers[y] for y in x.inputs) for x, k in self._numbers.items()}
        rewired = tuple((k, inputs) for k, inputs in are.items() if were.get(k, inputs) != inputs)
        added = tuple(range(first, len(self._layers)))
        new = added[-1] if added else rewired[-1][0] if rewired else next(reversed(are))
        old = next((k for k in reversed(were) if k not in are), new)
        name, code = self._pass
        self._note(Rewrite(name, "", old, new, added, *self._times(self._since, seconds)), code)
        self.flush(replace(settled, rewrites=self._count, inputs=rewired))
        self._since = time.monotonic()

    def rebuilt(self, node: ir.Node, successor: ir.Node, layer: str) -> None:
        number = self._number(node, layer)
        if self._numbers.setdefault(successor, number) != number:
            self._replace(MERGE, _code(ir.make), node, successor, layer, time.monotonic())

    def fired(self, rule: Rule, node: ir.Node, successor: ir.Node, layer: str, start: float) -> None:
        self._replace(rule.name, _code(rule.function), node, successor, layer, start)

    def settled(self, graph: Graph) -> None:
        if graph is not self._graph:
            self.flush(self._settle(graph))
            self._since = time.monotonic()

    def flush(self, settled: Settled | None = None) -> None:
        if self._rewrites or settled:
            nodes, rewrites, rules = tuple(self._nodes), tuple(self._rewrites), self._rules
            self._nodes, self._rewrites, self._rules = [], [], {}
            self._write(Delta(self._compilation, nodes, rewrites, rules, settled))

    def _replace(
        self, rule: str, code: Code, node: ir.Node, successor: ir.Node, layer: str, start: float
    ) -> None:
        seconds = time.monotonic() - start
        old, first = self._number(node, layer), len(self._layers)
        new = self._number(successor, layer)
        while new in self._replaced:  # A rule may arrive at a node that is already gone.
            new = self._replaced[new]
        self._replaced[old] = new
        added = tuple(range(first, len(self._layers)))
        self._note(Rewrite(rule, layer, old, new, added, *self._times(start, seconds)), code)
        if len(self._rewrites) >= _REWRITES_PER_RECORD:
            self.flush()

    def _note(self, rewrite: Rewrite, code: Code) -> None:
        self._rewrites.append(rewrite)
        self._rules[rewrite.rule] = code
        self._count += 1

    def _times(self, start: float, seconds: float) -> tuple[float, float]:
        return round(start - self._epoch, 9), round(seconds, 9)

    def _inherit_numbers(self, before: Graph, after: Graph) -> None:
        """Lets a node whose inputs alone changed keep its number, or one change would renumber all below."""

        def look(graph: Graph, node: ir.Node) -> Hashable:
            return node.op, node.type, *sorted(node.attrs.items()), graph.layer(node)

        kept, free = set(after.nodes), defaultdict(list)
        for node in reversed(before.nodes):
            if node not in kept:
                free[look(before, node)].append(self._numbers[node])
        for node in after.nodes:
            if node not in self._numbers and (numbers := free.get(look(after, node))):
                self._numbers[node] = numbers.pop()

    def _number(self, root: ir.Node, layer: str) -> int:
        if root not in self._numbers:
            self._add((node, (layer,)) for node in ir.walk([root], known=self._numbers))
        return self._numbers[root]

    def _add(self, nodes: Iterable[tuple[ir.Node, tuple[str, ...]]]) -> None:
        for node, layers in nodes:
            omitted = _omitted(node)
            attributes = f"omitted={omitted.hash}" if omitted else format_attributes(node)
            inputs = tuple(self._numbers[x] for x in node.inputs)
            self._nodes.append(Node(SPELLINGS[node.op], str(node.type), inputs, attributes, layers, omitted))
            self._numbers[node] = len(self._layers)
            self._layers.append(layers)

    def _settle(self, graph: Graph) -> Settled:
        self._add((x, graph.layers.get(x, ())) for x in graph.nodes if x not in self._numbers)
        # A node that was replaced is a new one if a later pass makes it again.
        self._graph, self._numbers = graph, {node: self._numbers[node] for node in graph.nodes}
        layers = ((number, graph.layers.get(node, ())) for node, number in self._numbers.items())
        changed = tuple((number, names) for number, names in layers if self._layers[number] != names)
        for number, names in changed:
            self._layers[number] = names
        return Settled(self._count, {name: self._numbers[x] for name, x in graph.outputs.items()}, changed)


def _omitted(node: ir.Node) -> Omitted | None:
    if node.op is not Op.CONSTANT or (array := node.array).size <= MOST_ELEMENTS:
        return None
    bits, width = node.attrs["bits"], node.dtype.itemsize
    omitted = hashlib.sha256(bits).hexdigest()[:16], array.size
    if bits == bits[:width] * array.size:
        return Omitted(*omitted, fill=format_elements(bits[:width], node.dtype)[0])
    return Omitted(*omitted) if node.dtype.is_float else Omitted(*omitted, int(array.min()), int(array.max()))


def portable_path(file: str) -> str:
    """Returns a path in Glasswork relative to the package, wherever it is installed, and others as is."""
    package, path = Path(__file__).parents[1], Path(file)
    return path.relative_to(package.parent).as_posix() if path.is_relative_to(package) else file


@cache
def _code(function: Callable[..., object]) -> Code:
    file, line, text = function.__code__.co_filename, function.__code__.co_firstlineno, ""
    with suppress(OSError):  # Its source is not always to be had.
        text = textwrap.dedent(inspect.getsource(function))
    return Code(portable_path(file), line, text)
