"""Says why a kernel has its default tactic on a CPU, from the estimates that chose it.

The runners-up become whole tactics in the same way as the winner, so that a user can force one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from glasswork.ir.target import Target
from glasswork.kernel.cpu.costs import Candidate
from glasswork.kernel.cpu.default import tactic_from_tiles
from glasswork.kernel.cpu.tiles import Tiling, ranked_tilings
from glasswork.kernel.estimates import ESTIMATED, estimates_text
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.tactic import StageTactic, Tactic

_SHOWN = 3  # of each ranking


def explain_cpu_tactic(kernel: Kernel, target: Target) -> tuple[str, list[Tactic]]:
    """Returns the reason for the default tactic, and the tactics that it names, in that order."""
    ranked = ranked_tilings(kernel, target)
    vectors = _leaders(ranked, lambda tiling: _vector_text(kernel, tiling))
    best, *other_stages = ranked[0]
    rivals = [] if other_stages else ([x] for x in best.rivals())
    tiles = _leaders(rivals, lambda tiling: _tile_text(kernel, *tiling))
    sentences = [f"Vector axis, {ESTIMATED}: {estimates_text(_totals(vectors))}."]
    if len(tiles) > 1:
        sentences.append(f"Register tile, for the sums alone: {estimates_text(_totals(tiles))}.")
    sentences.append(tactic_from_tiles(kernel, target, ranked[0])[1])
    tactics = [tactic_from_tiles(kernel, target, x)[0] for x in (*vectors.values(), *tiles.values())]
    if len(vectors) == 1:  # Plain loops suit any kernel.
        tactics.append(tactic_from_tiles(kernel, target, [Candidate(0, StageTactic())] * len(ranked[0]))[0])
    return " ".join(sentences), tactics


def _leaders(ranked: Iterable[Tiling], label: Callable[[Tiling], str]) -> dict[str, Tiling]:
    """Returns the first few that are possible and that differ in their labels."""
    found: dict[str, Tiling] = {}
    for tiling in ranked:
        if all(x.cycles < math.inf for x in tiling):
            found.setdefault(label(tiling), tiling)
        if len(found) == _SHOWN:
            break
    return found


def _totals(tilings: dict[str, Tiling]) -> list[tuple[str, float]]:
    return [(label, sum(x.cycles for x in tiling)) for label, tiling in tilings.items()]


def _vector_text(kernel: Kernel, tiling: Sequence[Candidate]) -> str:
    stage, (_, how, _) = max(zip(kernel.stages, tiling, strict=True), key=lambda pair: pair[1].cycles)
    axis = how.vector_among((*kernel.shared, *stage.axes, *stage.reduced))
    if not any(x.how.vector for x in tiling):
        return "none"
    if len(tiling) > 1 and axis not in kernel.shared:
        return "one for each stage"
    assert axis is not None
    width = f", {how.width(axis.name)} at a time" if len(tiling) > 1 else ""
    return f"{axis.name} ({axis.extent} long{width})"


def _tile_text(kernel: Kernel, candidate: Candidate) -> str:
    how, (stage,) = candidate.how, kernel.stages
    axes = [x.name for x in (*kernel.shared, *stage.axes) if how.width(x.name) > 1]
    axes.sort(key=lambda name: name != how.vector)
    return f"{'x'.join(str(how.width(x)) for x in axes)} ({' by '.join(axes)})"
