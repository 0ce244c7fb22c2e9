"""Lists on disk which graph serves which shapes of a model, so that a warm start needs no front end.

Each segment of a model has a folder. The graph for one shape is found by its key. The few graphs with symbols
are listed, and searched.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from glasswork.engine.seeded import Tables
from glasswork.program.domain import Box, Domain, Sizes, is_point, point
from glasswork.program.segments import Handover
from glasswork.program.source import Growth, Span
from glasswork.support.cache import Cache, make_key


class GuardedGraph(NamedTuple):
    """Holds all that a front end says of a graph, but for its nodes."""

    hash: str
    domain: Domain
    weights: Mapping[str, Span | bytes]
    tables: Tables  # for seeding inputs
    handover: Handover | None  # if the model goes on after it
    growth: Growth | None  # if it fills the buffers of a state


class GraphIndex:
    def __init__(self, cache: Cache, key: str) -> None:
        """The key covers all that the segment's graphs depend on, but for shapes."""
        self._cache = cache
        self._exact = f"graphs/{key}"
        self._symbolic = f"{self._exact}/symbolic"
        self._domains: dict[str, Domain] = {}  # by key, so that no entry is read just to be passed over again

    def find(self, sizes: Sizes, box: Box | None = None) -> Iterator[GuardedGraph]:
        """Yields the graphs that serve the sizes, narrowest first. With a box, only those for just that."""
        if (box is None or is_point(box)) and (
            exact := self._cache.load(*self._address(Domain(point(sizes))))
        ):
            yield exact
        for key in self._cache.keys(self._symbolic):
            if key not in self._domains and (guarded := self._cache.load(self._symbolic, key)):
                self._domains[key] = guarded.domain
        fitting = [
            (sum(high - low for low, high in domain.box.values()), key)
            for key, domain in self._domains.items()
            if domain.contains(sizes) and box in (None, domain.box)
        ]
        yield from filter(None, (self._cache.load(self._symbolic, key) for _, key in sorted(fitting)))

    def put(self, guarded: GuardedGraph) -> None:
        self._cache.store(*self._address(guarded.domain), guarded)

    def holds(self, domain: Domain) -> bool:
        return self._cache.get(*self._address(domain)) is not None

    def _address(self, domain: Domain) -> tuple[str, str]:
        key = make_key(repr(sorted(domain.box.items())), *map(str, domain.guards))
        return self._exact if is_point(domain.box) else self._symbolic, key
