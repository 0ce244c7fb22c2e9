"""Lists the passes over whole graphs, in the order in which they run before scheduling.

A pass is one row. The loop in `pipeline.py` times it, records its rewrites, verifies its result and names it
if it crashes. Tuned answers go by how the graph looks after the pass before, so the first can ask for none.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable

from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph
from glasswork.ir.target import Target
from glasswork.passes import integers
from glasswork.passes.algorithms import WINOGRAD, choose_algorithms
from glasswork.passes.bands import BAND, cut_into_bands
from glasswork.passes.merging import MERGE, merge_products
from glasswork.passes.precision import choose_precision
from glasswork.passes.rules import RULES, simplify
from glasswork.passes.storage import choose_storage


class GraphPass:
    """Describes a pass. `switches` are the names by which the `disable` option turns off its parts."""

    def __init__(
        self, name: str, run: Callable[[Graph, Target, Choices], Graph], switches: Iterable[str] = ()
    ) -> None:
        self.name, self.run, self.switches = name, run, frozenset(switches)
        row = sys._getframe(1)
        self.called_at = row.f_code.co_filename, row.f_lineno

    @property
    def summary(self) -> str:
        """Returns for the viewer the first line of the function's docstring, or else of its module's."""
        text = self.run.__doc__ or sys.modules[self.run.__module__].__doc__ or ""
        return text.partition("\n")[0]


def _simplify(graph: Graph, _: Target, choices: Choices) -> Graph:
    """Swaps small pieces of the graph for simpler ones that compute the same."""
    return simplify(graph, choices)


PASSES = (
    GraphPass("simplify", _simplify, (rule.name for rule in RULES)),
    GraphPass("storage", choose_storage),
    GraphPass("precision", choose_precision),
    GraphPass("algorithms", choose_algorithms, [WINOGRAD]),
    GraphPass("merge", merge_products, [MERGE]),
    GraphPass("integers", integers.compute_on_codes, integers.SWITCHES),
    GraphPass("bands", cut_into_bands, [BAND]),
)
