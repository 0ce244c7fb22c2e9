"""Defines how a choice says why it was made.

The code that works out a default returns its reason beside it, so the two cannot disagree. A reason is a few
whole sentences for a user. One that has figures in it is a function, which is called only if somebody asks.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

Reason: TypeAlias = str | Callable[[], str]
Verdict: TypeAlias = tuple[bool, Reason]

FIXED = "fixed"  # the origin of a choice that was not on offer


@dataclass(frozen=True)
class Explanation:
    """Holds one choice with its reason. The values are JSON, as in a tactics file."""

    layer: str  # as in a tactics file, where it may end in a role
    name: str
    value: Any  # None if the choice means nothing for this layer
    origin: str  # default, option, forced, tuned, random, shared, disabled or fixed
    reason: str
    alternatives: tuple[Any, ...] = ()  # other values that can be forced. The default is first among them


def spell(reason: Reason) -> str:
    return reason if isinstance(reason, str) else reason()
