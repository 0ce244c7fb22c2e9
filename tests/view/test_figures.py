"""The page's figures equal those that `--profile`, `tune` and `diff` print, for a model with a loop too."""

import re

import pytest
from playwright.sync_api import expect

from glasswork.trace.reader import read_trace
from glasswork.tuner.space.decisions import naive_tactic
from tests.support.tiny_models import saved
from tests.support.viewed import TRIPS, box, edited, looping_model, viewed_model

MODELS = pytest.mark.parametrize("make", [pytest.param(viewed_model, marks=pytest.mark.slow), looping_model])
UNITS = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


def seconds(text):
    """Reads the first time in a text. The command and the page round tiny ones differently."""
    number, unit = re.search(r"([\d.]+) (s|ms|us|µs|ns)\b", text).groups()
    return float(number) * UNITS[unit]


def about(text):
    return pytest.approx(seconds(text), rel=0.011, abs=6e-9)


def rows_of(table):
    expect(table.locator("tbody tr").first).to_be_visible()
    return table.locator("tbody tr").evaluate_all("x => x.map((y) => [...y.cells].map((z) => z.innerText))")


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True))


@MODELS
def test_the_overview_has_the_figures_of_the_profile(make, printed, visit, serve, tmp_path):
    saved(make(), "m.onnx")
    lines = printed("run m.onnx --profile --trace t.gwtrace")
    table = [re.split(r"\s{2,}", x.strip()) for x in lines if re.match(r" *[\d.]+ \w+ +[\d.]+%", x)]
    page = visit(serve(tmp_path / "t.gwtrace"))
    shown = rows_of(box(page, "Where the time goes"))
    assert len(shown) == len(table) > 1
    for (layer, steps, time, flops, _), (ms, share, counts, gflops, *_, layers) in zip(
        shown, table, strict=True
    ):
        assert layer.split("\n")[0] == layers.partition(" (+")[0]
        assert re.findall(r"\d+", steps) == re.findall(r"\d+", counts)
        assert (time.split()[0], seconds(time)) == (share, about(ms))
        assert float(flops.replace("\N{EN DASH}", "0")) == pytest.approx(float(gflops), abs=0.51)


def test_a_model_with_a_loop_is_one_and_search_finds_the_loop(printed, visit, serve, tmp_path):
    saved(looping_model(), "m.onnx")
    printed("run m.onnx --trace t.gwtrace")
    page = visit(serve(tmp_path / "t.gwtrace"))
    expect(box(page, "Segments").get_by_role("link")).to_contain_text(
        ["once", "once", f"{TRIPS} trips", "once"]
    )
    expect(page.get_by_label("Compilation")).to_have_count(0)
    page.keyboard.press("/")
    page.get_by_placeholder("Search").fill("repeat")
    expect(page.locator(".results [aria-current]")).to_contain_text(f"{TRIPS} trips")
    page.keyboard.press("Enter")
    expect(page.locator(".headline")).to_contain_text(f"on each of {TRIPS} trips")
    page.goto(f"{page.url.partition('#')[0]}#/timeline")
    expect(box(page, "In sight")).to_contain_text("trips not recorded")
    box(page, "In sight").get_by_role("link", name="y", exact=True).click()
    expect(page.locator("h1")).to_have_text("y")


@MODELS
def test_the_tuner_has_the_figures_of_tune(make, printed, visit, serve, tmp_path, monkeypatch):
    monkeypatch.setattr("glasswork.tuner.measure.races._MOST_ROUNDS", 15)
    monkeypatch.setattr("glasswork.kernel.backends._default", lambda kernel, _: naive_tactic(kernel))
    saved(make(), "m.onnx")
    lines = printed("tune m.onnx --trials 10 --cache own --trace t.gwtrace")
    end = next(k for k, x in enumerate(lines) if x.startswith("tuned"))
    table = [re.split(r"\s{2,}", x.strip()) for x in lines[1:end]]
    page = visit(serve(path := tmp_path / "t.gwtrace"))
    expect(page.locator("#tabs [aria-current]")).to_have_text("Tuner")
    for shown, own in zip(rows_of(box(page, "Before and after")), table, strict=True):
        assert (shown[0], seconds(shown[2]), *shown[4:]) == (own[-1], about(own[1]), *own[-3:-1])
        assert shown[1] == own[0] == "new" or (seconds(shown[1]), shown[3][:-1]) == (
            about(own[0]),
            own[2][:-1],
        )
    expect(tile(page, "Speed over the default")).to_contain_text(re.search(r"([\d.]+)x", lines[end])[1])
    (winner,) = (row for row in rows_of(box(page, "3. Final race")) if row[-1] == "won")
    assert seconds(winner[2]) == about(lines[end])

    # The page calls kept just those tactics that a later run follows.
    printed("run m.onnx --cache own --trace later.gwtrace")
    later = read_trace(tmp_path / "later.gwtrace").compilations
    tuned = {x.layer for each in later for x in each.choices if (x.name, x.origin) == ("tactic", "tuned")}
    kept = page.locator(".side .item", has=page.get_by_text("kept", exact=True)).locator(".name")
    ends = [name.removeprefix("…") for name in kept.all_text_contents()]  # Long names are cut short.
    assert bool(tuned) == bool(ends) and all(any(name.endswith(end) for name in tuned) for end in ends)
    assert printed("diff later.gwtrace t.gwtrace")[-1].endswith("no differences")
    expect(visit(serve(tmp_path / "later.gwtrace", path)).locator("h1")).to_have_text("No differences")


