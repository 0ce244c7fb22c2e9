"""Writes a library's header and its example, from the templates beside this file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from string import Template

from glasswork.export.native.records import ResultCode
from glasswork.export.plans import ExportedPlan, Interface
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, evaluate, substitute, variables
from glasswork.program.domain import Sizes, dims
from glasswork.program.source import Port
from glasswork.support.wording import listing

_C_TYPES = {DType.f32: "float", DType.f64: "double", DType.bool: "uint8_t"}
_C_TYPES |= {DType.f16: "uint16_t", DType.bf16: "uint16_t"}
_HALF_ONES = {DType.f16: 0x3C00, DType.bf16: 0x3F80}  # the bits of 1.0
_TAGGED_LINE = re.compile(r"^@(\w+) ?(.*\n)", re.MULTILINE)


def header(name: str, interface: Interface, plans: Sequence[ExportedPlan], targets: Sequence[str]) -> str:
    inputs = [_row(port, _input_shape(interface, port)) for port in interface.inputs.ports.values()]
    outputs = [_row(port, _output_shape(plans, port)) for port in interface.outputs]
    return _filled(
        "header.h",
        name,
        interface,
        model=_quoted(Path(interface.inputs.model).name),
        targets=listing(targets),
        inputs=_table(inputs),
        outputs=_table(outputs),
        input_count=len(inputs),
        output_count=len(outputs),
        most_axes=max(1, *map(len, interface.ranges.values()), *(_rank(plans, x) for x in interface.outputs)),
        kept=listing((_quoted(kept) for _, kept in interface.pairs), most=2),
        **{code.name: code.value for code in ResultCode},
    )


def example(name: str, interface: Interface, plans: Sequence[ExportedPlan]) -> str:
    shapes, tables = interface.inputs.shapes(_example_sizes(interface, plans)), plans[0].plan.tables
    inputs = []
    for number, port in enumerate(interface.inputs.ports.values()):
        shape = ", ".join(map(str, shapes[port.name])) or "0"
        value = 0 if port.name in tables else _HALF_ONES.get(port.dtype, 1)
        inputs += [
            f"    /* {_quoted(port.name)} */",
            f"    int64_t shape_{number}[] = {{{shape}}};",
            f"    inputs[{number}].shape = shape_{number};",
            f"    FILL(inputs[{number}], {len(shapes[port.name])}, {_c_type(port)}, {value});",
        ]
    outputs = [
        (f"outputs[{k}], {_rank(plans, port)}, {_c_type(port)}", _quoted(_caption(port)))
        for k, port in enumerate(interface.outputs)
    ]
    return _filled(
        "example.c",
        name,
        interface,
        fill_inputs="\n".join(inputs),
        fill_outputs="\n".join(f"    FILL({output}, 0);" for output, _ in outputs),
        show_outputs="\n".join(f"    SHOW({output}, {text});" for output, text in outputs),
    )


def _filled(template: str, name: str, interface: Interface, **values: object) -> str:
    """Fills a template in. A line that starts with a tag, such as `@state`, is only for such models."""
    applies = {"state": bool(interface.pairs), "stateless": not interface.pairs, "random": interface.draws}
    text = Path(__file__).with_name(f"{template}.in").read_text(encoding="utf-8")
    text = _TAGGED_LINE.sub(lambda line: line[2] if applies[line[1]] else "", text)
    return Template(text).substitute(values, net=name, NET=name.upper())


def _quoted(text: str) -> str:
    """Returns a C string in plain ASCII, which can also stand in a comment."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(x) if 32 <= x < 127 and x not in b'"\\?*' else f"\\{x:03o}" for x in data) + '"'


def _c_type(port: Port) -> str:
    return _C_TYPES.get(port.dtype, f"{port.dtype.value}_t")


def _caption(port: Port) -> str:
    """Returns an output's name, and says so if C has no type for its numbers."""
    is_raw = port.format or port.dtype.is_half
    return f"{port.name}, the bits of {port.format or port.dtype.value}" if is_raw else port.name


def _rank(plans: Sequence[ExportedPlan], port: Port) -> int:
    return len(plans[0].plan.program.main.outputs[port.name].shape)


def _row(port: Port, shape: Sequence[str]) -> list[str]:
    type = _c_type(port)
    if port.format or port.dtype.is_half or port.dtype is DType.bool:
        type += f" ({port.format or port.dtype.value})"
    return [_quoted(port.name), type, f"rank {len(shape)}", " x ".join(shape)]


def _input_shape(interface: Interface, port: Port) -> list[str]:
    symbols = interface.inputs.shape(port.name, {name: name for name in interface.box})
    return [
        str(extent) if extent.low == extent.high else f"{symbol}[{extent}]"
        for symbol, extent in zip(symbols, interface.ranges[port.name], strict=True)
    ]


def _output_shape(plans: Sequence[ExportedPlan], port: Port) -> list[str]:
    """Returns each axis's formula, or each of several if the plans differ."""
    shapes = [x.plan.program.main.outputs[port.name].shape for x in plans]
    texts = [" or ".join(_formulas(plans, axis)) for axis in zip(*shapes, strict=True)]
    return [text if re.fullmatch(r"\S*|\([^()]*\)", text) else f"({text})" for text in texts]


def _formulas(plans: Sequence[ExportedPlan], sizes: Sequence[Dim]) -> list[str]:
    """Returns the most general of the plans' sizes for an axis, and those that are no case of it."""
    general = max(sizes, key=lambda size: len(variables(size)))

    def is_case(plan: ExportedPlan, size: Dim) -> bool:
        own = dims(plan.plan.domain.box)
        try:
            return substitute(general, {var: own[var.name] for var in variables(general)}) == size
        except ZeroDivisionError:
            return False

    others = (size for plan, size in zip(plans, sizes, strict=True) if not is_case(plan, size))
    return list(dict.fromkeys(map(str, [general, *others])))


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (f" *   {k}  {'  '.join(map(str.ljust, row, widths))}".rstrip() for k, row in enumerate(rows))
    return "\n".join(lines) or " *   none"


def _example_sizes(interface: Interface, plans: Sequence[ExportedPlan]) -> Sizes:
    """Returns small sizes that the model takes, and for which no output is empty if there are such."""
    least = interface.smallest
    if interface.pairs:
        return least
    doubling = [{x: min(max(least[x], 2**k), interface.box[x].high) for x in least} for k in range(63)]
    candidates = sorted([*doubling, *(x.sizes for x in plans)], key=lambda sizes: sum(sizes.values()))
    served = [(sizes, x.plan) for sizes in candidates for x in plans if x.plan.domain.contains(sizes)]
    for sizes, plan in served:
        if all(evaluate(type.nbytes, sizes) for type in plan.program.main.outputs.values()):
            return sizes
    return served[0][0]
