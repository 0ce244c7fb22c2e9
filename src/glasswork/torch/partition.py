"""Cuts a graph of ATen operators into as few pieces as the operators that stay with PyTorch allow.

    y = t(sin(digamma(exp(x))))   ->   a = piece0(x);  b = digamma(a);  c = piece1(b);  y = t(c)

Views belong to whoever reads them. A piece has its own copy of those that it reads through, and PyTorch takes
the others, of a piece's results. So results alias each other and the inputs as they do in eager mode, with
the same strides. PyTorch's operators keep their order, so random numbers are drawn as in eager mode too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from operator import getitem
from typing import Any

import torch
from torch import fx
from torch._prims.rng_prims import run_with_rng_state
from torch._subclasses.fake_tensor import unset_fake_temporarily

from glasswork.errors import Error, UnsupportedError
from glasswork.passes.rules import FOLD_LIMIT
from glasswork.support.console import warn
from glasswork.torch.lowering import fake_of, is_data, try_lowering
from glasswork.torch.names import operator_name
from glasswork.torch.operators import OPERATORS
from glasswork.torch.piece import GraphInfo, TorchPiece
from glasswork.torch.sizes import Sizes, evaluator, example, lone_symbol, symbols_in
from glasswork.torch.tensors import check_plain, is_dense, to_array

aten = torch.ops.aten

_NO_WORK = frozenset({aten._unsafe_view, aten.empty, aten.empty_permuted, aten.empty_strided})
_SIZE_QUERIES = frozenset({aten.sym_size, aten.sym_numel})
_CHECKS = frozenset({aten._assert_async, aten._assert_scalar, aten._assert_tensor_metadata})

_warned_of: set[str] = set()


class _Side(Enum):
    GLASSWORK = auto()
    PYTORCH = auto()
    EITHER = auto()  # a view, a literal or uninitialised memory, which each side makes for itself


def partition(module: fx.GraphModule, subject: GraphInfo) -> fx.GraphModule:
    """Returns a module that computes the same by calling pieces."""
    placement = _Placement(module)
    return fx.GraphModule(module, _Writer(placement, subject).write())


class _Placement:
    """Gives each node its side and its turn. In turn n, PyTorch's nodes run first, and then piece n."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.sides: dict[fx.Node, _Side] = {}
        self.turns: dict[fx.Node, int] = {}
        self.symbols: dict[str, tuple[fx.Node, int | None]] = {}  # a node, or one of its axes, that has each
        self._module = module
        self._ready: dict[fx.Node, int] = {}  # the first turn in which PyTorch can read each
        self._examples: dict[str, int] = {}
        self._last_turn = 0  # of PyTorch's operators
        for node in module.graph.nodes:
            self._place(node)

    def needs(self, node: fx.Node) -> list[str]:
        """Returns the symbols that are needed to lower a node."""
        return sorted(symbols_in([fake_of(x) for x in (node, *node.all_input_nodes)]))

    def is_size(self, node: fx.Node) -> bool:
        """Says whether the node asks for a size that the symbols give too. The tensor may never be stored."""
        fake = fake_of(node)
        is_query = _packet(node) in _SIZE_QUERIES and isinstance(fake, torch.SymInt)
        return is_query and self.symbols.keys() >= symbols_in(fake)

    def _place(self, node: fx.Node) -> None:
        if node.target is run_with_rng_state:
            node.meta["val"] = _fake_of_redrawn(node)
        side = self.sides[node] = self._side(node)
        if side is _Side.PYTORCH:
            reads = self._providers(symbols_in(fake_of(node))) if self.is_size(node) else node.all_input_nodes
            turn = self._first_turn_after(reads)
            if node.op == "call_function" and not _is_number(node):
                turn = self._last_turn = max(turn, self._last_turn)
            self.turns[node] = self._ready[node] = turn
            self._note_symbols(node)
            return
        reads = [*node.all_input_nodes, *self._providers(self.needs(node))]
        turn = self.turns[node] = max((self.turns[x] for x in reads), default=0)
        self._ready[node] = turn + 1 if side is _Side.GLASSWORK else self._first_turn_after(reads)

    def _first_turn_after(self, nodes: Iterable[fx.Node]) -> int:
        return max((self._ready[x] for x in nodes), default=0)

    def _side(self, node: fx.Node) -> _Side:
        if node.op == "get_attr":
            return _Side.EITHER if self._make_literal(node) else _Side.PYTORCH
        if node.target is getitem:
            return self.sides[node.args[0]]
        if node.op != "call_function" or _is_number(node) or _packet(node) in _CHECKS:
            return _Side.PYTORCH
        if is_draw(node):
            return _Side.PYTORCH  # so that a seed gives what it gives in eager mode
        try:
            self._try(node)
        except Error as error:
            _warn_once(operator_name(node), str(error))
            return _Side.PYTORCH
        return _Side.EITHER if node.target.is_view or _packet(node) in _NO_WORK else _Side.GLASSWORK

    def _try(self, node: fx.Node) -> None:
        if _is_lacking(node):
            raise UnsupportedError()
        if not self.symbols.keys() >= set(self.needs(node)):
            raise UnsupportedError("one of its sizes is not known until it has run")
        try_lowering(node, Sizes(self._examples))
        if any("as_strided" in operator_name(x) for x in node.users) and not is_dense(fake_of(node)):
            raise UnsupportedError("the gaps in its result's memory are read")

    def _make_literal(self, node: fx.Node) -> bool:
        tensor = getattr(self._module, node.target, None)
        if isinstance(tensor, torch.Tensor) and tensor.numel() <= FOLD_LIMIT:
            with suppress(UnsupportedError), unset_fake_temporarily():
                check_plain(tensor)
                node.meta["literal"] = to_array(tensor, tuple(range(tensor.ndim)))
        return "literal" in node.meta

    def _note_symbols(self, node: fx.Node) -> None:
        fake = fake_of(node)
        sizes: Iterable[tuple[int | None, Any]] = [(None, fake)]
        for axis, size in enumerate(fake.shape) if isinstance(fake, torch.Tensor) else sizes:
            if (name := lone_symbol(size)) and name not in self.symbols:
                self.symbols[name], self._examples[name] = (node, axis), example(size)

    def _providers(self, symbols: Iterable[str]) -> list[fx.Node]:
        return [self.symbols[name][0] for name in symbols]


