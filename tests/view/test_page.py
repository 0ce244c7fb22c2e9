"""Each view, used as a reader would use it. `visit` fails a test on any console error or outside request."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect

import glasswork as gw
from benchmarks.viewer import large_graph
from glasswork.trace.reader import read_trace
from glasswork.view.documents import Documents
from glasswork.view.export import export_page
from tests.support.traces import encoder_trace
from tests.support.viewed import MARKUP, box, edited, on_two_devices

SOME_CHANGE_IS_IN_FRAME = """() => {
    const frame = document.querySelector(".scroller").getBoundingClientRect();
    return [...document.querySelectorAll(".card.removed, .card.added")].some((card) => {
        const { left, right, top, bottom } = card.getBoundingClientRect();
        return left >= frame.left && right <= frame.right && top >= frame.top && bottom <= frame.bottom;
    });
}"""


def tab(page, title):
    page.locator("#tabs").get_by_role("link", name=title).click()
    expect(page.locator("#tabs [aria-current]")).to_have_text(title)


def without(*kinds):
    return lambda records: [x for x in records if not set(x) & set(kinds)]


@pytest.fixture(scope="module")
def exported(trace, unfused_trace, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "page.html"
    export_page(Documents([read_trace(trace), read_trace(unfused_trace)]), path)
    return path


@pytest.fixture
def page(visit, serve, trace):
    return visit(serve(trace))


@pytest.fixture
def compilation(trace):
    return read_trace(trace).compilations[0]


def test_the_overview_ranks_the_kernels_and_leads_to_them(page, compilation):
    plan, seconds = compilation.step_seconds()
    totals = {
        x.kernel: sum(s for s, y in zip(seconds, plan.steps, strict=True) if y.kernel == x.kernel)
        for x in plan.steps
    }
    firsts = {x.kernel: x.layers[0] for x in reversed(plan.steps)}
    ranked = [firsts[key] for key in sorted(totals, key=totals.get, reverse=True)]
    expect(box(page, "Where the time goes").locator("tbody a")).to_have_text(ranked)
    expect(box(page, "Plan").locator(".card")).to_have_count(len(plan.steps))
    expect(box(page, "Memory over time").locator(".block")).to_have_count(
        sum(x.home == "arena" for x in plan.buffers)
    )
    expect(box(page, "Against the ceilings").locator(".dot").first).to_be_visible()
    box(page, "Plan").locator(".card").last.click()
    expect(page.locator("h1")).to_have_text(plan.steps[-1].layers[0])
    page.go_back()
    box(page, "Where the time goes").locator("tbody tr").first.click()
    expect(page.locator("h1")).to_have_text(ranked[0])


def test_a_plan_across_devices_shows_its_copies_and_each_kernels_language(visit, serve, gpu, tmp_path):
    with gw.record(path := tmp_path / "relay.gwtrace"):
        gw.realize(gw.exp(gw.asarray([[1.0] * 20] * 6).to_device(gpu) * 2).to_device("cpu") + 1)
    steps = read_trace(path).compilations[0].plan.steps
    assert [(x.kind, x.device) for x in steps] == [
        ("copy", gpu),
        ("kernel", gpu),
        ("copy", gpu),
        ("kernel", "cpu"),
    ]
    page = visit(serve(path))
    expect(box(page, "Against the ceilings")).to_contain_text("No ceilings")
    tab(page, "Timeline")
    expect(box(page, "In sight")).to_contain_text(f"{gpu}, copy")
    for number, words in enumerate(
        ["a copy: upload from cpu", "as (OpenCL|CUDA) C", "a copy: download", "as LLVM IR"]
    ):
        tab(page, "Overview")
        box(page, "Plan").locator(".card").nth(number).click()
        expect(page.locator("main")).to_contain_text(re.compile(words))
        expect(box(page, "Assembly")).to_have_count(int(number == 3))


def test_the_graph_shows_types_index_maps_and_folded_constants(page):
    tab(page, "Graph")
    expect(page.locator(".card", has_text="pow")).to_contain_text("b = 2.0")
    expect(page.locator(".card b", has_text=re.compile("constant|weight"))).to_have_count(0)
    page.locator(".card.kind-view", has_text="turned").click()
    page.reload()
    expect(box(page, "Node")).to_contain_text("[i, j] ← a[j, i]")
    expect(page.locator(".card.selected")).to_contain_text("f32[96, 64]")
    width = page.locator(".card.selected").bounding_box()["width"]
    page.get_by_label("Zoom out").click()
    assert page.locator(".card.selected").bounding_box()["width"] < width


def test_the_keys_step_through_every_rewrite(page, compilation):
    rewrites = compilation.history.rewrites
    assert len(rewrites) >= 3
    tab(page, "Rewrites")
    page.get_by_role("link", name="In order").click()
    expect(page.locator(".group.open")).to_contain_text("All rewrites")
    for rewrite in rewrites:
        expect(page.locator("h1")).to_have_text(rewrite.rule)
        expect(box(page, "Diff").locator(".removed", has_text=f"v{rewrite.old}:")).to_have_count(1)
        expect(box(page, "Rule")).to_contain_text(f"def {rewrite.rule}(")
        expect(page.locator(".card.removed").first).to_be_visible()
        page.keyboard.press("ArrowRight")
    page.get_by_role("link", name="After").click()
    expect(page.locator(".card.removed").first).to_be_hidden()
    page.reload()
    expect(page.locator("h1")).to_have_text(rewrites[-1].rule)


def test_the_overview_tells_what_each_pass_did_and_leads_there(page, compilation):
    passes = [x for x in compilation.passes if x.rewrites]
    chapters = box(page, "What the compiler did").get_by_role("link")
    expect(chapters).to_contain_text(["import", *(x.summary for x in passes), "schedule"])
    chapters.nth(1).click()
    expect(page.locator(".pass h2")).to_have_text([f"Pass: {x.name}" for x in compilation.passes])
    expect(box(page, "Rule")).to_contain_text(passes[0].summary)


def test_rewrites_are_grouped_by_kernel_and_then_by_pass(page, compilation):
    number, step = next((k, x) for k, x in enumerate(compilation.plan.steps) if "squared" in x.layers)
    page.goto(f"{page.url}kernels?step={number}")
    page.get_by_role("link", name="multiply_out_power").click()
    expect(page.locator(".group.open")).to_contain_text(step.layers[0][-10:])
    expect(page.locator(".matches .pass").first).to_contain_text(re.compile(r"simplify.*called at \S+py:\d+"))
    expect(page.locator(".matches [aria-current]")).to_contain_text("squared")


def test_a_level_can_fill_the_page_and_a_tactic_explains_itself(page):
    tab(page, "Kernels")
    page.locator(".chip", has_text="task block").hover()
    expect(page.get_by_role("tooltip")).to_contain_text("a thread takes")
    page.get_by_label("The loops alone").click()
    page.reload()
    expect(page.locator(".levels h2:visible")).to_have_text(["Loops"])


def test_a_line_of_a_kernel_lights_its_own_at_every_level(page, compilation):
    step = next(k for k, x in enumerate(compilation.plan.steps) if MARKUP in x.layers)
    loops = page.evaluate("fetch('api/trace/0/compile/0/steps').then((x) => x.json())")
    kernel = loops["rows"][loops["steps"][step]["row"]]["kernel"]
    lines = page.evaluate(f"fetch('api/trace/0/compile/0/kernel/{kernel}').then((x) => x.json())")["loops"][
        "lines"
    ]
    line = next(k for k, x in enumerate(lines) if "fma" in x)
    page.goto(f"{page.url}kernels?step={step}&line=loops-{line}")
    expect(box(page, "Loops").locator(".picked")).to_contain_text("fma(")
    expect(box(page, "Stages").locator(".lit", has_text="reduced = add(")).not_to_have_count(0)
    expect(box(page, "Source").locator(".lit", has_text=re.compile("fma|fmul"))).not_to_have_count(0)
    expect(page.locator(".chip.lit").get_by_title(MARKUP)).to_have_count(1)
    box(page, "Assembly").locator(".lit").first.click()
    expect(page).to_have_url(re.compile(r"line=assembly-\d+"))
    expect(box(page, "Loops").locator(".lit")).to_have_count(1)
    expect(box(page, "Loops").locator(".lit .at")).to_have_text(str(line + 1))


def test_the_tuner_shows_the_best_path_and_what_was_pruned(page):
    tab(page, "Tuner")
    decisions = page.locator(".outline .decision")
    expect(decisions).to_have_text(["start", "tile narrow", "pack both", "pack nothing", "tile wide"])
    expect(page.locator(".trial.pruned")).to_contain_text(["failed", "too slow"])
    expect(page.locator(".headline")).to_contain_text("from 4.00 ms to 1.00 ms in 4 trials: 4.00")
    expect(box(page, "Best time against trials").locator(".dot")).to_have_count(5)
    page.get_by_role("link", name="Best path").click()
    expect(decisions).to_have_text(["start", "tile narrow", "pack both"])


def test_the_timeline_zooms_pans_and_leads_to_a_kernel(page):
    tab(page, "Timeline")
    expect(page.locator(".lanes text.group")).to_have_text(["compiler", "cpu"])
    page.get_by_role("link", name="Compiling").click()
    expect(box(page, "In sight")).to_contain_text("schedule")

    def stretch_after(action):
        before = page.url
        action()
        page.wait_for_url(lambda url: url != before and "from=" in url)
        return [float(x) for x in re.search(r"from=(.*)&to=(.*)", page.url).groups()]

    start, end = stretch_after(lambda: page.keyboard.press("w"))
    page.mouse.move(800, 200)
    closer = stretch_after(lambda: page.mouse.wheel(0, -100))
    assert start < closer[0] < closer[1] < end
    later = stretch_after(lambda: [page.mouse.down(), page.mouse.move(600, 200), page.mouse.up()])
    assert later[0] > closer[0]
    assert later[1] - later[0] == pytest.approx(closer[1] - closer[0], abs=1e-8)

    page.get_by_role("link", name=re.compile("Run . of 3")).click()
    expect(box(page, "In sight")).to_contain_text("cpu, compute")
    page.locator(".event.kind-contraction").first.hover(force=True)
    expect(page.locator(".arrow.hovered").first).to_be_attached()
    layer = page.locator(".tooltip strong").text_content()
    page.locator(".event.hovered").click(force=True)
    expect(page.locator("h1")).to_have_text(layer)


def test_the_timeline_has_a_group_for_each_device_and_a_track_for_its_copies(visit, serve, trace, tmp_path):
    page = visit(serve(edited(trace, tmp_path / "t.gwtrace", on_two_devices)), "timeline")
    expect(page.locator(".lanes text.group")).to_have_text(["compiler", "cpu", "cuda:0"])
    expect(page.locator(".lanes .arrow").first).to_be_attached()
    box(page, "In sight").get_by_role("row", name="cuda:0, copy").get_by_role("link").click()
    expect(page.locator("main")).to_contain_text("This step is a copy: cpu to cuda:0")


def test_a_narrow_window_never_scrolls_sideways(page):
    page.set_viewport_size({"width": 480, "height": 800})
    for title in "Graph", "Rewrites", "Kernels", "Tuner", "Timeline", "Overview":
        tab(page, title)
        expect(page.locator("[aria-busy]")).to_have_count(0)
        edges = page.locator("#tools, .box").evaluate_all(
            "x => x.map((y) => y.getBoundingClientRect().right)"
        )
        assert len(edges) > 1 and max(edges) <= 480


def test_characters_that_cannot_be_seen_are_spelled_out(visit, serve, trace, tmp_path):
    search = {"search": {"layer": "a\N{RIGHT-TO-LEFT OVERRIDE}bc\x1b", "trials": []}}
    page = visit(serve(edited(trace, tmp_path / "t.gwtrace", lambda records: [records[0], search])))
    expect(page.locator("h1")).to_have_text(r"a\u202ebc\u001b")


def test_search_finds_layers_rules_and_ops(page, compilation):
    rule = compilation.history.rewrites[0].rule
    expect(page.locator(".ranking")).to_be_visible()
    for words, selector, text in [
        (rule, "h1", rule),
        ("ALERT img", ".chips", "img"),
        ("exp y", ".card.selected", "exp"),
    ]:
        page.keyboard.press("/")
        page.get_by_placeholder("Search").fill(words)
        page.keyboard.press("Enter")
        expect(page.locator("dialog")).to_have_count(0)
        expect(page.locator(selector).first).to_contain_text(text)


def test_help_opens_and_the_theme_is_remembered(page):
    expect(page.locator(".ranking")).to_be_visible()
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("t")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    page.reload()
    page.get_by_label("Help").click()
    expect(page.locator("dialog")).to_contain_text("Tactic")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_two_traces_stand_side_by_side(visit, serve, trace, unfused_trace):
    page = visit(serve(trace, unfused_trace))
    expect(box(page, "Settings").locator("td")).to_have_text(["disable", "none", "group"])
    expect(box(page, "Choices")).to_contain_text("on → off")
    box(page, "Kernels").get_by_role("link", name="split").first.click()
    expect(page.locator(".split .line:nth-child(odd).removed").first).to_be_visible()
    expect(page.locator(".split .line:nth-child(even).added").first).to_be_visible()
    expect(page.locator(".split .line:nth-child(odd).added")).to_have_count(0)
    page.locator(".sides a").last.click()
    expect(page.get_by_label("Trace", exact=True)).to_have_value("1")
    expect(visit(serve(trace, trace)).locator("main")).to_contain_text("No differences")


def test_every_view_works_in_the_export_and_names_stay_text(visit, exported):
    assert MARKUP not in exported.read_text()
    page = visit(exported.as_uri())
    page.on("dialog", lambda dialog: page.complaints.append(dialog.message))
    expect(box(page, "Settings")).to_be_visible()
    named = page.locator("main").get_by_title(MARKUP, exact=True).first
    for title in "Overview", "Graph", "Rewrites", "Kernels", "Tuner", "Timeline":
        tab(page, title)
        expect(page.locator("[aria-busy]")).to_have_count(0)
        expect(page.locator(".failure, main script, main img")).to_have_count(0)
        expect(named).to_be_attached()
    tab(page, "Tuner")
    expect(page.locator("h1")).to_have_text(MARKUP)
    tab(page, "Kernels")
    expect(box(page, "Assembly")).to_contain_text("kernel:")


def test_a_trace_opens_on_what_it_has(visit, serve, trace, tmp_path):
    def until_kernels(records):
        return records[: max(k for k, x in enumerate(records) if "delta" in x) + 1]

    page = visit(serve(edited(trace, tmp_path / "rewrites.gwtrace", until_kernels)))
    expect(page.locator("#notice")).to_contain_text("ends in")
    expect(page.locator("#tabs [aria-current]")).to_have_text("Rewrites")
    expect(page.locator(".card.removed").first).to_be_visible()
    for title, text in ("Overview", "killed"), ("Kernels", "No kernels"), ("Tuner", "Nothing was tuned"):
        tab(page, title)
        expect(page.locator("main")).to_contain_text(text)

    page = visit(serve(edited(trace, tmp_path / "times.gwtrace", without("delta", "search", "chose"))))
    expect(page.locator(".ranking")).to_be_visible()
    tab(page, "Rewrites")
    expect(page.locator("main")).to_contain_text("No rewrites")

    page = visit(serve(edited(trace, tmp_path / "unrun.gwtrace", without("ran", "ceilings"))))
    expect(box(page, "Against the ceilings")).to_contain_text("No timings")
    expect(box(page, "Memory over time")).to_contain_text("Step")
    expect(page.locator("main")).not_to_contain_text("NaN")

    page = visit(serve(edited(trace, tmp_path / "empty.gwtrace", lambda records: records[:1])))
    expect(page.locator("main")).to_contain_text("Nothing was compiled")


def test_a_panel_that_fails_leaves_the_others_working(visit, serve, trace, tmp_path):
    def spoil(records):
        return [
            {"kernel": x["kernel"] | {"source": "no such thing"}} if "kernel" in x else x for x in records
        ]

    page = visit(serve(edited(trace, tmp_path / "spoilt.gwtrace", spoil)), "kernels")
    expect(box(page, "Assembly").get_by_role("alert")).to_contain_text("LLVM cannot compile")
    box(page, "Loops").locator(".line").nth(1).click()
    expect(box(page, "Loops").locator(".picked")).to_have_count(1)
    assert "422" in page.complaints.pop()  # The browser logs any refusal.


def test_a_link_to_nothing_says_so_and_shows_nothing_else(visit, serve, trace):
    url = serve(trace)
    page = visit(url)
    for view, missing in [
        ("kernels?step=9999", "step 9999"),
        ("kernels?trace=7", "trace 7"),
        ("rewrites?rewrite=1e9", "rewrite 1e9"),
        ("overview?compile=-1", "compile -1"),
    ]:
        page.goto(f"{url}#/{view}")
        expect(page.locator("main")).to_contain_text(f"asks for {missing}, but")
        expect(page.locator(".box")).to_have_count(0)
    page.get_by_role("link", name="Go to the start").click()
    expect(page.locator(".ranking")).to_be_visible()
    for view, title in [
        ("kernels?line=loops-x", "Loops"),
        ("rewrites?by=constructor", "Diff"),
        ("graph?node=9999", "Node"),
        ("timeline?from=3&to=1", "In sight"),
        ("nothing?sort=constructor", "Plan"),
    ]:
        page.goto(f"{url}#/{view}")
        expect(box(page, title)).to_be_visible()
        expect(page.locator("[aria-busy], .failure")).to_have_count(0)


def test_the_page_follows_a_file_that_is_rewritten(visit, serve, trace, unfused_trace, tmp_path):
    path = shutil.copy(trace, tmp_path / "t.gwtrace")
    page = visit(serve(path), "overview")
    cards = box(page, "Plan").locator(".card")
    before, after = (len(read_trace(x).compilations[0].plan.steps) for x in (trace, unfused_trace))
    assert before != after
    expect(cards).to_have_count(before)
    path.write_bytes(b"")
    expect(page.locator("#notice")).to_contain_text("as it last was")
    expect(cards).to_have_count(before)
    shutil.copy(unfused_trace, path)
    expect(cards).to_have_count(after)
    expect(page.locator("#notice")).to_be_hidden()


@pytest.mark.parametrize("nodes", [600, pytest.param(10_000, marks=pytest.mark.slow)])
def test_a_large_graph_is_shown_by_groups_and_neighbourhoods(nodes, visit, serve, tmp_path):
    (tmp_path / "large.gwir").write_text(large_graph(nodes))
    with gw.record(tmp_path / "large.gwtrace"):
        gw.load(tmp_path / "large.gwir", shapes={"x": "8x32"})
    page = visit(serve(tmp_path / "large.gwtrace"), "graph")
    page.locator(".card.kind-group").first.click()
    expect(page.locator(".trail a")).to_have_count(2)
    page.keyboard.press("/")
    page.get_by_placeholder("Search").fill("/stage.0/block.37/abs")
    page.locator(".results .item", has_text=re.compile("absabs")).click()
    expect(page.locator(".card.selected")).to_contain_text("/stage.0/block.37/abs")
    expect(page.locator(".card.selected")).to_be_in_viewport()
    tab(page, "Rewrites")
    expect(page.locator(".card.added")).to_be_in_viewport()
    assert page.locator(".card").count() < 20


def test_the_overview_sorts_and_ranks_single_layers(visit, serve, tmp_path):
    trace = encoder_trace(tmp_path / "t.gwtrace", runs=2)
    plan, seconds = trace.compilations[0].step_seconds()
    page = visit(serve(tmp_path / "t.gwtrace"), "overview?rank=layer")
    table, totals = box(page, "Where the time goes"), Counter()
    for step, each in zip(plan.steps, seconds, strict=True):
        totals[step.layers[0]] += each
    expect(table.locator("tbody a").first).to_have_text(totals.most_common(1)[0][0])
    table.get_by_role("link", name="Layer, result").click()
    expect(table.locator("tbody a")).to_have_text(list(totals))
    for order in "descending", "ascending":
        table.get_by_role("link", name="GB/s").click()
        expect(table.locator(f"[aria-sort={order}]")).to_have_text("GB/s")
        rates = [float(x) for x in table.locator("td:last-child").all_text_contents()]
        assert rates == sorted(rates, reverse=order == "descending")


def test_a_layer_lights_its_own_lines_and_search_lands_on_them(page):
    expect(page.locator(".ranking")).to_be_visible()
    page.keyboard.press("/")
    page.get_by_placeholder("Search").fill("squared")
    expect(page.locator(".results [aria-current]")).to_contain_text("fused into step")
    page.keyboard.press("Enter")
    expect(page.locator(".chip.lit")).to_have_text("squared")
    expect(box(page, "Stages").locator(".lit")).to_have_text([re.compile(r"= mul\("), re.compile(r"\] = v")])
    expect(box(page, "Loops").locator(".lit", has_text="mul(").first).to_be_visible()
    expect(box(page, "Loops").locator(".lit", has_text="fma(")).to_have_count(0)
    expect(box(page, "Source").locator(".lit", has_text="fmul").first).to_be_visible()
    page.keyboard.press("/")
    page.get_by_placeholder("Search").fill("turned")
    page.locator(".results .item", has_text="no code").click()
    expect(page.locator(".sought")).to_contain_text("turned has no code of its own")


def test_a_graph_opens_at_full_size_with_its_change_in_frame(visit, serve, tmp_path):
    rewrites = encoder_trace(tmp_path / "t.gwtrace").compilations[0].history.rewrites
    page = visit(url := serve(tmp_path / "t.gwtrace"), "graph")
    expect(page.locator(".plane")).to_have_css("transform", re.compile(r"^matrix\(1, 0, 0, 1,"))
    for number in {x.rule: k for k, x in enumerate(rewrites)}.values():
        page = visit(url, f"rewrites?rewrite={number}")
        expect(page.locator(".card.removed, .card.added").first).to_be_attached()
        page.wait_for_function(SOME_CHANGE_IS_IN_FRAME)


def test_page_down_scrolls_the_view(page):
    page.set_viewport_size({"width": 1200, "height": 500})
    expect(page.locator(".ranking")).to_be_visible()
    page.keyboard.press("PageDown")
    expect(page.locator(".tiles")).not_to_be_in_viewport()
    page.keyboard.press("Home")
    expect(page.locator(".tiles")).to_be_in_viewport()


def test_a_trace_that_is_cut_before_its_compilation_says_so(visit, serve, trace, tmp_path):
    header = edited(trace, tmp_path / "t.gwtrace", lambda records: records[:1]).read_bytes()
    whole = edited(trace, tmp_path / "t.gwtrace", lambda records: records[:2]).read_bytes()
    (tmp_path / "t.gwtrace").write_bytes(whole[: len(header) + 40])
    expect(visit(serve(tmp_path / "t.gwtrace")).locator("main")).to_contain_text("it is cut short")


def test_a_stretch_that_a_new_recording_left_empty_gives_way_to_a_run(visit, serve, trace):
    page = visit(serve(trace), "timeline?from=9000&to=9000.001")
    expect(box(page, "In sight")).to_contain_text("cpu, compute")


def test_a_view_that_failed_without_the_server_is_drawn_when_it_returns(page):
    expect(page.locator(".ranking")).to_be_visible()
    page.route("**/api/**", lambda route: route.abort())
    expect(page.locator("#notice")).to_contain_text("does not answer")
    tab(page, "Timeline")
    expect(page.locator(".failure")).to_be_visible()
    page.unroute("**/api/**")
    expect(box(page, "In sight")).to_contain_text("cpu, compute")
    page.complaints[:] = [x for x in page.complaints if "ERR_FAILED" not in x]


def test_every_view_of_a_released_trace_is_drawn(visit, serve):
    page = visit(serve(Path(__file__).parents[1] / "released" / "run.gwtrace"))
    for title in "Graph", "Rewrites", "Kernels", "Tuner", "Timeline", "Overview":
        tab(page, title)
        expect(page.locator("[aria-busy], .failure")).to_have_count(0)
        expect(page.locator("main")).not_to_contain_text(re.compile("NaN|undefined"))
    expect(page.locator(".ranking tbody tr")).to_have_count(7)
