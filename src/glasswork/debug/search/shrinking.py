"""Shrinks a list that fails a test to a minimal part that still fails, by delta debugging.

Each round halves its way to the shortest start of the list that fails, whose last item is then needed. So one
culprit among n takes log2(n) + 1 tests, and each further one as many again. Whatever is returned was seen to
fail, even if the test is not monotonic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_MOST_SKIPS = 8  # lengths to try in a row, where the test cannot tell


class Shrunk(NamedTuple, Generic[T]):
    items: list[T]  # in their first order
    is_minimal: bool  # the test passed without each one of them


def shrink(items: Sequence[T], fails: Callable[[list[T]], bool | None], most: int | None = None) -> Shrunk[T]:
    """Returns a minimal failing part of `items`, which fail as a whole. `fails` is None if unsure.

    It may get one list twice. Once `most` items prove needed, those not yet ruled out are all kept.
    """

    def test(numbers: Sequence[int]) -> bool | None:
        return fails([items[k] for k in sorted(numbers)]) if numbers else False

    needed: list[int] = []
    rest = list(range(len(items)))
    while rest and not test(needed):
        if most is not None and len(needed) >= most:
            return Shrunk([items[k] for k in sorted(needed + rest)], is_minimal=False)
        length = _shortest_failing(needed, rest, test)
        needed.append(rest[length - 1])
        rest = rest[: length - 1][::-1]  # A partner is mostly a neighbour, so those go first.
    while True:
        others = ([k for k in needed if k != spare] for spare in needed)
        verdicts = []
        for fewer in others:
            verdicts.append(test(fewer))
            if verdicts[-1]:
                needed = fewer
                break
        else:
            return Shrunk([items[k] for k in sorted(needed)], None not in verdicts)


def _shortest_failing(needed: list[int], rest: list[int], test: Callable[[list[int]], bool | None]) -> int:
    """Returns the length of the shortest prefix of `rest` that is seen to fail with `needed`."""
    return least_failing(len(rest), lambda length: test(needed + rest[:length]))


def least_failing(most: int, fails: Callable[[int], bool | None]) -> int:
    """Returns the least length that is seen to fail, given that 0 passes and `most` fails."""
    passing, failing = 0, most
    while failing - passing > 1:
        for length in _lengths_between(passing, failing):
            if (verdict := fails(length)) is not None:
                passing, failing = (passing, length) if verdict else (length, failing)
                break
        else:
            break
    return failing


def _lengths_between(low: int, high: int) -> list[int]:
    """Returns lengths to try from the middle outwards, spread since untestable ones come in runs."""
    spread = {low + (high - low) * k // _MOST_SKIPS for k in range(1, _MOST_SKIPS)} | {high - 1}
    return sorted(spread - {low}, key=lambda length: (abs(2 * length - low - high), length))
