"""Builds the Graph of some ATen nodes, one operator after another.

PyTorch has worked out every result's type and shape on fake tensors. Each operator is given these, and its
results are checked against them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from operator import getitem
from typing import Any

import torch
from torch import fx

from glasswork.errors import UnsupportedError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph, Provenance
from glasswork.ir.node import Node, constant
from glasswork.torch.names import input_name
from glasswork.torch.operators import OPERATORS
from glasswork.torch.operators.registry import AtenCall
from glasswork.torch.sizes import Sizes
from glasswork.torch.tensors import check_plain, dtype_of, inverse, memory_order


def fake_of(node: fx.Node) -> Any:
    """Returns what PyTorch knows of the value: a fake tensor, a symbolic number, a tuple of them, or None."""
    return node.meta.get("val")


def is_data(node: fx.Node) -> bool:
    """Says whether an operator reads the value from memory. An integer is an expression over symbols."""
    return isinstance(fake_of(node), torch.Tensor | torch.SymFloat | torch.SymBool)


def scalar_dtype(node: fx.Node) -> DType:
    return DType.bool if isinstance(fake_of(node), torch.SymBool) else DType.f64


def lower(
    nodes: Sequence[fx.Node],
    inputs: Sequence[fx.Node],
    weights: Collection[fx.Node],
    outputs: Sequence[fx.Node],
    layers: Mapping[fx.Node, str],
    sizes: Sizes,
) -> Graph:
    """Returns the graph. Some `inputs` are `weights`. Parameters are named by layer, and outputs by node."""
    values: dict[fx.Node, Any] = {}
    provenance, parameters = Provenance(), []
    for node in inputs:
        parameter, values[node] = _parameter(node, input_name(node, layers), node in weights, sizes)
        provenance.add(values[node], [layers[node]])
        if node not in weights:
            parameters.append(parameter)
    for node in nodes:
        values[node] = _apply(node, values, sizes)
        if isinstance(values[node], Node):
            provenance.add(values[node], [layers[node]])
    results = {node.name: ops.permute(values[node], memory_order(fake_of(node))) for node in outputs}
    for node in outputs:
        provenance.add(results[node.name], [layers[node]])
    return provenance.graph(parameters, results)


def try_lowering(node: fx.Node, sizes: Sizes) -> None:
    """Raises an `Error` if this use of the operator is beyond Glasswork."""
    _apply(
        node, {x: _parameter(x, x.name, False, sizes)[1] for x in node.all_input_nodes if is_data(x)}, sizes
    )


def _parameter(node: fx.Node, name: str, is_weight: bool, sizes: Sizes) -> tuple[Node, Node]:
    """Returns the parameter as it lies in memory, and a view of it with PyTorch's order of axes."""
    fake = fake_of(node)
    if not isinstance(fake, torch.Tensor):
        scalar = ops.input_(name, scalar_dtype(node), ())
        return scalar, scalar
    check_plain(fake)
    order = memory_order(fake)
    shape: list[Any] = [sizes.dim(fake.shape[axis]) for axis in order]
    parameter = (ops.weight if is_weight else ops.input_)(name, dtype_of(fake.dtype), shape)
    return parameter, ops.permute(parameter, inverse(order))


def _apply(node: fx.Node, values: Mapping[fx.Node, Any], sizes: Sizes) -> Any:
    if node.target is getitem:
        return values[node.args[0]][node.args[1]]
    if node.op == "get_attr":
        return constant(node.meta["literal"])

    def operand(x: fx.Node) -> Any:
        if "val" not in x.meta:  # It must not pass for an optional operand that was left out.
            raise UnsupportedError("PyTorch does not know the type of one of its operands")
        if isinstance(fake_of(x), torch.SymInt | int):
            return sizes.dim(fake_of(x))
        return values.get(x, fake_of(x))

    fake = fake_of(node)
    fakes = list(fake) if isinstance(fake, tuple | list) else [fake]
    context = AtenCall(fx.node.map_arg(node.args, fake_of), fakes, sizes)
    args, keywords = fx.node.map_arg(_with_defaults(node), operand)
    built = OPERATORS[node.target](context, *args, **keywords)
    results = [built] if isinstance(built, Node) else built
    fitted = [None if y is None else _fitted(x, y, sizes) for x, y in zip(results, fakes, strict=True)]
    return fitted if isinstance(fake, tuple | list) else fitted[0]


def _with_defaults(node: fx.Node) -> tuple[list[Any], dict[str, Any]]:
    """Returns every argument of the operator's schema, by position unless it is keyword-only."""
    args, keywords = list(node.args), {}
    for argument in node.target._schema.arguments[len(args) :]:
        value = node.kwargs.get(argument.name, argument.default_value)
        if argument.kwarg_only:
            keywords[argument.name] = value
        else:
            args.append(value)
    return args, keywords


def _fitted(result: Node, fake: torch.Tensor, sizes: Sizes) -> Node:
    check_plain(fake)
    found, wanted = ([sizes.assume.hint(n) for n in x] for x in (result.shape, map(sizes.dim, fake.shape)))
    if found != wanted:
        raise UnsupportedError(f"the result would have the shape {found}, and PyTorch's has {wanted}")
    return ops.cast(result, dtype_of(fake.dtype))
