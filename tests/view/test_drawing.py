import itertools
import random

import pytest

from glasswork.view.drawing import Card, Grouped, draw
from glasswork.view.grouping import MOST_SHOWN, split


def random_cards(seed, count):
    pick = random.Random(seed)
    return [
        Card(
            k,
            "op",
            "view",
            lines=["a"] * pick.randrange(9),
            inputs=pick.choices(range(k), k=pick.randrange(3) * (k > 0)),
        )
        for k in range(count)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_cards_never_overlap_and_edges_run_down(seed):
    cards = random_cards(seed, 5 * seed)
    drawing = draw(cards)
    boxes = {card["id"]: card["box"] for card in drawing["cards"]}
    assert {(x["from"], x["to"]) for x in drawing["edges"]} == {(k, x.id) for x in cards for k in x.inputs}
    for x, y, width, height in boxes.values():
        assert 0 <= x <= drawing["width"] - width
        assert 0 <= y <= drawing["height"] - height
    for (x, y, width, height), (u, v, other_width, other_height) in itertools.combinations(boxes.values(), 2):
        assert x + width <= u or u + other_width <= x or y + height <= v or v + other_height <= y
    for edge in drawing["edges"]:
        source, target = boxes[edge["from"]], boxes[edge["to"]]
        depths = [source[1] + source[3], *(y for _, y in edge["via"]), target[1]]
        assert depths == sorted(depths)


def test_a_value_that_every_layer_reads_takes_one_lane():
    drawing = draw([Card(k, "op", "view", inputs=[0, k - 1][: 2 * (k > 0)]) for k in range(30)])
    assert drawing["width"] < 3 * drawing["cards"][0]["box"][2]


@pytest.mark.parametrize("pattern", ["/encoder/layer.{}/part{}/Op", "model.encoder.layer.{}.part/node_{}"])
def test_groups_follow_the_modules(pattern):
    layers = [pattern.format(k, j) for k in range(12) for j in range(40)]
    assert split(layers, range(480)) == [range(k, k + 40) for k in range(0, 480, 40)]


@pytest.mark.parametrize("name", ["", "same", "node_{0}", "/a/{1}/b", "/a{2}/b{0}"])
def test_every_node_of_a_large_graph_is_in_one_small_drawing(name):
    cards = [
        Card(k, "op", "view", layer=name.format(k, k % 2, k // 3000), inputs=[k - 1][: k > 0])
        for k in range(10_000)
    ]
    grouped, layers = Grouped(cards, "node"), [card.layer for card in cards]
    drawn = [split(layers, span) for span in grouped.spans()]
    assert max(map(len, drawn)) <= MOST_SHOWN
    assert sorted(run.start for runs in drawn for run in runs if len(run) == 1) == list(range(10_000))
    whole = grouped.draw(range(10_000))
    assert len(whole["edges"]) == len(whole["cards"]) - 1
