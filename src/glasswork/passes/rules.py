"""Defines the rules that simplify a graph before it is scheduled.

    reshape(reshape(exp(expand(x)) * 1))   ->   reshape(expand(exp(x)))

None drops a NaN, the sign of a zero, a rounding cast or a mask. So `x + 0`, `x * 0` and `x / 3` stay as
they are on floats. Only `multiply_out_power` may change a result, by less than two ulps, and
`contract_summed_product`, which rounds each product and its addition together.
"""

from __future__ import annotations

from string import ascii_letters

from glasswork.errors import BoundsError
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import Shape
from glasswork.ir.node import Node, constant, make, variables_in
from glasswork.ir.op import ELEMENTWISE, KERNEL_ONLY, MARKS, PARAMETERS, VIEWS, Op
from glasswork.ir.pattern import (
    Add,
    And,
    Bitcast,
    Cast,
    Constant,
    Contract,
    Div,
    Exp,
    Expand,
    Mul,
    Neg,
    Not,
    Or,
    Permute,
    Pow,
    Reduce,
    Reshape,
    Scalar,
    Select,
    Slice,
    Sub,
    any_of,
    wildcards,
)
from glasswork.ir.rewrite import rewrite, rule
from glasswork.ir.types import Type, split_spec
from glasswork.reference import evaluate

# Elements. A constant is copied into the IR's text and into hashes, so anything larger stays a computation.
FOLD_LIMIT = 256
# The bits of precision, with the leading one.
_PRECISION = {DType.f16: 11, DType.bf16: 8, DType.f32: 24, DType.f64: 53}

x, y, shape, first, second, spec, axes = wildcards("x y shape first second spec axes")


def simplify(graph: Graph, choices: Choices) -> Graph:
    return rewrite(graph, (drop_mark, *RULES), choices)


@rule(any_of(MARKS), required=True)
def drop_mark(node: Node) -> Node:
    return node.inputs[0]


# Movement


@rule(any_of({Op.RESHAPE, Op.EXPAND, Op.PAD, Op.CONCAT, Op.REDUCE, Op.CAST, Op.BITCAST}))
def drop_same_type(node: Node) -> Node | None:
    """These primitives do nothing unless they change the type."""
    return node.inputs[0] if node.inputs[0].type == node.type else None


@rule(Permute(x, order=first))
def drop_same_order(x: Node, first: tuple[int, ...]) -> Node:
    return ops.permute(x, first)


@rule(Slice(x))
def drop_whole_slice(x: Node, node: Node) -> Node:
    return ops.slice_(x, **node.attrs)


@rule(Reshape(Reshape(x), shape=shape))
def merge_reshapes(x: Node, shape: Shape) -> Node:
    return ops.reshape(x, shape)


@rule(Permute(Permute(x, order=first), order=second))
def merge_permutes(x: Node, first: tuple[int, ...], second: tuple[int, ...]) -> Node:
    return ops.permute(x, [first[axis] for axis in second])


@rule(Expand(Expand(x), shape=shape))
def merge_expands(x: Node, shape: Shape) -> Node:
    return ops.expand(x, shape)


@rule(Slice(Slice(x).named("inner")))
def merge_slices(x: Node, inner: Node, node: Node) -> Node | None:
    if 0 in node.shape:
        return None  # an empty slice may start anywhere
    outer, steps = node.attrs, inner.attrs["steps"]
    starts = [a + b * step for a, b, step in zip(inner.attrs["starts"], outer["starts"], steps, strict=True)]
    return ops.slice_(x, starts, node.shape, [a * b for a, b in zip(steps, outer["steps"], strict=True)])


# Constants


@rule(any_of(set(Op) - KERNEL_ONLY - {Op.EXPAND, Op.CUSTOM, Op.COPY}))
def fold_constants(node: Node) -> Node | None:
    if not node.inputs or not all(x.op is Op.CONSTANT and _is_small(x) for x in node.inputs):
        return None
    if variables_in([node]) or not _is_small(node):
        return None
    try:
        return constant(evaluate(node, [x.array for x in node.inputs]), node.dtype)
    except BoundsError:
        return None  # for the run to report


