"""Lays out cards joined by edges for the page. Graphs, plans and changes are all drawn from these.

A graph of any size gives a drawing of a bounded size: a long one is drawn as groups, each of which has a
drawing of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from glasswork.ir.choices import Json
from glasswork.support.wording import count
from glasswork.view.grouping import common_module, last_part, split
from glasswork.view.layout import WIDTH, lay_out

_TITLE, _LINE, _PADDING = 26, 17, 9  # pixels, as in graph.css
_MOST_LINES = 6
_MOST_NEIGHBOURS = 12  # drawn on each side of a group


@dataclass(frozen=True)
class Card:
    id: int
    title: str
    kind: str  # decides its colour
    type: str = ""
    layer: str = ""
    lines: Sequence[str] = ()
    inputs: Sequence[int] = ()
    seconds: float | None = None
    more: Mapping[str, Any] = field(default_factory=dict)  # for the page, as it is


def draw(cards: Sequence[Card]) -> Json:
    """Returns the drawing of the cards, leaving out inputs that are not among them."""
    lines = {card.id: _cut(card.lines) for card in cards}
    heights = {card.id: _height(len(lines[card.id]) + bool(card.layer)) for card in cards}
    layout = lay_out(heights, [(x, card.id) for card in cards for x in card.inputs if x in heights])
    return {
        "width": layout.width,
        "height": layout.height,
        "cards": [
            {"id": card.id, "title": card.title, "kind": card.kind, "type": card.type, "layer": card.layer}
            | {"lines": lines[card.id], "box": [*layout.corners[card.id], WIDTH, heights[card.id]]}
            | ({} if card.seconds is None else {"seconds": card.seconds})
            | dict(card.more)
            for card in cards
        ],
        "edges": [
            {"from": source, "to": target, "via": via} for (source, target), via in layout.routes.items()
        ],
    }


class Grouped:
    """Draws cards in groups. Each card must stand after its inputs, and have its place as its id."""

    def __init__(self, cards: Sequence[Card], noun: str) -> None:
        self._cards, self._noun = cards, noun
        self._layers = [card.layer for card in cards]

    def spans(self) -> Iterator[range]:
        """Yields the span of the whole, and then of each group."""
        pending = [range(len(self._cards))]
        while pending:
            yield (span := pending.pop())
            pending += [run for run in split(self._layers, span) if len(run) > 1]

    def draw(self, span: range) -> Json:
        runs = split(self._layers, span)
        owners = {k: run.start for run in runs for k in run}
        before = dict.fromkeys(x for k in span for x in self._cards[k].inputs if x not in span)
        after = [card for card in self._cards[span.stop :] if any(x in span for x in card.inputs)]
        cards = [
            *(self._neighbour(self._cards[k], ()) for k in list(before)[:_MOST_NEIGHBOURS]),
            *(self._run(run, owners) for run in runs),
            *(
                self._neighbour(x, [owners[k] for k in x.inputs if k in span])
                for x in after[:_MOST_NEIGHBOURS]
            ),
        ]
        return {**draw(cards), "name": self._name(span), "span": [span.start, span.stop]}

    def _name(self, span: range) -> str:
        layers = self._layers[span.start : span.stop]
        return common_module(layers) or f"{self._noun}s {span.start:,} to {span.stop - 1:,}"

    def _run(self, run: range, owners: Mapping[int, int]) -> Card:
        members = self._cards[run.start : run.stop]
        inputs = [owners.get(x, x) for card in members for x in card.inputs if x not in run]
        if len(run) == 1:
            return replace(members[0], inputs=inputs)
        times = [card.seconds for card in members if card.seconds is not None]
        return Card(
            id=run.start,
            title=last_part(self._name(run)),
            kind="group",
            type=count(len(run), self._noun),
            layer=common_module(self._layers[run.start : run.stop]) or members[0].layer,
            inputs=inputs,
            seconds=sum(times) if times else None,
            more={"span": [run.start, run.stop]},
        )

    def _neighbour(self, card: Card, inputs: Sequence[int]) -> Card:
        return Card(card.id, card.title, card.kind, card.type, card.layer, (), inputs, more={"outside": True})


def _cut(lines: Sequence[str]) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return list(lines)
    return [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1} more"]


def _height(lines: int) -> int:
    return _TITLE + (lines * _LINE + _PADDING if lines else 0)
