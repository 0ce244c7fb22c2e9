"""Highlights a kernel at each level, with each line's origin in the level above."""

from __future__ import annotations

from glasswork.errors import UnsupportedError
from glasswork.ir.choices import Json
from glasswork.ir.target import Target
from glasswork.trace.model import Compilation, Kernel
from glasswork.view.assembly import assemble
from glasswork.view.highlight import highlight
from glasswork.view.reasons import CHOICE_ORDER, explained_choices
from glasswork.view.rewrites import excerpt


def kernel_levels(kernel: Kernel) -> Json:
    """Returns the levels. A line's origin is a stage's number, or for the source a line of the loops."""
    return {
        "stages": {"lines": highlight(kernel.stages, "ir"), "origins": kernel.stage_of_stages_line},
        "loops": {
            "lines": highlight(kernel.loops, "ir"),
            "origins": kernel.stage_of_loops_line,
            "computes": kernel.stages_lines_of_loops_line,
        },
        "source": {
            "lines": highlight(kernel.source, kernel.language),
            "origins": kernel.loops_line_of_source_line,
        },
    }


def kernel_assembly(kernel: Kernel, target: Target) -> Json:
    if kernel.language != "llvm":
        raise UnsupportedError(f"only LLVM IR can be shown as assembly, and this is {kernel.language}.")
    if target.gpu:  # The kernel is of the CPU's part in a plan across devices.
        from glasswork.devices.cpu.targets import find_target

        target = find_target("native")
    lines, origins = assemble(kernel.source, target)
    return {"lines": highlight("\n".join(lines), "assembly"), "origins": origins, "target": target.cpu}


def layer_details(compilation: Compilation) -> Json:
    """Returns each layer's choices, and the user's line that it came from."""
    lines, choices = compilation.lines, explained_choices(compilation)
    layers = [
        {
            "name": name,
            "line": excerpt(lines[name]) if name in lines else None,
            "choices": choices.get(name, []),
        }
        for name in {**lines, **choices}
    ]
    return {"layers": layers, "order": CHOICE_ORDER}
