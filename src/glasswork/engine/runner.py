"""What a device gives a `Model`: for any sizes, a function from input arrays to output arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from glasswork.engine.relay import Relay
from glasswork.engine.seeded import Tables
from glasswork.engine.shapes import Inputs
from glasswork.ir.dtype import Array
from glasswork.program.domain import Box, Sizes
from glasswork.program.source import Signature

# Takes arrays as `feeds.accept_all` gives them, and returns fresh ones. Many threads may call it at once.
Call: TypeAlias = Callable[[Mapping[str, Array]], dict[str, Array]]


class Runner(Protocol):
    """One model on one device."""

    signature: Signature
    inputs: Inputs
    relay: Relay[Any]

    def prepare(self, box: Box) -> None:
        """Does now all the work that `bind` could need for sizes in the box."""

    def bind(self, sizes: Sizes) -> Call: ...

    def tables(self, sizes: Sizes) -> Tables:
        """What the inputs are indices into."""
