"""Prints pure expressions as C. A vector is one scalar for each lane, as in a GPU's registers.

What takes more than one use of each operand becomes a helper function, named as `max_f32` and `exp_f16` are.
The maths functions are those of the CPU, so that their errors are the same on every device.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

from glasswork.codegen import maths
from glasswork.codegen.arithmetic import lanes_of
from glasswork.codegen.gpu_c.indices import Indices
from glasswork.codegen.gpu_c.operators import OPERANDS, literal, operation
from glasswork.codegen.gpu_c.source import Body, CSource, grouped
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, make, walk
from glasswork.ir.op import Op
from glasswork.ir.types import Type

_LONGEST_INLINED = 60  # characters; a longer expression gets a name and a line
_ARGUMENT = re.compile(r"(?:(?<=\w\()|(?<=, ))\{(\w)\}(?=[,)])")  # an operand that a call takes whole


class Expressions:
    def __init__(self, body: Body) -> None:
        self.body, self.source, self.indices = body, body.source, Indices(body)

    def texts(self, root: Node, lanes: int = 1) -> Sequence[str]:
        """Returns each lane's text, after defining long or shared parts. A scalar repeats over `lanes`."""
        known, inlined = self.body.known, dict[Node, Sequence[str]]()
        nodes = walk([root], known=known)
        readings: Counter[Node] = Counter()
        for node in nodes:
            for x in node.inputs:
                readings[x] += 1 if lanes_of(x) == lanes_of(node) else 2
        readings[root] = 1 if lanes_of(root) >= lanes else 2
        for node in nodes:
            texts = inlined[node] = self._spelled(node, [known.get(x) or inlined[x] for x in node.inputs])
            if node.inputs and (
                readings[node] > 1 or (node is not root and len(texts[0]) > _LONGEST_INLINED)
            ):
                self._define(node, texts)
        return _repeated(known.get(root) or inlined[root], lanes)

    def names(self, root: Node, lanes: int = 1) -> Sequence[str]:
        """Evaluates the expression here, unless it is a constant or has been evaluated."""
        texts = self.texts(root)
        if root not in self.body.known and root.op is not Op.CONSTANT:
            texts = self._define(root, texts)
        return _repeated(texts, lanes)

    def bind(self, value: Node, texts: Sequence[str], *, mutable: bool = False) -> None:
        """Defines a value that a statement names."""
        self.body.known[value] = self.body.define_lanes(
            value.dtype, value.attrs["name"], texts, mutable=mutable
        )

    def _define(self, node: Node, texts: Sequence[str]) -> Sequence[str]:
        names = self.body.known[node] = self.body.define_lanes(node.dtype, self.body.numbered("v"), texts)
        return names

    def _spelled(self, node: Node, inputs: Sequence[Sequence[str]]) -> Sequence[str]:
        if node.op is Op.CONSTANT:
            return [literal(x, node.dtype, self.source) for x in node.array.reshape(-1, 1)]
        if node.op is Op.INDEX:
            return [self.indices.text_as(node.attrs["value"], DType.i64)]
        if node.op is Op.SHUFFLE:
            joined = [*inputs[0], *inputs[1]]
            return [joined[pick] for pick in node.attrs["picks"]]
        form = _ARGUMENT.sub(r"{whole_\1}", _form(node, self.source))
        return [
            _filled(form, lane) for lane in zip(*(_repeated(x, lanes_of(node)) for x in inputs), strict=True)
        ]


def _form(node: Node, source: CSource) -> str:
    """Returns a format string for the operation that has each operand once."""
    places = [f"{{{name}}}" for name in OPERANDS[: len(node.inputs)]]
    general = node.with_inputs([_operand(k, x.dtype) for k, x in enumerate(node.inputs)])
    if _is_native(general, source):
        form = operation(node, source)
        if all(form.count(place) == 1 for place in places):
            return form
    name = f"{node.op}_{node.inputs[-1].dtype.name}" + f"_to_{node.dtype.name}" * (node.op is Op.CAST)
    parameters = ", ".join(f"{source.type(x.dtype)} {x.attrs['name']}" for x in general.inputs)
    source.helper(source.type(node.dtype), name, parameters, lambda: _helper_body(general, source))
    return f"{name}({', '.join(places)})"


@cache
def _operand(number: int, dtype: DType) -> Node:
    return make(Op.VALUE, name=OPERANDS[number], type=Type(dtype))


def _is_native(node: Node, source: CSource) -> bool:
    # Glasswork's own float32 power works in float64. Without that, the driver's has to do.
    lacks_range = node.op is Op.POW and node.dtype is DType.f32 and not source.gpu.has_float64
    return lacks_range or _expanded(node, source.target) is node


_expanded = lru_cache(maxsize=512)(maths.expand)


def _helper_body(node: Node, source: CSource) -> list[str]:
    if _is_native(node, source):
        return [f"return {operation(node, source).format_map({name: name for name in OPERANDS})};"]
    body = Body(source, OPERANDS)
    body.known.update({x: [x.attrs["name"]] for x in node.inputs})
    (result,) = Expressions(body).texts(_one_step(node, source))
    return [*(line.text for line in body.lines), f"return {result};"]


def _one_step(node: Node, source: CSource) -> Node:
    """Expands a node one level. 16-bit arithmetic stays short by calling the float32 and cast helpers."""
    if node.op is Op.CAST or not node.inputs[0].dtype.is_half:
        return _expanded(node, source.target)
    return ops.cast(node.with_inputs([ops.cast(x, DType.f32) for x in node.inputs]), node.dtype)


def _repeated(texts: Sequence[str], lanes: int) -> Sequence[str]:
    return [*texts] * lanes if len(texts) == 1 else texts


def _filled(form: str, operands: Sequence[str]) -> str:
    named = dict(zip(OPERANDS, operands, strict=False))
    return form.format_map(
        {k: grouped(x) for k, x in named.items()} | {f"whole_{k}": x for k, x in named.items()}
    )
