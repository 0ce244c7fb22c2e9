"""Gathers each layer's choices with their reasons, for `glasswork explain` and for the Kernels view."""

from __future__ import annotations

from glasswork.engine.forcing import force_flag
from glasswork.ir.choices import Json
from glasswork.ir.graph import owner_of
from glasswork.ir.reasons import FIXED, Explanation
from glasswork.trace.model import Compilation

# Those that change most about a layer come first. A choice of any other name is a rule.
CHOICE_ORDER = (
    *("winograd_on_codes", "algorithm", "band", "merge", "group", "join", "chunks", "tactic", "layout"),
    *("embed", "widen", "recompute", "inline", "peer", "precision", "sums", "weights"),
)
_UNRECORDED = "This trace is from a version that kept no reasons. Record it again to see them."


def explained_choices(compilation: Compilation) -> dict[str, list[Json]]:
    """Returns the choices by the user's layer, those on offer first and the weightiest first among them."""
    layers = {layer for node in compilation.history.nodes for layer in node.layers}
    explanations = compilation.explanations or [
        Explanation(x.layer, x.name, x.value, x.origin, _UNRECORDED) for x in compilation.choices
    ]
    found: dict[str, list[Json]] = {}
    for each in sorted(explanations, key=lambda x: (x.origin == FIXED, _rank(x.name), x.layer not in layers)):
        own, described = found.setdefault(owner_of(each.layer, layers), []), _described(each)
        if described not in own:  # Several segments may make the same choice.
            own.append(described)
    return found


def _rank(name: str) -> int:
    return CHOICE_ORDER.index(name) if name in CHOICE_ORDER else len(CHOICE_ORDER)


def _described(choice: Explanation) -> Json:
    return {
        "name": choice.name,
        "value": choice.value,
        "alternatives": list(choice.alternatives),
        "reason": choice.reason,
        "layer": choice.layer,
        "origin": choice.origin,
        "offered": choice.origin != FIXED,
        "is_rule": choice.name not in CHOICE_ORDER,
        "force": [force_flag(choice.layer, choice.name, value) for value in choice.alternatives],
    }
