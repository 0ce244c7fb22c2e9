"""Measures recording and the viewer, in a real Chromium, and takes the README's picture.

python -m benchmarks.viewer recording MODEL [FLAGS OF RUN]
python -m benchmarks.viewer page MODEL [FLAGS OF RUN]
python -m benchmarks.viewer large
python -m benchmarks.viewer picture MODEL [FLAGS OF RUN]
"""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, Page, Playwright, sync_playwright

from glasswork.runtime.wording import duration
from glasswork.trace.reader import read_trace

GLASSWORK = [sys.executable, "-m", "glasswork"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PICTURE = Path(__file__).parent.parent / "docs" / "viewer.png"
ROUNDS = 3
STEPS = 30
LARGE_NODES = 10_000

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


def measure_recording(folder: Path, model: Sequence[str]) -> None:
    """Each compilation has an empty cache and a new process, and the two kinds take turns."""
    trace = folder / "model.gwtrace"
    times: dict[str, list[float]] = {"off": [], "on": []}
    for turn in range(ROUNDS):
        for state, flags in (("off", []), ("on", ["--trace", str(trace)])):
            report = glasswork("run", *model, *flags, "--json", "--cache", str(folder / f"{state}{turn}"))
            times[state].append(json.loads(report)["compile_s"])
    off, on = median(times["off"]), median(times["on"])
    print(f"compiling: {duration(off)}, and {duration(on)} while recording ({on / off:.2f}x)")
    print(f"trace: {trace.stat().st_size / 1e6:.2f} MB")


def measure_page(folder: Path, model: Sequence[str]) -> None:
    measure_served(trace := record(folder, model))
    start = time.perf_counter()
    glasswork("view", str(trace), "--export", str(exported := folder / "page.html"))
    print(f"export: {exported.stat().st_size / 1e6:.2f} MB in {duration(time.perf_counter() - start)}")


def measure_served(trace: Path) -> None:
    history = read_trace(trace).compilations[0].history
    print(f"{len(history.graph(0).nodes)} nodes, {len(history.rewrites)} rewrites")
    with blank_page() as page:
        start = time.perf_counter()
        with serving(trace) as url:
            page.goto(url)
            wait_until_drawn(page)
            print(f"from the command to the overview: {duration(time.perf_counter() - start)}")
            measure_views(page, len(history.rewrites))


def measure_views(page: Page, rewrites: int) -> None:
    def report(label: str, key: str | None = None, selector: str | None = None, repeats: int = 1) -> None:
        times = [page.evaluate(TIME_ACTION, [key, selector]) for _ in range(repeats)]
        slowest = f" (median of {repeats}; slowest {duration(max(times))})" if repeats > 1 else ""
        print(f"{label}: {duration(median(times))}{slowest}")

    report("opening the graph", "2")
    if page.locator(".card.kind-group").count():
        report("opening a group", selector=".card.kind-group")
    if rewrites > 1:
        report("opening the rewrites", "3")
        report("a step", "ArrowRight", repeats=min(STEPS, rewrites - 1))
    report("opening a kernel, with its assembly", "4")
    report("opening the timeline", "6")
    report("zooming the timeline", "w", repeats=10)


def measure_large(folder: Path, _: Sequence[str]) -> None:
    (model := folder / "large.gwir").write_text(large_graph(LARGE_NODES))
    measure_served(record(folder, [str(model)]))


def take_picture(folder: Path, model: Sequence[str]) -> None:
    from PIL import Image  # which comes with matplotlib

    # The model runs before the browser starts, which would take a core from it.
    with serving(record(folder, model)) as url, blank_page() as page:
        page.goto(url)
        wait_until_drawn(page)
        page.screenshot(path=folder / "page.png")
    Image.open(folder / "page.png").convert("RGB").quantize(
        256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE
    ).save(PICTURE, optimize=True)


def glasswork(*arguments: str) -> str:
    return subprocess.run([*GLASSWORK, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def record(folder: Path, model: Sequence[str]) -> Path:
    glasswork("run", *model, "--trace", str(trace := folder / "model.gwtrace"))
    return trace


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
        yield launch(playwright, shutil.which("chromium")).new_page(viewport={"width": 1440, "height": 900})


def wait_until_drawn(page: Page) -> None:
    page.locator(".chart svg").first.wait_for()
    page.locator(".card").first.wait_for()
    page.locator("[aria-busy]").first.wait_for(state="detached")


def main() -> None:
    jobs = {
        "recording": measure_recording,
        "page": measure_page,
        "large": measure_large,
        "picture": take_picture,
    }
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        jobs[sys.argv[1]](Path(folder), sys.argv[2:])


if __name__ == "__main__":
    main()
