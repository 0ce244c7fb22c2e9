"""Reads back what `glasswork.ir.text` prints. The text is only ever parsed, and never run.

Whatever the text, the result is a graph that passes `verify`, or a ModelError that names the line. Text
written by hand may use any names, hold comments, and leave out the types that follow from the inputs.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from glasswork.errors import Error, ModelError
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import Dim, bounds, symbol
from glasswork.ir.literals import parse_elements
from glasswork.ir.node import Node, make
from glasswork.ir.op import KERNEL_ONLY, Op
from glasswork.ir.text import FORMAT, SPELLINGS, VERSION
from glasswork.ir.types import Type, signature
from glasswork.ir.verify import verify

T = TypeVar("T")

_GRAPH_OPS = {spelling: op for op, spelling in SPELLINGS.items() if op not in KERNEL_ONLY}
_RING = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
# Python's parser gives up on deep nesting with either of the last two.
_BAD_TEXT = (Error, SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError)


def parse_graph(text: str, name: str) -> Graph:
    """Returns the graph that the text describes. Error messages call the text `name`."""
    reader = _Reader()
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if number == 1:
                _check_header(line)
            for statement in ast.parse(line.strip()).body:
                reader.read(statement)
        except _BAD_TEXT as error:
            raise ModelError(f"{name}, line {number}: {_reason(error)}.") from None
    if reader.graph is None:
        raise ModelError(f"{name}, line {number}: expected a last line 'outputs = {{...}}', but found none.")
    return reader.graph


def parse_dim(text: str, variables: Mapping[str, Dim]) -> Dim:
    """Parses the text that `str(dim)` gives, given each variable by name."""
    if text in variables and text.isidentifier():
        return variables[text]
    try:
        return int(text) if text.isdecimal() else _dim(ast.parse(text, mode="eval").body, variables)
    except _BAD_TEXT as error:
        raise ModelError(f"cannot read the dimension {text[:80]!r}: {_reason(error)}.") from None


class _Reader:
    """Reads statements one at a time, and keeps what they have defined."""

    def __init__(self) -> None:
        self.graph: Graph | None = None
        self._symbols: dict[str, Dim] = {}
        self._nodes: dict[str, Node] = {}
        self._layers: dict[Node, tuple[str, ...]] = {}

    def read(self, statement: ast.stmt) -> None:
        if self.graph is not None:
            raise _expected("nothing after the outputs", statement)
        match statement:
            case ast.Expr(ast.Call(ast.Name("symbol"), [name], keywords)):
                self._declare(_name(name), _by_key(keywords))
            case ast.Assign([ast.Name("outputs")], ast.Dict(keys, values)):
                self._finish([_string(key or statement) for key in keys], values)
            case ast.Assign([ast.Name(name)], value):
                self._define(name, None, value)
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                self._define(name, self._type(annotation), value)
            case _:
                raise _expected("a symbol, a node or the outputs", statement)

    def _declare(self, name: str, ends: Mapping[str, ast.expr]) -> None:
        if name in self._symbols:
            raise ModelError(f"the symbol {name!r} is declared twice")
        if set(ends) != {"first", "last"}:
            raise ModelError(f"the symbol {name!r} needs 'first' and 'last', and nothing else")
        first = _integer(ends["first"])
        last = None if ast.unparse(ends["last"]) == "None" else _integer(ends["last"])
        if first < 0 or (last is not None and last < first):
            raise ModelError(f"the symbol {name!r} cannot range from {first} to {last}")
        self._symbols[name] = symbol(name, first, last)

    def _define(self, name: str, declared: Type | None, value: ast.expr) -> None:
        if name in self._nodes:
            raise ModelError(f"{name} is defined twice")
        layers: tuple[str, ...] = ()
        if isinstance(value, ast.BinOp) and isinstance(value.op, ast.MatMult):
            credit, value = value.right, value.left
            layers = _tuple(credit, _string) if isinstance(credit, ast.Tuple) else (_string(credit),)
        node = self._nodes[name] = self._call(value, declared)
        if declared is not None and declared != node.type:
            raise ModelError(f"{name} is declared as {declared}, but is {node.type}")
        if layers:
            self._layers[node] = tuple(dict.fromkeys(self._layers.get(node, ()) + layers))

    def _call(self, call: ast.expr, declared: Type | None) -> Node:
        if not isinstance(call, ast.Call):
            raise _expected("a call of a primitive", call)
        op = _look_up(call.func, _GRAPH_OPS, "one of a graph's primitives")
        attrs = {key: self._attribute(key, value) for key, value in _by_key(call.keywords).items()}
        if "type" in signature(op).attrs:
            if declared is None:
                raise ModelError(f"{op} needs a type, as in 'x: f32[2, 3] = {op}(...)'")
            attrs["type"] = declared
        arguments = call.args
        if op is Op.CONSTANT and len(arguments) == 1:
            elements = arguments[0].elts if isinstance(arguments[0], ast.List) else arguments
            attrs["bits"], arguments = parse_elements(elements, attrs["type"].dtype), []
        elif op is Op.CONSTANT:
            raise _expected("one value, or one flat list of values", call)
        if (
            not signature(op).accepts(len(arguments))
            or set(attrs) | signature(op).optional != signature(op).attrs
        ):
            raise _expected(f"{op} with {signature(op)}", call)
        return make(op, *map(self._node, arguments), **attrs)

    def _attribute(self, key: str, value: ast.expr) -> Any:
        match key:
            case "name" | "spec" | "source" | "device":
                return _string(value)
            case "kind":
                return _look_up(value, _GRAPH_OPS, "a kind of reduction")
            case "dtype":
                return _dtype(value)
            case "axis":
                return _integer(value)
            case "descending":
                return _flag(value)
            case "axes" | "order" | "steps" | "strides" | "dilations":
                return _tuple(value, _integer)
            case "size" | "value":
                return self._dim(value)
            case "shape" | "sizes" | "starts":
                return _tuple(value, self._dim)
            case "widths":
                return _tuple(value, self._pair)
            case "rows":
                return _tuple(value, lambda row: _tuple(row, _weight))
        raise ModelError(f"there is no attribute {key!r}")

    def _finish(self, names: Sequence[str], values: Sequence[ast.expr]) -> None:
        if len(set(names)) < len(names):
            raise ModelError("two outputs have one name")
        inputs = tuple(node for node in self._nodes.values() if node.op is Op.INPUT)
        self.graph = Graph(inputs, dict(zip(names, map(self._node, values), strict=True)), self._layers)
        verify(self.graph)

    def _node(self, name: ast.expr) -> Node:
        return _look_up(name, self._nodes, "the name of an earlier node")

    def _type(self, annotation: ast.expr) -> Type:
        if not isinstance(annotation, ast.Subscript):
            return Type(_dtype(annotation))
        dims = annotation.slice.elts if isinstance(annotation.slice, ast.Tuple) else [annotation.slice]
        return Type(_dtype(annotation.value), tuple(map(self._dim, dims)))

    def _dim(self, value: ast.expr) -> Dim:
        return _dim(value, self._symbols)

    def _pair(self, value: ast.expr) -> tuple[Dim, ...]:
        if len(pair := _tuple(value, self._dim)) != 2:
            raise _expected("a pair", value)
        return pair


def _check_header(line: str) -> None:
    header = re.fullmatch(rf"# {FORMAT} (\d+)", line.strip())
    if not header:
        raise ModelError(f"expected '# {FORMAT} {VERSION}', but found {line[:40]!r}")
    if int(header[1]) > VERSION:
        raise ModelError(f"this is version {header[1]} of the format, and Glasswork reads up to {VERSION}")


def _dim(value: ast.expr, variables: Mapping[str, Dim]) -> Dim:
    match value:
        case ast.Constant(int(number)):
            return int(number)
        case ast.Name(name) | ast.Constant(str(name)) if name in variables:
            return variables[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_dim(operand, variables)
        case ast.BinOp(left, ast.FloorDiv() | ast.Mod() as sign, right):
            top, bottom = _dim(left, variables), _dim(right, variables)
            if bounds(bottom)[1] < 1:
                raise _expected("a positive divisor", right)
            return top % bottom if isinstance(sign, ast.Mod) else top // bottom
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as sign, right):
            result: Dim = _RING[type(sign)](_dim(left, variables), _dim(right, variables))
            return result
    raise _expected("an integer, a declared symbol or arithmetic on them", value)


def _integer(value: ast.expr) -> int:
    match value:
        case ast.Constant(int(number)):
            return int(number)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return -number
    raise _expected("an integer", value)


def _weight(value: ast.expr) -> float:
    match value:
        case ast.Constant(float(number)) if math.isfinite(number):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(float(number))) if math.isfinite(number):
            return 0.0 - number
    raise _expected("a finite number with a decimal point", value)


def _flag(value: ast.expr) -> bool:
    if isinstance(value, ast.Constant) and isinstance(value.value, bool):
        return value.value
    raise _expected("True or False", value)


def _string(value: ast.AST) -> str:
    if isinstance(value, ast.Constant) and isinstance(value.value, str):
        return value.value
    raise _expected("a string", value)


def _name(value: ast.expr) -> str:
    return value.id if isinstance(value, ast.Name) else _string(value)


def _dtype(value: ast.expr) -> DType:
    return _look_up(value, DType.__members__, "an element type")


def _tuple(value: ast.expr, read: Callable[[ast.expr], T]) -> tuple[T, ...]:
    if not isinstance(value, ast.Tuple):
        raise _expected("a tuple", value)
    return tuple(map(read, value.elts))


def _by_key(keywords: Sequence[ast.keyword]) -> dict[str, ast.expr]:
    found = {keyword.arg or "**": keyword.value for keyword in keywords}
    if len(found) < len(keywords):
        raise ModelError("an attribute is given twice")
    return found


def _look_up(name: ast.expr, table: Mapping[str, T], what: str) -> T:
    if isinstance(name, ast.Name) and name.id in table:
        return table[name.id]
    raise _expected(what, name)


def _expected(what: str, found: ast.AST) -> ModelError:
    return ModelError(f"expected {what}, but found {ast.unparse(found)[:80]}")


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError | MemoryError):
        return "the text is nested too deeply"
    return str(error.msg if isinstance(error, SyntaxError) else error).rstrip(".")
