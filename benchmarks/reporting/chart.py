"""The main table as an SVG bar chart. Its text stays text, and its colours suit light and dark pages."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure

from benchmarks.engines import OURS
from benchmarks.measure import Race, times
from benchmarks.reporting.report import FAILS, title
from benchmarks.stats import speedups
from glasswork.support.files import replacing

INK = "#7a7f87"  # about 4:1 against both white and a dark page
COLOURS = ("#2f81f7", "#d9822b", "#2ea08a", "#a371f7", "#cf5c78")
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
}
GROUP_WIDTH = 0.88


def relative_speeds(race: Race) -> dict[str, float]:
    """Each engine's speed over the fastest peer's, as the median of the rounds. 0 for one that failed."""
    peers = [times(rounds) for engine, rounds in race.items() if engine != OURS and rounds]
    return {
        engine: median(speedups(times(rounds), peers)) if rounds else 0 for engine, rounds in race.items()
    }


def draw(races: Mapping[str, Race], path: Path) -> None:
    speeds = [relative_speeds(race) for race in races.values()]
    engines = list(speeds[0])
    width = GROUP_WIDTH / len(engines)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(10, 3.4), layout="constrained")
        axes = figure.subplots()
        for number, engine in enumerate(engines):
            heights = [each[engine] for each in speeds]
            places = [group + width * (number - (len(engines) - 1) / 2) for group in range(len(speeds))]
            bars = axes.bar(places, heights, 0.9 * width, color=COLOURS[number], label=title(engine))
            labels = [f"{height:.2f}" if height else FAILS for height in heights]
            axes.bar_label(
                bars, labels, padding=2, rotation=90, fontsize=9, weight="bold" if engine == OURS else None
            )
        axes.set_xticks(range(len(speeds)), list(races))
        axes.set_ylabel("speed / fastest peer's")
        axes.axhline(1, color=INK, linewidth=0.6, linestyle=":", zorder=0)
        axes.margins(x=0.01, y=0.18)
        figure.legend(loc="outside upper center", ncols=len(engines), frameon=False)
        with replacing(path) as file:
            figure.savefig(file, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
