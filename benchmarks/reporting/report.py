"""Figures as Markdown. A loss to a peer is spelt out beside its figure."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean, median

from benchmarks.engines import ENGINES, OURS
from benchmarks.measure import Race, times, worst_error
from benchmarks.models import BenchmarkError
from benchmarks.stats import speedups
from benchmarks.worker import Round

FAILS = "fails"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    alignment = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, alignment, *rows))


def spread(values: Sequence[float], form: str) -> str:
    """The median, and the range."""
    return f"{form.format(median(values))} ({form.format(min(values))}-{form.format(max(values))})"


def speedup(gains: Sequence[float]) -> str:
    return spread(gains, "{:.2f}x") + (" **slower**" if median(gains) < 1 else "")


def milliseconds(rounds: Sequence[Round]) -> str:
    if not rounds:
        return FAILS
    value = 1e3 * median(times(rounds))
    return f"{value:.{3 if value < 1 else 2 if value < 10 else 1}f}"


def error(rounds: Sequence[Round]) -> str:
    return f"{worst_error(rounds):.1e}" if rounds else FAILS


def title(contestant: str) -> str:
    return ENGINES[contestant].title if contestant in ENGINES else contestant


def over_peers(race: Race) -> list[float]:
    """Glasswork's speed-up in each round, over the fastest of the other engines."""
    peers = [times(rounds) for name, rounds in race.items() if name in ENGINES and name != OURS and rounds]
    if not peers:
        raise BenchmarkError("every peer failed, so there is nothing to compare with")
    return speedups(times(race[OURS]), peers)


def speed_table(races: Mapping[str, Race], kind: str = "model") -> str:
    """A row for each race: everyone's milliseconds, and Glasswork's speed-up and error."""
    titles = [title(name) for name in next(iter(races.values()))]
    rows = [
        [
            name,
            *map(milliseconds, race.values()),
            speedup(over_peers(race)),
            error(race[OURS]),
        ]
        for name, race in races.items()
    ]
    mean = geometric_mean(median(over_peers(race)) for race in races.values())
    rows.append(["geometric mean", *[""] * len(titles), f"{mean:.2f}x", ""])
    return table([kind, *titles, "speed-up", "error"], rows)
