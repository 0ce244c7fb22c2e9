"""Dispatches each operation on a kernel to the CPU's or the GPU's implementation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from random import Random

from glasswork.ir.choices import Forms, Space, agrees
from glasswork.ir.target import GpuLimits, Target
from glasswork.kernel.cpu.default import default_cpu_tactic
from glasswork.kernel.cpu.lower import CpuLowering
from glasswork.kernel.cpu.reasons import explain_cpu_tactic
from glasswork.kernel.cpu.sample import random_tactic
from glasswork.kernel.emit.borders import with_borders
from glasswork.kernel.footprint import spelled_out
from glasswork.kernel.forms import forms_of
from glasswork.kernel.gpu.lower import lower_for_gpu
from glasswork.kernel.gpu.products import product_tactic, ranked_tactics
from glasswork.kernel.gpu.reasons import explain_gpu_tactic
from glasswork.kernel.gpu.sample import random_gpu_tactic
from glasswork.kernel.gpu.streams import streaming_tactic
from glasswork.kernel.gpu.weights import packed_on_gpu
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.legality import decode
from glasswork.kernel.loops import Loops
from glasswork.kernel.packing import PackedWeight, with_packed_weights
from glasswork.kernel.tactic import Tactic, encode
from glasswork.support.memo import kernel_memo


def default_tactic(kernel: Kernel, target: Target, held: Forms = frozenset()) -> Tactic:
    """Returns the tactic that the target's description suggests, for weights that may be `held` already."""
    if target.gpu is None:
        return default_cpu_tactic(kernel, target, held)
    spelled = spelled_out(kernel)
    suiting = (
        (x for _, x in ranked_tactics(spelled, target) if agrees(forms_of(kernel, x), held)) if held else ()
    )
    return (
        next(iter(suiting), None)
        or product_tactic(spelled, target)
        or streaming_tactic(spelled, target.gpu, target.cores)
    )


_default = kernel_memo(default_tactic)


@kernel_memo
def _explained(kernel: Kernel, target: Target) -> tuple[str, list[Tactic]]:
    return (explain_gpu_tactic if target.gpu else explain_cpu_tactic)(kernel, target)


def tactic_space(kernel: Kernel, target: Target) -> Space[Tactic]:
    """Returns the kernel's tactics as the gate sees them."""
    gpu = target.gpu

    def sample(random: Random) -> Tactic:
        return random_gpu_tactic(kernel, gpu, random) if gpu else random_tactic(kernel, random)

    return Space(
        default=lambda: _default(kernel, target),
        sample=sample,
        decode=lambda data: decode(data, kernel, gpu),
        encode=encode,
        reason=lambda: _explained(kernel, target)[0],
        offered=lambda: _explained(kernel, target)[1],
    )


def sharing_weights(
    space: Space[Tactic], kernel: Kernel, target: Target, names: Mapping[str, str]
) -> Space[Tactic]:
    """Lets the gate share weights between plans. `names` has the model's name for each of the buffers."""

    def forms(tactic: Tactic) -> Forms:
        return frozenset((names[buffer], form) for buffer, form in forms_of(kernel, tactic))

    def suiting(held: Forms) -> Tactic:
        own = frozenset(
            (buffer, form) for weight, form in held for buffer in names if names[buffer] == weight
        )
        return _default(kernel, target, own)

    return replace(space, forms=forms, suiting=suiting)


def pack_weights(
    kernel: Kernel, tactic: Tactic, gpu: GpuLimits | None = None
) -> tuple[Kernel, list[PackedWeight]]:
    """Returns the kernel as it reads packed weights, and the kernels that make them."""

    def adapt(weight: PackedWeight, as_image: bool) -> PackedWeight:
        return packed_on_gpu(weight, gpu, as_image=as_image) if gpu else weight

    return with_packed_weights(kernel, tactic, adapt)


def lower(kernel: Kernel, tactic: Tactic, gpu: GpuLimits | None = None) -> Loops:
    """Returns the kernel's loops. The tactic must be legal for it, on that GPU or else on a CPU."""
    return with_borders(
        lower_for_gpu(kernel, tactic, gpu) if gpu else CpuLowering(kernel, tactic).run(), kernel
    )
