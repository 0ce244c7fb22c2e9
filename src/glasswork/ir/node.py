"""The one kind of node, for whole tensors in a graph and for scalars and vectors inside a kernel.

Nodes are immutable, well typed and interned: two with the same op, inputs and attributes are one object,
so `is` compares whole expressions and common subexpressions never exist.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from glasswork.ir.dtype import Array, DType
from glasswork.ir.index import Dim, Expr, Shape, Var, product
from glasswork.ir.interning import find_interned, intern
from glasswork.ir.op import Op
from glasswork.ir.types import Type, infer

Operand: TypeAlias = "Node | float"


class Node:
    """A value, built by `make`. Its operators are elementwise primitives, and a number takes its type."""

    __slots__ = ("__weakref__", "attrs", "dtype", "inputs", "op", "shape", "type")

    def __init__(self, op: Op, inputs: tuple[Node, ...], attrs: Mapping[str, Any], type: Type) -> None:
        self.op, self.inputs, self.attrs, self.type = op, inputs, attrs, type
        self.dtype: DType = type.dtype
        self.shape: Shape = type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def array(self) -> Array:
        """The value of a constant."""
        return np.frombuffer(self.attrs["bits"], self.dtype.numpy).reshape(self.shape)  # type: ignore[arg-type]

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return self if tuple(inputs) == self.inputs else make(self.op, *inputs, **self.attrs)

    def __repr__(self) -> str:
        return f"<{self.op} {self.type}>"

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value until it is run")

    def __neg__(self) -> Node:
        return make(Op.NEG, self)

    def __abs__(self) -> Node:
        return make(Op.ABS, self)

    def __invert__(self) -> Node:
        return make(Op.NOT, self)

    def __add__(self, other: Operand) -> Node:
        return elementwise(Op.ADD, self, other)

    def __radd__(self, other: float) -> Node:
        return elementwise(Op.ADD, self, other)

    def __sub__(self, other: Operand) -> Node:
        return elementwise(Op.SUB, self, other)

    def __rsub__(self, other: float) -> Node:
        return elementwise(Op.SUB, other, self)

    def __mul__(self, other: Operand) -> Node:
        return elementwise(Op.MUL, self, other)

    def __rmul__(self, other: float) -> Node:
        return elementwise(Op.MUL, self, other)

    def __truediv__(self, other: Operand) -> Node:
        return elementwise(Op.DIV, self, other)

    def __rtruediv__(self, other: float) -> Node:
        return elementwise(Op.DIV, other, self)

    def __and__(self, other: Operand) -> Node:
        return elementwise(Op.AND, self, other)

    def __or__(self, other: Operand) -> Node:
        return elementwise(Op.OR, self, other)

    def __xor__(self, other: Operand) -> Node:
        return elementwise(Op.XOR, self, other)

    def __lshift__(self, other: Operand) -> Node:
        return elementwise(Op.SHL, self, other)

    def __rshift__(self, other: Operand) -> Node:
        return elementwise(Op.SHR, self, other)

    def __lt__(self, other: Operand) -> Node:
        return elementwise(Op.LT, self, other)

    def __le__(self, other: Operand) -> Node:
        return elementwise(Op.LE, self, other)

    def __gt__(self, other: Operand) -> Node:
        return elementwise(Op.LT, other, self)

    def __ge__(self, other: Operand) -> Node:
        return elementwise(Op.LE, other, self)


def make(op: Op, *inputs: Node, **attrs: Any) -> Node:
    """Returns the node for `op`. Raises ShapeError or DTypeError if the inputs do not fit it."""
    # Inputs go in by id: a key that held them would free a long chain by recursion.
    key = (op, *map(id, inputs), *(sorted(attrs.items()) if attrs else ()))
    node: Node | None = find_interned(key)
    if node is None:
        node = intern(key, Node(op, inputs, attrs, infer(op, [x.type for x in inputs], attrs)))
    return node


def constant(value: npt.ArrayLike, dtype: DType | None = None) -> Node:
    """Returns a literal. It is interned by its bits, so 0.0 and -0.0 stay apart."""
    # The cache would take -0.0 for 0.0.
    encode = _encode_number if isinstance(value, int | float) and value else _encode
    bits, type = encode(value, dtype)
    return make(Op.CONSTANT, bits=bits, type=type)


def _encode(value: npt.ArrayLike, dtype: DType | None) -> tuple[bytes, Type]:
    with np.errstate(over="ignore"):
        array = np.asarray(value, dtype.numpy if dtype else None)
    return array.tobytes(), Type(dtype or DType.of(array.dtype), array.shape)


# Each copy of a polynomial in a kernel has the same coefficients.
_encode_number: Callable[..., tuple[bytes, Type]] = lru_cache(maxsize=256, typed=True)(_encode)


def elementwise(op: Op, *operands: Operand) -> Node:
    """Returns an elementwise node. Numbers become constants of the type of the last node operand."""
    dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Node))
    return make(op, *[x if isinstance(x, Node) else constant(x, dtype) for x in operands])


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Returns each node that `roots` depend on, once and after its inputs. It skips the `known` ones."""
    order: list[Node] = []
    seen: set[Node] = set()
    # Each node on the path from a root, with those of its inputs that are still to be visited.
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node in seen or node in known:
                continue
            seen.add(node)
            if node.inputs:
                path.append(node)
                pending.append(iter(node.inputs))
                break
            order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def variables_in(nodes: Iterable[Node]) -> set[Var]:
    """Returns the symbols and axes in these nodes' attributes and shapes, without visiting their inputs."""
    found: set[Var] = set()
    values = [value for node in nodes for value in (node.shape, *node.attrs.values())]
    while values:
        value = values.pop()
        if isinstance(value, Expr):
            found |= value.variables
        elif isinstance(value, tuple):
            values += value
    return found


def transform(roots: Iterable[Node], change: Callable[[Node], Node]) -> dict[Node, Node]:
    """Applies `change` once to each node, after replacing its inputs, and returns what each became."""
    done: dict[Node, Node] = {}
    for node in walk(roots):
        done[node] = change(node.with_inputs([done[x] for x in node.inputs]))
    return done
