"""A kernel at each level, highlighted. Every line of a level lists its origin in the level above."""

from __future__ import annotations

from glasswork.errors import UnsupportedError
from glasswork.ir.choices import Json
from glasswork.ir.target import Target
from glasswork.trace.model import Compilation, Kernel
from glasswork.view.assembly import assemble
from glasswork.view.highlight import highlight
from glasswork.view.rewrites import excerpt


def kernel_levels(kernel: Kernel) -> Json:
    """An origin is a stage's number, or for the source, a line of the loops."""
    return {
        "stages": {"lines": highlight(kernel.stages, "ir"), "origins": kernel.stage_of_stages_line},
        "loops": {"lines": highlight(kernel.loops, "ir"), "origins": kernel.stage_of_loops_line},
        "source": {"lines": highlight(kernel.source, "llvm"), "origins": kernel.loops_line_of_source_line},
    }


def kernel_assembly(kernel: Kernel, target: Target) -> Json:
    if kernel.language != "llvm":
        raise UnsupportedError(f"only LLVM IR can be shown as assembly, and this is {kernel.language}.")
    lines, origins = assemble(kernel.source, target)
    return {"lines": highlight("\n".join(lines), "assembly"), "origins": origins, "target": target.cpu}


def layer_details(compilation: Compilation) -> Json:
    """By layer: the choices that were made for it, and the user's line that it came from."""
    layers: dict[str, Json] = {name: {"line": excerpt(code)} for name, code in compilation.lines.items()}
    for choice in compilation.choices:
        made = {"name": choice.name, "value": choice.value, "origin": choice.origin}
        layers.setdefault(choice.layer, {}).setdefault("choices", []).append(made)
    return {"layers": [{"name": name, **details} for name, details in layers.items()]}
