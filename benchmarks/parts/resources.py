"""What Glasswork costs besides a call's time: start-up, memory, and cores that it has to share."""

import compileall
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import glasswork
from benchmarks import synthetic
from benchmarks.measure import STARTUP_PEER, Bench, Entry, Startup, throughput
from benchmarks.models import Model
from benchmarks.reporting.report import spread, table, title
from benchmarks.stats import interleave, median_ratio, ratios

PEER = title(STARTUP_PEER)
SHARED = ("resnet50", "mobilenetv2", "minilm")
ATTENTION = {f"attention-{length}": length for length in (512, 5120)}
BASE_LENGTH = 16  # whose memory is all the process's own


def startup(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    # As pip does for a package that it installs. In a checkout, each start might otherwise parse the source.
    compileall.compile_dir(Path(glasswork.__file__).parent, quiet=1)
    startups = {name: bench.startup(bench.model(name)) for name in names}
    yield "Seconds to the first result, including the engine's `import`:"
    yield startup_table(startups, "with_import_s")
    if bench.details:
        yield "From just after the `import`:"
        yield startup_table(startups, "after_import_s")
    yield "Peak resident MiB (`VmHWM`) of the same processes at their first result, without any children:"
    yield memory_table(startups)


def startup_table(startups: Mapping[str, Startup], clock: str) -> str:
    rows = []
    for name, starts in startups.items():
        cold, warm, theirs = series(starts, clock)
        seconds = [f"{median(each):.2f}" for each in (cold, warm, theirs)]
        rows.append([name, *seconds, relative(warm, theirs)])
    return table(["model", "cold", "warm", PEER, f"warm / {PEER}"], rows)


def memory_table(startups: Mapping[str, Startup]) -> str:
    rows = []
    for name, starts in startups.items():
        cold, warm, theirs = series(starts, "peak_bytes")
        peaks = [f"{median(each) / 2**20:.0f}" for each in (cold, warm, theirs)]
        rows.append([name, *peaks, *(relative(ours, theirs) for ours in (cold, warm))])
    shares = [f"{case} / {PEER}" for case in ("cold", "warm")]
    return table(["model", "cold", "warm", PEER, *shares], rows)


def series(starts: Startup, quantity: str) -> list[list[float]]:
    return [[getattr(start, quantity) for start in starts[case]] for case in ("cold", "warm", "peer")]


def relative(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return f"{median_ratio(ours, theirs):.2f}x"


def attention(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    """Runs one attention of 12 heads of 64, written as MatMul, Softmax and MatMul, from the cache."""
    peaks = {}
    for length in (BASE_LENGTH, *(ATTENTION[name] for name in names)):
        model = synthetic.attention(length).prepare(f"attention-{length}", bench.folder)
        _, ours, theirs = map(median, series(bench.startup(model), "peak_bytes"))
        peaks[length] = ours, theirs
    yield attention_table(peaks)


def attention_table(peaks: Mapping[int, tuple[float, float]]) -> str:
    """From our peak and the peer's at each length. The first length is the base that the others exceed."""
    (base_length, base), *longer = peaks.items()
    added = {length: [a - b for a, b in zip(pair, base, strict=True)] for length, pair in longer}
    rows = []
    for length, pair in longer:
        cells = [f"{nbytes / 2**20:.1f}" for both in zip(pair, added[length], strict=True) for nbytes in both]
        rows.append([str(length), *cells])
    if len(added) > 1:
        short, long = min(added), max(added)
        ours, theirs = (f"{growth:.1f}x" for growth in ratios(added[long], added[short]))
        rows.append([f"growth for {long / short:g}x the length", "", ours, "", theirs])
    above = f"above {base_length} tokens"
    return table(["tokens", "Glasswork's peak MiB", above, f"{PEER}'s peak MiB", above], rows)


def sharing(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    """Sums calls per second over processes that run at once. A column is processes x threads of each."""
    cores = bench.threads
    # Threads of each process. The first two fit the cores, and the other two are twice too many.
    teams = {
        f"1 x {cores}": [cores],
        **({f"2 x {cores // 2}": [cores // 2] * 2} if cores > 1 else {}),
        f"1 x {2 * cores}": [2 * cores],
        f"2 x {cores}": [cores] * 2,
    }
    yield sharing_table({name: race_teams(bench, bench.model(name), teams) for name in names})


def race_teams(bench: Bench, model: Model, teams: Mapping[str, Sequence[int]]) -> dict[str, list[float]]:
    """Each team's calls per second in each round."""
    entries = {
        f"{team} #{n}": Entry(threads=threads) for team in teams for n, threads in enumerate(teams[team])
    }
    with bench.workers(model, entries) as workers:

        def play(team: str) -> float:
            rate, rounds = throughput(
                [workers[f"{team} #{n}"] for n in range(len(teams[team]))], bench.seconds
            )
            bench.check(model, Entry(), rounds)
            return rate

        rates = bench.raw[model.name] = interleave(
            {team: partial(play, team) for team in teams}, bench.rounds
        )
    return rates


def sharing_table(races: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    """The last two teams of each race are the crowded ones."""
    teams = list(next(iter(races.values())))
    rows = []
    for name, rates in races.items():
        best = [max(each) for each in zip(*rates.values(), strict=True)]
        shares = [spread(ratios(rates[team], best), "{:.0%}") for team in teams[-2:]]
        rows.append([name, *(f"{median(each):.1f}" for each in rates.values()), *shares])
    return table(["model", *teams, *(f"{team} / best" for team in teams[-2:])], rows)