@pytest.mark.parametrize(
    ("dropped", "fate"), [(None, "kept"), ("the new choices lost the final race", "dropped")]
)
def test_a_winner_is_lit_only_if_it_was_kept(dropped, fate, visit, serve, trace, tmp_path):
    """The second best on the bench wins the play-off, and an earlier tuning's search comes first."""
    finalists = [(4, 1.1, 1.2, False), (2, 0.8, 0.9, True)]
    fields = "trial", "ratio", "at_most", "has_won"
    tuning = {
        "default_ms": 2,
        "before_ms": 2,
        "tuned_ms": 1.6,
        "trials": 5,
        "seconds": 1,
        "interrupted": False,
        "moves": [
            {"layer": "y", "name": "group", "before": True, "after": False, "ratio": 0.5, "loss": None}
        ],
        "searches": [
            {"search": 1, "trials": 4, "finalists": [dict(zip(fields, x, strict=True)) for x in finalists]}
        ],
        "kernels": [],
        "race": [],
        "dropped": dropped,
    }
    earlier = {"search": {"layer": "old", "trials": [], "is_earlier": True}}
    path = edited(trace, tmp_path / "t.gwtrace", lambda x: [x[0], earlier, *x[1:], {"tuningreport": tuning}])
    page = visit(serve(path))
    assert rows_of(box(page, "1. Greedy pass"))[0][1:] == [
        "group on → off",
        "2.00\N{MULTIPLICATION SIGN}",
        fate,
    ]
    assert rows_of(box(page, "2. Play-off"))[0][3:] == ["1.25\N{MULTIPLICATION SIGN}", fate]
    page.keyboard.press("ArrowDown")
    expect(page.locator(".trial.best")).to_have_count(3)
    expect(page.locator(".trial.hue-added .decision")).to_have_text([] if dropped else ["tile narrow"])


@MODELS
def test_compare_has_the_figures_of_diff(make, printed, visit, serve, tmp_path):
    saved(make(), "m.onnx")
    for folder, flag in ("a", ""), ("b", "--disable inline"):
        (tmp_path / folder).mkdir()
        printed(f"run m.onnx --trace {folder}/run.gwtrace {flag}")
    (verdict,) = (x for x in printed("diff a/run.gwtrace b/run.gwtrace") if x.startswith("result"))
    changed, choices = re.search(r"(\d+) kernels? changed.*; (\d+) choices? changed", verdict).groups()
    page = visit(serve(tmp_path / "a/run.gwtrace", tmp_path / "b/run.gwtrace"))
    expect(page.locator("h1")).to_have_text(verdict.removeprefix("result").strip())
    expect(page.locator(".tile .label")).to_contain_text(["A: a/run.gwtrace", "B: b/run.gwtrace"])
    expect(tile(page, "Kernels").locator(".value")).to_have_text(f"{changed} changed")
    expect(tile(page, "Choices").locator(".value")).to_have_text(f"{choices} changed")
    assert sum(map(int, box(page, "Choices").locator("td.number").all_text_contents())) == int(choices)

    page.goto(f"{page.url}compare?change=0&level=loops")
    for side, place in ("a", "odd"), ("b", "even"):
        expect(page.locator(".split .line").first).to_be_visible()
        kernels = read_trace(tmp_path / side / "run.gwtrace").kernels.values()
        own = {line for kernel in kernels for line in kernel.loops.splitlines()}
        shown = {x[1:] for x in page.locator(f".split .line:nth-child({place})").all_text_contents()}
        assert {x for x in shown - own if x and not x.startswith("# kernel")} == set()


def test_two_failed_compilations_have_no_kernels_to_compare(visit, serve, trace, tmp_path):
    def until_kernels(records):
        return records[: max(k for k, x in enumerate(records) if "delta" in x) + 1]

    path = edited(trace, tmp_path / "t.gwtrace", until_kernels)
    page = visit(serve(path, path))
    expect(page.locator(".failure")).to_contain_text(["A did not compile", "B did not compile"])
    expect(page.locator("main")).not_to_contain_text("same kernels")


@pytest.mark.parametrize(
    ("rate", "texts"),
    [(1.0, ["above the ceiling, measured too low", "from the caches"]), (1e18, ["(0% of the ceiling)"])],
)
def test_no_share_of_a_ceiling_is_above_the_whole(visit, serve, trace, tmp_path, rate, texts):
    def with_ceilings(records):
        ceilings = next(x for x in records if "ceilings" in x)["ceilings"]
        ceilings |= {"flops_per_second": rate, "bytes_per_second": rate}
        return records

    page = visit(serve(edited(trace, tmp_path / "t.gwtrace", with_ceilings)), "kernels")
    for text in texts:
        expect(page.locator(".headline")).to_contain_text(text)
