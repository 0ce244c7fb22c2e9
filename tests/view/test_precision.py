"""The page for a model that was tuned within an error budget."""

from dataclasses import asdict

import pytest
from playwright.sync_api import expect

import glasswork as gw
from glasswork.trace.reader import read_trace
from glasswork.trace.trade import LayerError
from glasswork.view.steps import Steps
from tests.support.residual import BUDGET, needs_int16, residual, samples, time_by_arithmetic
from tests.support.viewed import MARKUP, box, edited

pytestmark = needs_int16


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "tuned.gwtrace"
    with gw.record(path), pytest.MonkeyPatch.context() as patch:
        time_by_arithmetic(patch)
        model = gw.load(residual(), tuned=False)
        gw.tune(model, samples(), trials=0, max_error=BUDGET)
        for feeds in samples(3):
            model.run(feeds)
    return path


def test_the_trade_is_plotted_and_the_layers_are_ranked(visit, serve, tuned):
    page, (trade,) = visit(serve(tuned)), read_trace(tuned).trades
    expect(page.locator("#tabs [aria-current]")).to_have_text("Precision")
    plot, layers = (page.get_by_role("region", name=x) for x in ("Time against error", "Layers by error"))
    expect(plot.locator(".dot")).to_have_count(len(trade.settings))
    plot.locator(".dot.hue-added").hover()
    (chosen,) = (x for x in trade.settings if x.is_chosen)
    expect(page.get_by_text("ms at an error of")).to_contain_text(f"{chosen.ms:.2f} ms")
    settings = page.get_by_role("region", name="Settings").locator("tbody .tag")
    expect(settings).to_have_text([trade.verdict(x) for x in sorted(trade.settings, key=lambda x: -x.ms)])
    expect(layers.locator(".name")).to_have_text([x.layers[0] for x in trade.layers])
    expect(layers.locator("tr", has_text="chosen").locator(".name")).to_have_text(
        [x.layers[0] for x in trade.layers if x.is_chosen]
    )


def test_layers_are_ranked_with_what_each_costs_and_saves(visit, serve, tuned, tmp_path):
    """The layers are written in, to have a row of each kind whatever the tuner measures."""
    layers = [
        LayerError(("loud",), "int8", None, 2.0, is_chosen=False),
        LayerError(("query", "key", "value"), "int8", 4e-3, 1.5, is_chosen=False),
        LayerError((MARKUP,), "int16", 2.5e-5, 0.25, is_chosen=True),
    ]

    def with_layers(records):
        next(x for x in records if "trade" in x)["trade"]["layers"] = list(map(asdict, layers))
        return records

    page = visit(serve(edited(tuned, tmp_path / "ranked.gwtrace", with_layers)))
    table = box(page, "Layers by error")
    expect(table.locator("tbody td")).to_have_text(
        [
            *("loud", "int8", "2.00 ms", "not finite"),
            *("query+2", "int8", "1.50 ms", "4.0e-3"),
            *(f"{MARKUP}chosen", "int16", "250 µs", "2.5e-5"),
        ]
    )


def test_a_kernel_has_its_layers_precision_and_that_ceiling(visit, serve, tuned):
    trace = read_trace(tuned)
    number, found = len(trace.compilations) - 1, Steps(trace, trace.compilations[-1]).describe()
    rows = [x for x in found["rows"] if x["kind"] == "contraction" and not x["at_load"]]
    (loud,) = (x for x in rows if found["steps"][x["main"]]["layers"][0] == "loud")
    assert "int16" in loud["marks"]
    assert loud["arithmetic"] == "int16"
    assert {x["arithmetic"] for x in rows} == trace.ceilings[0].integers.keys()
    assert found["ceilings"]["flops"]["int16"] == trace.ceilings[0].integers["int16"] > 0
    page = visit(url := serve(tuned), f"kernels?compile={number}&step={loud['steps'][0]}")
    expect(page.locator(".headline")).to_contain_text("the int16 ceiling")
    page = visit(url, f"overview?compile={number}")
    expect(page.get_by_role("region", name="Against the ceilings")).to_contain_text(" in int16")
