"""Prints a kernel for people to read."""

from __future__ import annotations

from collections.abc import Sequence

from glasswork.ir.index import Var
from glasswork.ir.text import format_nodes
from glasswork.kernel.kernel import ChunkedAxis, Kernel, Role, Stage


def format_kernel(kernel: Kernel) -> str:
    lines = [
        f"{buffer.role} {buffer.name}: {buffer.dtype.name}"
        + (f"[{buffer.size}]" if buffer.role is Role.TEMPORARY else "")
        for buffer in kernel.buffers
    ]
    lines += [line for border in kernel.borders for line in _stage(border)]
    body = [line for stage in kernel.stages for line in _stage(stage)]
    body = _under([*kernel.shared, *filter(None, [kernel.chunk])], body)
    if kernel.condition is not None:
        body = [f"if {kernel.condition.attrs['buffer']}[0]:", *_indented(body)]
    return "\n".join([*lines, *body])


def _stage(stage: Stage) -> list[str]:
    lines = []
    if (reduction := stage.reduction) and reduction.term is not None:
        steps, names = format_nodes(reduction.operands)
        steps.append(f"block = add(block, {' * '.join(names[x] for x in reduction.operands)})")
        finish, names = format_nodes([reduction.term])
        finish.append(f"reduced = add(reduced, {names[reduction.term]})")
        inside = [*_under(reduction.axes[reduction.blocks :], steps), *finish]
        lines = _under(reduction.axes[: reduction.blocks], inside)
    elif reduction:
        steps, names = format_nodes(reduction.operands)
        if term := " * ".join(names[operand] for operand in reduction.operands):
            steps.append(f"reduced = {reduction.kind}(reduced, {term})")
        lines = _under(reduction.axes, steps)
    steps, names = format_nodes(stage.epilogue)
    offset = "" if stage.offset is None else f" + {names[stage.offset]}"
    epilogue = [*steps, f"{stage.buffer}[{stage.index}{offset}] = {names[stage.value]}"]
    return _under(stage.axes, lines + (_indented(epilogue) if stage.is_ordered else epilogue))


def _under(axes: Sequence[Var], lines: list[str]) -> list[str]:
    ranges = (f"{x} < {x.extent}{' in chunk' if isinstance(x, ChunkedAxis) else ''}" for x in axes)
    return [f"for {', '.join(ranges)}:", *_indented(lines)] if axes else lines


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
