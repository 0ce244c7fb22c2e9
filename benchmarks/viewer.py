"""`python -m benchmarks.viewer`: measures recording, and the page in a real Chromium, for docs/viewer.md."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import click
from playwright.sync_api import Browser, Page, Playwright, sync_playwright

from benchmarks.models import DEFAULT_FOLDER, ROOT, Model, prepare
from benchmarks.reporting.page import publish
from benchmarks.reporting.results import describe_hardware
from glasswork.support.wording import duration
from glasswork.trace.reader import read_trace

Figures = dict[str, str]  # by the title of their row

GLASSWORK = [sys.executable, "-m", "glasswork"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MANUAL = ROOT / "docs" / "viewer.md"
WINDOW = {"width": 1440, "height": 1020}  # which just holds the overview
ROUNDS = 5
STEPS = 30
LARGE_NODES = 10_000

RECORDING, SIZE = "the same while recording", "the trace"
START, STEP = "from the command to the drawn overview", "a step through the rewrites: median, slowest"

# From a key or a click until nothing is loading and the result has been painted.
TIME_ACTION = """async ([key, selector]) => {
    const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    const start = performance.now();
    if (key) document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    else document.querySelector(selector).click();
    do await frame(); while (document.querySelector("[aria-busy]"));
    await frame();
    return (performance.now() - start) / 1000;
}"""


def launch(playwright: Playwright, program: str | None) -> Browser:
    return playwright.chromium.launch(executable_path=program, args=QUIET)


def large_graph(nodes: int) -> str:
    """IR text: residual blocks of ten nodes, each with two reshapes that a rule merges."""
    lines = ["# glasswork-ir 1", 'h0: f32[8, 32] = input(name="x")']
    for k in range(nodes // 10):
        at = f"/stage.{k // 50}/block.{k % 50}"
        lines += [
            f'w{k} = permute(h{k}, order=(1, 0)) @ "{at}/turn"',
            f'a{k} = contract(h{k}, w{k}, spec="mk,kn->mn") @ "{at}/scores"',
            f'b{k} = tanh(a{k}) @ "{at}/tanh"',
            f'c{k} = contract(b{k}, h{k}, spec="mk,kn->mn") @ "{at}/mix"',
            f'd{k} = reshape(c{k}, shape=(256,)) @ "{at}/flat"',
            f'e{k} = reshape(d{k}, shape=(16, 16)) @ "{at}/square"',
            f'f{k} = abs(e{k}) @ "{at}/abs"',
            f'g{k} = reshape(f{k}, shape=(8, 32)) @ "{at}/rows"',
            f'i{k} = add(g{k}, h{k}) @ "{at}/add"',
            f'h{k + 1} = tanh(i{k}) @ "{at}/out"',
        ]
    return "\n".join([*lines, f'outputs = {{"y": h{nodes // 10}}}', ""])


def measure_recording(model: Model, trace: Path) -> Figures:
    """Each compilation has an empty cache and a new process, and the two kinds take turns."""
    plain, recorded = [], []
    for _ in range(ROUNDS):
        plain.append(run(model.onnx_file, "--input", model.feeds_file))
        recorded.append(run(model.onnx_file, "--input", model.feeds_file, "--trace", trace))
    off, on = median(plain), median(recorded)
    return {
        f"compiling with an empty cache, median of {ROUNDS}": duration(off),
        RECORDING: f"{duration(on)} ({on / off:.2f}x)",
    }


def measure_page(trace: Path, page: Page) -> Figures:
    history = read_trace(trace).compilations[0].history
    figures = {
        "nodes, rewrites": f"{len(history.graph(0).nodes):,}, {len(history.rewrites):,}",
        SIZE: megabytes(trace),
    }
    start = time.perf_counter()
    with serving(trace) as url:
        open_overview(page, url)
        figures[START] = duration(time.perf_counter() - start)
        figures |= measure_views(page, len(history.rewrites))
        page.goto("about:blank")
    return figures


def measure_views(page: Page, rewrites: int) -> Figures:
    def act(key: str | None = None, selector: str | None = None) -> float:
        return float(page.evaluate(TIME_ACTION, [key, selector]))

    def both(first: float, second: float) -> str:
        return f"{duration(first)}, {duration(second)}"

    figures = {"opening the graph, and a group in it": both(act("2"), act(selector=".card.kind-group"))}
    act("3")
    steps = [act("ArrowRight") for _ in range(min(STEPS, rewrites - 1))]
    figures[STEP] = both(median(steps), max(steps))
    figures["opening a kernel, with its assembly"] = duration(act("4"))
    figures["opening the timeline, and a zoom"] = both(act("6"), median(act("w") for _ in range(STEPS)))
    return figures


def measure_export(trace: Path) -> Figures:
    start = time.perf_counter()
    glasswork("view", trace, "--export", exported := trace.with_suffix(".html"))
    return {"the export": f"{megabytes(exported)}, in {duration(time.perf_counter() - start)}"}


def measure(model: Model, scratch: Path) -> str:
    """A table in Markdown."""
    trace, large_trace = scratch / "model.gwtrace", scratch / "large.gwtrace"
    figures = measure_recording(model, trace)
    (scratch / "large.gwir").write_text(large_graph(LARGE_NODES))
    run(scratch / "large.gwir", "--trace", large_trace)
    with blank_page() as page:
        figures |= measure_page(trace, page)
        large = measure_page(large_trace, page)
        browser = page.context.browser.version if page.context.browser else ""
    figures |= measure_export(trace)
    rows = [f"| {name} | {x} | {large.get(name, '')} |" for name, x in figures.items()]
    head = ["| | BERT-base | large graph |", "| --- | ---: | ---: |"]
    return "\n".join([*head, *rows, "", f"On {describe_hardware()}, in headless Chromium {browser}."])


def take_picture(model: Model, scratch: Path) -> None:
    # The model runs before the browser starts, which would take a core from it.
    run(
        model.onnx_file, "--input", model.feeds_file, "--bench", "--trace", trace := scratch / "shown.gwtrace"
    )
    with serving(trace) as url, blank_page() as page:
        open_overview(page, url)
        page.screenshot(path=MANUAL.with_suffix(".png"))


def megabytes(path: Path) -> str:
    return f"{path.stat().st_size / 1e6:.2f} MB"


def glasswork(*arguments: str | Path) -> str:
    return subprocess.run([*GLASSWORK, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def run(*arguments: str | Path) -> float:
    """The seconds that it took to compile, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        return float(json.loads(glasswork("run", *arguments, "--json", "--cache", cache))["compile_s"])


