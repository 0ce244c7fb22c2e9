"""Implements `bisect`, which finds a smallest failing set of choices and tactics that avoid it.

Both ends are confirmed first. Then the layers are narrowed down, and then the choices in those that remain.
The ends, the culprits and the fix are each tested twice, and a test that contradicts itself ends the search.
If another runtime disagrees with the good end too, no choice is to blame, and `reduce` finds the layer.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy.typing as npt

from glasswork.debug.paths import AnyPath, as_path
from glasswork.debug.reduction import Reducer
from glasswork.debug.search import mixing
from glasswork.debug.search.judging import Criterion
from glasswork.debug.search.mixing import Departure, GoodSide, Mixture
from glasswork.debug.search.shrinking import shrink
from glasswork.debug.search.tester import Tested, Tester
from glasswork.debug.search.trials import Progress, progress_for
from glasswork.debug.subject import Subject
from glasswork.engine.arrays import accept_expected
from glasswork.engine.tactics import read_tactics
from glasswork.errors import InconclusiveError
from glasswork.support.comparison import Tolerance
from glasswork.support.console import warn
from glasswork.support.outputs import TACTICS, command, declare_output
from glasswork.support.wording import count
from glasswork.support.workers import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from onnx import ModelProto

_GOOD_END, _BAD_END = Mixture(), Mixture.all_but(())
# Further choices to single out for the fix. A fault that is in more places than this is likely in all.
_MOST_SINGLED_OUT = 3


@dataclass(frozen=True)
class Bisection:
    """Holds the result of `bisect`. If the bad end passes, there are no culprits and no failure."""

    culprits: Sequence[str]  # layers
    choices: Sequence[Departure]  # that fail together, with all the others good. Empty if none is to blame
    failure: str | None  # how they do
    is_minimal: bool  # False if the test could not tell about some smaller set
    good_end: str | None  # in words, if one passed
    reverted: Sequence[Departure]  # what the fix has from the good end: those choices, and others if need be
    runs: int


@command()
def bisect(
    model: AnyPath | bytes | ModelProto,
    feeds: Mapping[str, npt.ArrayLike] | None = None,
    *,
    good: AnyPath | None = None,
    bad: AnyPath | None = None,
    test: str | None = None,
    slower_than: float | None = None,
    expect: Mapping[str, npt.ArrayLike] | None = None,
    compare: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    keep: AnyPath | None = None,
    output: AnyPath | None = None,
    **options: Any,
) -> Bisection:
    """Finds a smallest set of choices that fails a test, and writes to `output` tactics that avoid it.

    The keywords are the flags of `glasswork bisect`, and the options. Without `feeds`, inputs are seeded.
    """
    subject = Subject.of_call(model, feeds, options if bad is None else options | {"tactics": bad})
    ports = subject.source.signature().outputs
    expected = None if expect is None else accept_expected(expect, ports, "`expect`")
    criterion = Criterion(test, slower_than, expected, Tolerance(rtol, atol), timeout, compare)
    good, keep, output = (None if path is None else as_path(path) for path in (good, keep, output))
    return bisect_subject(subject, criterion, good, keep, output, progress_for(subject.options))


def bisect_subject(
    subject: Subject,
    criterion: Criterion,
    good: Path | None,
    keep: Path | None,
    output: Path | None,
    progress: Progress,
) -> Bisection:
    if output is not None:
        declare_output(output, TACTICS)
    if good is not None:
        sides = [mixing.from_file(str(good), read_tactics(good).layers)]
    elif criterion.slower_than is not None:
        sides = [mixing.DEFAULTS, mixing.ALL_OFF]
    else:
        sides = [mixing.ALL_OFF, mixing.PLAIN]
    tester = Tester(subject, criterion, keep, progress)
    first = tester.confirm(sides[0], _BAD_END, "the bad end")
    _warn_if_stale(subject.options.forced_by, first.stale)
    if first.outcome.fails is None:
        raise InconclusiveError("the test cannot tell whether the bad end is bad.")
    if not first.outcome.fails:
        return Bisection([], [], None, True, None, [], tester.runs)
    side, last = _passing_side(tester, sides)
    if last.outcome.fails and criterion.peer and good is None:
        found = Reducer(subject, criterion, progress, side, tester.runs).run(None)
        if found.nodes:
            return Bisection(found.layers, [], found.failure, found.is_minimal, None, [], found.runs)
    if last.outcome.fails is not False:
        raise InconclusiveError(
            f"the good end does not pass either, so no choice can be blamed. With {side.title}, the test "
            f"said '{last.outcome}'.\n"
            "Give tactics that pass with --good, or cut the model down with `glasswork reduce`."
        )
    search = _Search(tester, side)
    failing, is_minimal = search.narrow()
    fixed, reverted = search.avoid(failing.departures)
    if output is not None and fixed.made is not None:
        tester.write(output, fixed.made)
    culprits = list(dict.fromkeys(each.layer for each in failing.departures))
    reason, title = failing.outcome.reason, search.good.title
    return Bisection(culprits, failing.departures, reason, is_minimal, title, reverted, tester.runs)


def _passing_side(tester: Tester, sides: Sequence[GoodSide]) -> tuple[GoodSide, Tested]:
    """Returns the first good end that passes, or else the last, with its test."""
    for side in sides:
        tested = tester.confirm(side, _GOOD_END, f"the good end ({side.title})")
        _warn_if_stale(side.title, tested.stale)
        if tested.outcome.fails is False:
            break
    return side, tested


def _warn_if_stale(file: object, stale: Sequence[str]) -> None:
    """Warns if an end does not follow its file, since it could pass or fail for the wrong reason."""
    if stale:
        warn(f"{file}: {count(len(stale), 'choice')} cannot be followed, such as {stale[0]}.")


class _Search:
    def __init__(self, tester: Tester, good: GoodSide) -> None:
        self._tester, self.good = tester, good

    def narrow(self) -> tuple[Tested, bool]:
        """Returns the test of a smallest failing set of choices, and whether it is proved minimal."""
        everything = self._tester.test(self.good, _BAD_END, "the bad end")
        layers = list(dict.fromkeys(each.layer for each in everything.departures))
        layers = shrink(layers, lambda some: self._with_layers(some).outcome.fails).items
        in_layers = self._with_layers(layers).departures
        choices, is_minimal = shrink(in_layers, lambda some: self._with_choices(some).outcome.fails)
        failing = self._tester.confirm(self.good, _only(choices), count(len(choices), "choice"))
        if not failing.outcome.fails:
            raise InconclusiveError("the test is flaky: it has both failed and passed the same choices.")
        return failing, is_minimal

    def avoid(self, culprits: Sequence[Departure]) -> tuple[Tested, list[Departure]]:
        """Returns a passing test that keeps the most of the bad end, and the choices that it reverts."""
        reverted = list(culprits)
        while (tested := self._without(reverted)).outcome.fails is not False:
            if not tested.departures:
                raise InconclusiveError("the test is flaky: it has both passed and failed the good end.")
            reverted += self._also_to_revert(reverted, tested.departures)
        return self._tester.confirm(self.good, _all_but(reverted), "the fix"), reverted

    def _also_to_revert(self, reverted: list[Departure], others: Sequence[Departure]) -> Sequence[Departure]:
        """Returns more choices to revert when there are several faults, trying the same names first."""

        def passes(some: Sequence[Departure]) -> bool:
            return self._without([*reverted, *some]).outcome.fails is False

        names = {each.name for each in reverted}
        for suspects in ([each for each in others if each.name in names], others):
            if passes(suspects):
                return shrink(suspects, passes, _MOST_SINGLED_OUT).items
        return others  # Without them there are new choices to make, for the next round.

    def _with_layers(self, layers: Sequence[str]) -> Tested:
        return self._tester.test(self.good, Mixture(layers=frozenset(layers)), count(len(layers), "layer"))

    def _with_choices(self, choices: Sequence[Departure]) -> Tested:
        return self._tester.test(self.good, _only(choices), count(len(choices), "choice"))

    def _without(self, choices: Sequence[Departure]) -> Tested:
        return self._tester.test(self.good, _all_but(choices), f"all but {count(len(choices), 'choice')}")


def _only(choices: Sequence[Departure]) -> Mixture:
    return Mixture(sites=frozenset(each.site for each in choices))


def _all_but(choices: Sequence[Departure]) -> Mixture:
    return Mixture.all_but([each.site for each in choices])
