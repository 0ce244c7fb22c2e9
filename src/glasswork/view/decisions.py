"""Gathers the choices made for each layer, and picks the few that deserve a word beside a kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from glasswork.trace.model import Choice, Compilation

_WORDS = {"band": "in bands", "merge": "merged"}  # for the switches that change how a layer is computed
# Any other value of these choices is worth showing.
_USUAL = {"algorithm": "direct", "weights": "float32", "precision": "float32"}
_IMPOSED = ("tuned", "forced", "random")


def choices_by_layer(compilation: Compilation) -> dict[str, list[Choice]]:
    """Groups the choices by layer. One for a single node goes by a role too, as in `softmax/exp`."""
    layers = {layer for node in compilation.history.nodes for layer in node.layers}
    found: dict[str, list[Choice]] = {}
    for choice in compilation.choices:
        layer = choice.layer if choice.layer in layers else choice.layer.rpartition("/")[0]
        found.setdefault(layer, []).append(choice)
    return found


def marks(layers: Sequence[str], choices: Mapping[str, Sequence[Choice]]) -> list[str]:
    """Returns a step's labels. Only its anchor's values count, as it may also pad another layer's input."""
    made = [choice for layer in layers for choice in choices.get(layer, ())]
    own = choices.get(layers[0], ())
    words = [
        *(str(x.value) for x in own if x.value != _USUAL.get(x.name, x.value)),
        *(f"in {x.value} chunks" for x in own if x.name == "chunks" and x.value != 1),
        *(_WORDS[x.name] for x in made if x.name in _WORDS and x.value is True),
        *(x.origin for x in own if x.origin in _IMPOSED),
    ]
    return list(dict.fromkeys(words))
