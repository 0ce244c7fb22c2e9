"""Names the form in which a tactic reads a contraction's weights: plain, or in panels of some width.

The plans of a model share a weight only if they read it in the same form. A form goes by the weight's own
strides, since the axes of a kernel for other shapes have other names.
"""

from __future__ import annotations

from glasswork.ir.choices import Forms
from glasswork.ir.index import Var, stride
from glasswork.ir.node import Node
from glasswork.kernel.estimates import typical_bytes
from glasswork.kernel.kernel import Kernel, Stage, axes_of, codes_of, is_packed_at_load
from glasswork.kernel.tactic import StageTactic, Tactic

# In bytes. To spare a second copy of a smaller weight is not worth a slower kernel.
SMALLEST_SHARED_WEIGHT = 64 << 10


def forms_of(kernel: Kernel, tactic: Tactic) -> Forms:
    """Returns the name of each large weight's buffer, with its form."""
    return frozenset().union(
        *(stage_forms(kernel, *x) for x in zip(kernel.stages, tactic.stages, strict=True))
    )


def stage_forms(kernel: Kernel, stage: Stage, how: StageTactic) -> Forms:
    kept, forms = (*kernel.shared, *stage.axes), set()
    for number, x in enumerate(stage.operands if stage.is_contraction else ()):
        if is_packed_at_load(kernel, stage, x) and typical_bytes(x) >= SMALLEST_SHARED_WEIGHT:
            across = [axis for axis in (*kept, *stage.reduced) if axis in kept or axis.name == how.vector]
            form = _panel(codes_of(x), across, how) if number in how.pack else "plain"
            forms.add((codes_of(x).attrs["buffer"], form + " in an image" * (number in how.image)))
    return frozenset(forms)


def _panel(weight: Node, across: list[Var], how: StageTactic) -> str:
    wide = [axis for axis in across if axis in axes_of(weight) and how.width(axis.name) > 1]
    wide.sort(key=lambda axis: axis.name == how.vector)
    return str([(stride(weight.attrs["index"], axis), how.width(axis.name)) for axis in wide])