@rule(any_of(VIEWS - {Op.EXPAND}))
def view_of_uniform(node: Node) -> Node | None:
    value = _uniform_value(node.inputs[0])
    return None if value is None or not node.inputs[0].shape else ops.full(node.shape, value)


@rule(any_of(ELEMENTWISE))
def uniform_to_scalar(node: Node) -> Node | None:
    operands = [x if (value := _uniform_value(x)) is None else value for x in node.inputs]
    return _spread(node.with_inputs(operands), node.shape)


# Repeated values


@rule(any_of(ELEMENTWISE))
def sink_expand(node: Node) -> Node | None:
    """Computes each distinct element once, and repeats the result."""
    tensors = [x for x in node.inputs if x.shape]
    if not tensors or any(x.op is not Op.EXPAND for x in tensors):
        return None
    small = [1 if all(x.inputs[0].shape[a] == 1 for x in tensors) else n for a, n in enumerate(node.shape)]
    operands = [ops.expand(x.inputs[0], small) if x.shape else x for x in node.inputs]
    return ops.expand(node.with_inputs(operands), node.shape)


@rule(Contract(x, y, spec=spec))
def unexpand_contraction(x: Node, y: Node, spec: str, node: Node) -> Node:
    """An operand needs no axis along which it is repeated, if the other operand has that axis."""
    left, right, result = split_spec(spec)
    y, right = _without_repeats(y, right, left)
    x, left = _without_repeats(x, left, right)
    return ops.contract(x, y, f"{left},{right}->{result}", node.attrs.get("dtype"))


@rule(Reduce(Mul(x, y), kind=Op.ADD, axes=axes))
def contract_summed_product(x: Node, y: Node, axes: tuple[int, ...]) -> Node | None:
    """A sum of products that uses an operand many times is a matrix product, and is packed like one."""
    if x.shape != y.shape or x.dtype.is_half or x.rank > len(ascii_letters):
        return None  # A product of 16-bit floats is rounded before it is added.
    reused = [
        z.op is Op.EXPAND and any(z.inputs[0].shape[k] != z.shape[k] for k in range(z.rank) if k not in axes)
        for z in (x, y)
    ]
    if not any(reused) or not all(
        is_reused or _is_given(z) for is_reused, z in zip(reused, (x, y), strict=True)
    ):
        return None
    letters = ascii_letters[: x.rank]
    return ops.contract(
        x, y, f"{letters},{letters}->{''.join(c for k, c in enumerate(letters) if k not in axes)}"
    )


# Arithmetic


@rule(Pow(x, Constant().named("y")))
def multiply_out_power(x: Node, y: Node) -> Node | None:
    # Not 0.5: a root differs at -0.0 and -inf. Not -2: the square overflows where the power is still nonzero.
    match None if y.shape else y.array.item():
        case -1:
            return 1 / x
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
    return None


@rule(Mul(x, Scalar(1)))
def multiply_by_one(x: Node) -> Node:
    return x


@rule(Div(x, Scalar(1)))
def divide_by_one(x: Node) -> Node:
    return x


@rule(Add(x, Scalar(-0.0)))
def add_zero(x: Node) -> Node:
    """On floats only the negative zero adds nothing, since -0.0 + 0.0 is 0.0."""
    return x


@rule(Sub(x, Scalar(0.0)))
def subtract_zero(x: Node) -> Node:
    return x


@rule(Neg(Neg(x)))
def double_negative(x: Node) -> Node:
    return x


@rule(Exp(Sub(x, Expand(Reshape(Reduce(x, kind=Op.MAX, axes=axes), shape=shape))).named("y")))
def bound_exponent(x: Node, y: Node, axes: tuple[int, ...], shape: Shape) -> Node | None:
    """Nothing is above its row's maximum. Saying so lets `exp` leave out its care for overflow."""
    is_by_row = shape == tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    return ops.exp(ops.minimum(y, 0)) if is_by_row and x.dtype is DType.f32 else None


