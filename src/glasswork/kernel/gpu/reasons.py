"""Says why a kernel has its default tactic on a GPU, and which tactics came next."""

from __future__ import annotations

from itertools import islice

from glasswork.ir.target import Target
from glasswork.kernel.footprint import spelled_out
from glasswork.kernel.gpu.products import product_tactic, ranked_tactics
from glasswork.kernel.gpu.streams import simple_tactic, streaming_tactic
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.tactic import Tactic

_SHOWN = 3  # of the ranking
_FUSED = "Its products stage their operands in shared memory, for the block of rows with the least estimate."
_STREAMING = (
    "It has no product that suits staging in shared memory, so its threads lie along the axis where most "
    "bytes are side by side."
)


def explain_gpu_tactic(kernel: Kernel, target: Target) -> tuple[str, list[Tactic]]:
    """Returns the reason for the default tactic, and the tactics that it was preferred to."""
    assert target.gpu
    kernel = spelled_out(kernel)
    plain = [streaming_tactic(kernel, target.gpu, target.cores), simple_tactic(kernel, target.gpu)]
    ranked = list(islice(ranked_tactics(kernel, target), _SHOWN))
    if not ranked:
        return _FUSED if product_tactic(kernel, target) else _STREAMING, plain
    estimates = ", ".join(f"{_block_text(tactic)} {cycles:,.0f}" for cycles, tactic in ranked)
    reason = f"It reuses both operands, so it stages them in shared memory. Estimated cycles: {estimates}."
    return reason, [*(tactic for _, tactic in ranked), plain[0]]


def _block_text(tactic: Tactic) -> str:
    return f"blocks of {'x'.join(map(str, tactic.block.values())) or 1} ({tactic.threads} threads)"
