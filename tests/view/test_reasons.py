"""The Kernels view says what `glasswork explain` says, and needs no pointer."""

import json
from pathlib import Path

from playwright.sync_api import expect

from glasswork.cli import execute
from tests.support.viewed import MARKUP


def test_a_choice_is_reached_and_its_flag_copied_by_keyboard(visit, serve, trace, capfd):
    assert execute(["explain", str(trace), MARKUP, "--json"]) == 0
    explained = json.loads(capfd.readouterr().out)
    choice = next(x for x in explained["choices"] if x["name"] == "precision")
    page = visit(serve(trace), f"kernels?step={explained['steps'][0]['step']}")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    why = page.get_by_role("region", name="Why", exact=True)

    def tab_to(element):
        for _ in range(40):
            if element.evaluate("(x) => x === document.activeElement"):
                break
            page.keyboard.press("Tab")
        expect(element).to_be_focused()
        page.keyboard.press("Enter")

    page.locator(".summary .chip").first.focus()
    tab_to(page.get_by_role("button", name="precision float32"))
    expect(why).to_contain_text(choice["reason"])
    expect(why.locator(".flag")).to_have_text(choice["force"])
    tab_to(why.get_by_label("Copy the flag that forces int8"))
    expect(why).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == choice["force"][1]

    page.reload()
    expect(why.locator("h2")).to_have_text("precision float32")
    page.get_by_role("button", name="algorithm direct").click()
    expect(why).to_contain_text("this product has no window")
    expect(why.locator(".flag")).to_have_count(0)


def test_a_trace_without_reasons_says_so(visit, serve):
    page = visit(serve(Path(__file__).parents[1] / "released" / "run.gwtrace"), "kernels")
    expect(page.get_by_role("region", name="Why", exact=True)).to_contain_text("kept no reasons")