class _Writer:
    """Writes the graph that calls the pieces."""

    def __init__(self, placement: _Placement, subject: GraphInfo) -> None:
        self._placement, self._subject, self._graph = placement, subject, fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}
        self._positions = {node: k for k, node in enumerate(placement.sides)}
        self._turns: dict[tuple[int, _Side], list[fx.Node]] = defaultdict(list)
        self._exported: set[fx.Node] = set()
        self._readers: dict[fx.Node, set[fx.Node]] = defaultdict(set)
        for node, side in placement.sides.items():
            if side is not _Side.EITHER and node.op != "output":
                self._turns[placement.turns[node], side].append(node)
            if side is not _Side.EITHER and not placement.is_size(node):
                for x in self._reach([node]):
                    self._readers[x].add(node)
                    if self._is_foreign(x, node):
                        self._exported.add(x)

    def write(self) -> fx.Graph:
        for turn in range(max(self._placement.turns.values()) + 1):
            for node in self._turns[turn, _Side.PYTORCH]:
                self._copy(node)
            self._call(self._turns[turn, _Side.GLASSWORK])
        self._copy(next(reversed(self._placement.sides)))
        return self._graph

    def _is_foreign(self, node: fx.Node, reader: fx.Node) -> bool:
        sides, turns = self._placement.sides, self._placement.turns
        is_together = sides[node] is sides[reader] and turns[node] == turns[reader]
        return sides[node] is not _Side.EITHER and not is_together

    def _reach(self, readers: Iterable[fx.Node]) -> set[fx.Node]:
        """Returns what the readers read, directly or through views, and those views."""
        found: set[fx.Node] = set()
        pending = [x for reader in readers for x in reader.all_input_nodes]
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += node.all_input_nodes if self._placement.sides[node] is _Side.EITHER else ()
        return found

    def _call(self, own: list[fx.Node]) -> None:
        if not (outputs := [node for node in own if node in self._exported]):
            return
        everything = sorted(self._reach(own).union(own), key=self._positions.__getitem__)
        nodes = [x for x in everything if not self._is_foreign(x, own[0])]
        inputs = [x for x in everything if self._is_foreign(x, own[0]) and is_data(x)]
        symbols = sorted({name for node in nodes for name in self._placement.needs(node)})
        updates = self._subject.updates  # A piece may overwrite only an input that nothing else reads.
        donated = [x for x in inputs if updates.get(x) in outputs and self._readers[x].issubset(own)]
        piece = TorchPiece(self._subject, nodes, inputs, symbols, outputs, donated)
        call = self._write_call(piece.run, [*map(self._copy, piece.inputs), *map(self._symbol, symbols)])
        for number, node in enumerate(piece.outputs):
            self._copies[node] = self._graph.call_function(getitem, (call, number))

    def _copy(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            if self._placement.is_size(node):
                symbols = map(self._symbol, sorted(symbols_in(fake_of(node))))
                self._copies[node] = self._write_call(evaluator(fake_of(node)), list(symbols))
            else:
                self._copies[node] = self._graph.node_copy(node, self._copy)
        return self._copies[node]

    def _symbol(self, name: str) -> fx.Node:
        node, axis = self._placement.symbols[name]
        return self._copy(node) if axis is None else self._graph.call_method("size", (self._copy(node), axis))

    def _write_call(self, function: Any, args: list[fx.Node]) -> fx.Node:
        def call(*values: Any) -> Any:  # FX takes only plain functions.
            return function(*values)

        return self._graph.call_function(call, tuple(args))


def _packet(node: fx.Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _is_lacking(node: fx.Node) -> bool:
    return node.target not in OPERATORS


def is_draw(node: fx.Node) -> bool:
    """Returns whether PyTorch draws random numbers for the node.

    Under `checkpoint`, the operator is an argument of one that saves or restores the generator.
    """
    tags = (getattr(x, "tags", ()) for x in (node.target, *node.args))
    return _is_lacking(node) and any(torch.Tag.nondeterministic_seeded in x for x in tags)


def _fake_of_redrawn(node: fx.Node) -> Any:
    """Returns the fake value of a draw that a backward graph repeats, which PyTorch leaves out."""
    (state, draw, *args), keywords = fx.node.map_arg((node.args, node.kwargs), fake_of)
    with state.fake_mode:
        return draw(*args, **keywords)


def _is_number(node: fx.Node) -> bool:
    return isinstance(fake_of(node), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def _warn_once(operator: str, reason: str) -> None:
    if operator not in _warned_of:
        _warned_of.add(operator)
        lack = f"cannot compile a use of {operator} ({reason})" if reason else f"lacks {operator}"
        warn(f"Glasswork {lack}, so it runs in PyTorch.")
