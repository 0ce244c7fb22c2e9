"""Turns results into Markdown, with a section for each part that was measured."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean, median

from benchmarks.engines import ENGINES, OURS
from benchmarks.measure import STARTUP_PEER, Speed, Startup
from benchmarks.models import TOLERANCE
from benchmarks.results import Results
from benchmarks.stats import median_ratio, speedups

# The project's limits on start-up.
COLD_LIMIT_S = 10
WARM_LIMIT = 3  # times the peer's
MEMORY_LIMIT = 2  # times the peer's


def report(results: Results) -> str:
    blocks = [circumstances(results)]
    if results.speed:
        blocks += [*speed_section(results.speed), *accuracy_section(results.speed)]
    if results.ceilings:
        blocks += ceilings_section(results)
    if results.startup:
        blocks += [*startup_section(results.startup), *memory_section(results.startup)]
    return "\n\n".join(blocks)


def circumstances(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    return (
        f"- Command: `{results.command}`\n"
        f"- Hardware: {results.hardware}\n"
        f"- Threads: {results.threads}. Glasswork's target: {results.target}\n"
        f"- Versions: {versions}"
    )


def speed_section(speeds: dict[str, Speed]) -> Iterator[str]:
    rows, figures = [], []
    for name, speed in speeds.items():
        times = round_times(speed)
        each = speedups(times[OURS], [times[engine] for engine in times if engine != OURS])
        figures.append(median(each))
        cells = [f"{1e3 * median(rounds):.1f}" for rounds in times.values()]
        rows.append([name, *cells, f"{median(each):.2f}x", f"{min(each):.2f}-{max(each):.2f}"])
    titles = engine_titles(speeds)
    rows.append(["geometric mean", *[""] * len(titles), f"**{geometric_mean(figures):.2f}x**", ""])
    yield "## Speed"
    yield (
        f"Milliseconds per call, as the median of {len(each)} alternating rounds. A round's speed-up is its\n"
        "fastest peer's time over Glasswork's; the table gives the median and the range."
    )
    yield table(["model", *titles, "speed-up", "range"], rows)


def accuracy_section(speeds: dict[str, Speed]) -> Iterator[str]:
    rows = [
        [name, *(f"{max(run.error for run in rounds):.1e}" for rounds in speed.values())]
        for name, speed in speeds.items()
    ]
    yield "## Accuracy"
    yield f"Relative L2 error from PyTorch, in the worst round. Glasswork's limit is {TOLERANCE:.0e}."
    yield table(["model", *engine_titles(speeds)], rows)


def ceilings_section(results: Results) -> Iterator[str]:
    assert results.ceilings
    ceiling = results.ceilings.flops_per_s
    yield "## Ceilings"
    yield (
        f"With as many threads, the machine does {ceiling / 1e9:.0f} GFLOP/s of float32 multiply-adds, "
        f"and reads memory at {results.ceilings.bytes_per_s / 1e9:.0f} GB/s."
    )
    rows = []
    for name, speed in results.speed.items():
        rates = [results.flops[name] / median(times) for times in round_times(speed).values()]
        cells = [f"{rate / 1e9:.0f} ({rate / ceiling:.0%})" for rate in rates]
        rows.append([name, f"{results.flops[name] / 1e9:.1f}", *cells])
    if rows:
        yield "GFLOP/s and share of that ceiling, counting Conv, MatMul and Gemm by the direct algorithm:"
        yield table(["model", "GFLOP", *engine_titles(results.speed)], rows)


def startup_section(startups: dict[str, Startup]) -> Iterator[str]:
    peer = ENGINES[STARTUP_PEER].title
    header = ["model", f"cold (limit {COLD_LIMIT_S})", "warm", peer, f"warm / {peer} (limit {WARM_LIMIT}x)"]
    yield "## Start-up"
    yield (
        "Seconds to the first result in a fresh process, with Glasswork's cache empty (cold) and filled\n"
        "(warm). Times and ratios are medians over interleaved rounds."
    )
    clocks = {"with_import_s": "Including the engine's `import`:", "after_import_s": "From just after it:"}
    for clock, caption in clocks.items():
        rows = []
        for name, startup in startups.items():
            cold, warm, theirs = startup_series(startup, clock)
            cells = [f"{median(times):.2f}" for times in (cold, warm, theirs)]
            rows.append([name, *cells, f"{median_ratio(warm, theirs):.2f}x"])
        yield caption
        yield table(header, rows)


def memory_section(startups: dict[str, Startup]) -> Iterator[str]:
    peer = ENGINES[STARTUP_PEER].title
    rows = []
    for name, startup in startups.items():
        cold, warm, theirs = startup_series(startup, "peak_bytes")
        cells = [f"{median(peaks) / 2**20:.0f}" for peaks in (cold, warm, theirs)]
        rows.append([name, *cells, *(f"{median_ratio(ours, theirs):.2f}x" for ours in (cold, warm))])
    yield "## Memory"
    yield (
        "Peak resident MiB (`VmHWM`) of the same processes at their first result, without any children.\n"
        f"The limit on both ratios is {MEMORY_LIMIT}x."
    )
    yield table(["model", "cold", "warm", peer, f"cold / {peer}", f"warm / {peer}"], rows)


def round_times(speed: Speed) -> dict[str, list[float]]:
    return {engine: [run.median_s for run in rounds] for engine, rounds in speed.items()}


def startup_series(startup: Startup, quantity: str) -> list[list[float]]:
    return [[getattr(start, quantity) for start in startup[case]] for case in ("cold", "warm", "peer")]


def engine_titles(speeds: dict[str, Speed]) -> list[str]:
    return [ENGINES[engine].title for engine in next(iter(speeds.values()))]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    alignment = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, alignment, *rows))