@contextmanager
def serving(trace: Path) -> Iterator[str]:
    command = [*GLASSWORK, "view", str(trace), "--port", "0", "--no-browser", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.send_signal(signal.SIGINT)


@contextmanager
def blank_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        yield launch(playwright, shutil.which("chromium")).new_page(viewport=WINDOW)


def open_overview(page: Page, url: str) -> None:
    page.goto(url)
    page.locator(".chart svg").first.wait_for()
    page.locator(".card").first.wait_for()
    page.locator("[aria-busy]").first.wait_for(state="detached")


@click.command()
@click.option("--models", "folder", type=click.Path(file_okay=False, path_type=Path), default=DEFAULT_FOLDER)
@click.option("--write", is_flag=True, help="Rewrite the figures in docs/viewer.md.")
@click.option("--picture", is_flag=True, help="Only take docs/viewer.png again.")
def main(folder: Path, write: bool, picture: bool) -> None:
    """Measures recording and the viewer on BERT and on a large graph, and prints Markdown."""
    with tempfile.TemporaryDirectory() as scratch:
        if picture:
            take_picture(prepare("minilm", folder), Path(scratch))
            return
        click.echo(table := measure(prepare("bert", folder), Path(scratch)))
    if write:
        publish(MANUAL, "figures", table)


if __name__ == "__main__":
    main()
