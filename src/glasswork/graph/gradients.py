"""Reverse-mode differentiation, from nodes to nodes.

    y = reduce(exp(x), add)      gradients([y], [g], [x])  ->  [expand(g) * exp(x)]

A node's *cotangent* is the gradient that has reached it, and has its type. Each rule turns a node's cotangent
into that of one input, out of ordinary primitives, so the result can be differentiated again. Only floats
carry gradients. docs/ir.md has the conventions at kinks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

from glasswork.errors import DTypeError, ShapeError, UnsupportedError
from glasswork.graph.derivatives import elementwise, indexing, movement, reductions, windows
from glasswork.graph.movement import filled
from glasswork.ir import ops
from glasswork.ir.copies import source_of
from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op

# (node, its cotangent, the number of an input) -> that input's cotangent
Rule: TypeAlias = Callable[[Node, Node, int], Node]
# (inputs, result, its cotangent) -> a cotangent for each input, or None for zeros
CustomRule: TypeAlias = Callable[[Sequence[Node], Node, Node], Sequence[Node | None]]

RULES: dict[Op, Rule] = {
    **dict.fromkeys(elementwise.SLOPES, elementwise.by_slope),
    Op.SELECT: elementwise.select,
    Op.CAST: elementwise.cast,
    Op.COPY: lambda node, g, k: ops.copy(g, node.attrs["device"], source_of(node)),
    Op.MARK: lambda node, g, k: g,
    Op.RESHAPE: movement.reshape,
    Op.PERMUTE: movement.permute,
    Op.EXPAND: movement.expand,
    Op.SLICE: movement.slice_,
    Op.FLIP: movement.flip,
    Op.PAD: movement.pad,
    Op.CONCAT: movement.concat,
    Op.UPDATE: movement.update,
    Op.WINDOW: windows.window,
    Op.GATHER: indexing.gather,
    Op.SCATTER: indexing.scatter,
    Op.REDUCE: reductions.reduce,
    Op.SCAN: reductions.scan,
    Op.MIX: lambda node, g, k: ops.mix(g, node.attrs["axis"], list(zip(*node.attrs["rows"], strict=True))),
    Op.FALLBACK: lambda node, g, k: ops.select(node.inputs[1], *((g, 0) if k else (0, g))),
    Op.CONTRACT: reductions.contract,
}
# These can give floats, and pass no gradient on.
FLAT = frozenset({Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND, Op.BITCAST, Op.STOP_GRADIENT})


def gradients(
    outputs: Sequence[Node],
    cotangents: Sequence[Node],
    wrt: Sequence[Node],
    custom: Mapping[str, CustomRule] = {},
    sources: dict[Node, Node] | None = None,
) -> list[Node]:
    """Returns the gradient of the sum of each output times its cotangent, for each node of `wrt`.

    Those count as independent: no gradient passes through one to what it was made from. `custom` has the
    rules of custom functions, by name. `sources` gets each term, in order, with the node whose rule made it.
    """
    order = walk(outputs, known=set(wrt))
    varying = _varying(order, wrt)
    terms: dict[Node, list[Node]] = defaultdict(list)
    for output, cotangent in zip(outputs, cotangents, strict=True):
        _check(cotangent, output, "the cotangent of an output")
        if output in varying:
            terms[output].append(cotangent)
    for node in reversed(order):
        if node in terms:
            for x, term in _pass_back(node, terms.pop(node), varying, custom):
                terms[x].append(term)
                if sources is not None:
                    sources.setdefault(term, node)
    return [_total(terms[x]) if x in terms else filled(x, 0) for x in wrt]


def _varying(order: Sequence[Node], wrt: Sequence[Node]) -> set[Node]:
    """Returns the nodes that change smoothly with `wrt`."""
    found = {x for x in wrt if x.dtype.is_float}
    for node in order:
        if node.dtype.is_float and node.op not in FLAT and not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _pass_back(
    node: Node, terms: Sequence[Node], varying: set[Node], custom: Mapping[str, CustomRule]
) -> Iterator[tuple[Node, Node]]:
    """Yields inputs of `node`, each with a term of its cotangent."""
    if node.size == 0:
        return
    wanted = [(k, x) for k, x in enumerate(node.inputs) if x in varying and x.size != 0]
    if node.op is Op.CUSTOM:
        given = _call_rule(node, _total(terms), custom)
        yield from ((x, term) for k, x in wanted if (term := given[k]) is not None)
        return
    # A window's rule looks at how its cotangent was made, which a sum would hide.
    for g in terms if node.op is Op.WINDOW else [_total(terms)]:
        yield from ((x, RULES[node.op](node, g, k)) for k, x in wanted)


def _call_rule(node: Node, g: Node, custom: Mapping[str, CustomRule]) -> Sequence[Node | None]:
    name = node.attrs["name"]
    if name not in custom:
        raise UnsupportedError(f"cannot differentiate the custom function {name!r}: it has no gradient.")
    given = custom[name](node.inputs, node, g)
    if len(given) != len(node.inputs):
        count = f"{len(node.inputs)} input(s), but its gradient gave {len(given)} value(s)"
        raise ShapeError(f"the custom function {name!r} has {count}.")
    for k, (x, term) in enumerate(zip(node.inputs, given, strict=True)):
        if term is not None and x.dtype.is_float:
            _check(term, x, f"the gradient of the custom function {name!r} for input {k}")
    return given


def _check(cotangent: Node, value: Node, what: str) -> None:
    if cotangent.type != value.type:
        error = ShapeError if cotangent.dtype is value.dtype else DTypeError
        raise error(f"{what} must be {value.type}, but is {cotangent.type}.")


def _total(terms: Sequence[Node]) -> Node:
    return reduce(Node.__add__, terms)