# Logic


@rule(And(x, Scalar(True)))
def and_true(x: Node) -> Node | None:
    return x if x.dtype is DType.bool else None


@rule(And(x, Scalar(False)))
def and_false(node: Node) -> Node:
    return _spread(constant(0, node.dtype), node.shape)


@rule(Or(x, Scalar(False)))
def or_false(x: Node) -> Node:
    return x


@rule(Not(Not(x)))
def double_not(x: Node) -> Node:
    return x


@rule(Select(Constant().named("condition"), x, y))
def select_on_constant(condition: Node, x: Node, y: Node, node: Node) -> Node | None:
    return None if condition.shape else _spread(x if condition.array else y, node.shape)


# Casts


@rule(Cast(Cast(x).named("inner")))
def cast_round_trip(x: Node, inner: Node, node: Node) -> Node | None:
    return x if node.dtype is x.dtype and _survives(x.dtype, inner.dtype) else None


@rule(Bitcast(Bitcast(x)))
def merge_bitcasts(x: Node, node: Node) -> Node:
    return ops.bitcast(x, node.dtype)


RULES = (
    drop_same_type,
    drop_same_order,
    drop_whole_slice,
    merge_reshapes,
    merge_permutes,
    merge_expands,
    merge_slices,
    fold_constants,
    view_of_uniform,
    uniform_to_scalar,
    sink_expand,
    unexpand_contraction,
    contract_summed_product,
    multiply_out_power,
    multiply_by_one,
    divide_by_one,
    add_zero,
    subtract_zero,
    double_negative,
    bound_exponent,
    and_true,
    and_false,
    or_false,
    double_not,
    select_on_constant,
    cast_round_trip,
    merge_bitcasts,
)


def _is_small(node: Node) -> bool:
    return isinstance(size := node.size, int) and size <= FOLD_LIMIT


def _is_given(node: Node) -> bool:
    """Tells whether a value is in memory anyway, so that a contraction does not force it to be stored."""
    return node.op in PARAMETERS or (node.op in VIEWS and _is_given(node.inputs[0]))


def _uniform_value(node: Node) -> Node | None:
    """Returns the scalar that fills `node`, if it is a constant, expanded or not, of one bit pattern."""
    source = node.inputs[0] if node.op is Op.EXPAND else node
    if source.op is not Op.CONSTANT:
        return None
    bits = source.attrs["bits"]
    element = bits[: node.dtype.itemsize]
    if not element or bits != element * (len(bits) // len(element)):
        return None
    return make(Op.CONSTANT, bits=element, type=Type(node.dtype))


def _spread(value: Node, shape: Shape) -> Node:
    """Returns an operand of an elementwise node at the shape of that node."""
    return value if value.shape else ops.full(shape, value)


def _without_repeats(operand: Node, letters: str, others: str) -> tuple[Node, str]:
    if operand.op is not Op.EXPAND:
        return operand, letters
    source = operand.inputs[0]
    kept = [
        a for a, letter in enumerate(letters) if source.shape[a] == operand.shape[a] or letter not in others
    ]
    smaller = ops.reshape(source, [source.shape[a] for a in kept])
    return ops.expand(smaller, [operand.shape[a] for a in kept]), "".join(letters[a] for a in kept)


def _survives(dtype: DType, via: DType) -> bool:
    """Tells whether every value of `dtype` comes back the same from a cast to `via`."""
    if dtype.is_float:
        return via.is_float and via.bits > dtype.bits
    if dtype.is_integer and via.is_float:
        return dtype.bits - dtype.is_signed <= _PRECISION[via]
    return dtype is DType.bool or (via.is_integer and via.bits >= dtype.bits)  # integers wrap, and wrap back
