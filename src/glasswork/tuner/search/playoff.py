"""Chooses among each kernel's finalists by their times in the model.

There a kernel finds its inputs wherever the step before left them, which no bench can imitate, so the best on
the bench is often not the best. One run times every kernel: a *heat* is a build with one finalist of each.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from glasswork.devices.gpus import survey
from glasswork.ir.choices import Json
from glasswork.kernel.tactic import encode
from glasswork.support.system.host import memory_bytes
from glasswork.support.timing import Ratio
from glasswork.tuner.measure.builds import Build
from glasswork.tuner.measure.races import Race

_MOST_HEATS = 4
_SHARE_OF_MEMORY = 4  # Each heat may pack all the weights anew.


class PlayOff(NamedTuple):
    build: Build
    ratios: Mapping[str, Sequence[tuple[Json, Ratio]]]  # by kernel: each tactic's time over the holder's
    winners: Mapping[str, Json]


def heats_for(build: Build) -> int:
    """Returns as many heats as there is memory for."""
    gpu = build.builder.gpu
    memory = survey(gpu.name.partition(":")[0]).devices[gpu.name].memory_bytes if gpu else memory_bytes()
    return max(1, min(_MOST_HEATS, memory // _SHARE_OF_MEMORY // max(1, build.footprint)))


def play_off(
    holder: Build,
    finalists: Mapping[str, Sequence[Json]],
    heats: int,
    seconds: float,
    is_right: Callable[[Build], bool],
) -> PlayOff:
    """Returns the holder with each clearly faster finalist in place. `seconds` is for each build.

    The best of several may be the luckiest, so the result has yet to win a race of its own.
    """
    rivals = {
        key: [x for x in tactics if x != encode(holder.kernels[key].step.tactic)]
        for key, tactics in finalists.items()
    }
    entries = ({key: each[k] for key, each in rivals.items() if k < len(each)} for k in range(heats))
    builds = {with_tactics(holder, entry): entry for entry in entries if entry}
    builds = {build: entry for build, entry in builds.items() if is_right(build)}
    if not builds:
        return PlayOff(holder, {}, {})
    race = Race([holder, *builds], seconds * (1 + len(builds)))
    ratios = {
        key: [(entry[key], race.ratio(x, holder, [key])) for x, entry in builds.items() if key in entry]
        for key in rivals
    }
    best = {key: min(each, key=lambda pair: pair[1].at_most) for key, each in ratios.items() if each}
    winners = {key: tactic for key, (tactic, ratio) in best.items() if ratio.at_most < 1}
    if not winners:
        return PlayOff(holder, ratios, winners)
    build = next((x for x in builds if builds[x] == winners), None) or with_tactics(holder, winners)
    return PlayOff(build, ratios, winners)


def with_tactics(build: Build, tactics: Mapping[str, Json]) -> Build:
    """Returns the build with these tactics. A default gets no answer, so it follows later defaults."""
    defaults = {key: encode(build.kernels[key].origin.question.space.default()) for key in tactics}
    return build.changed({key: None if x == defaults[key] else x for key, x in tactics.items()})
