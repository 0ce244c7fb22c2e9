"""Cuts a long sequence of layers into a few runs, along the module paths in their names.

    /enc/layer.0/q  /enc/layer.0/k  /enc/layer.1/q  /enc/layer.1/k   ->   /enc/layer.0  /enc/layer.1

A graph's nodes stand after their inputs, so a graph of runs has no cycle, and two numbers name a group.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import groupby

MOST_SHOWN = 250  # boxes in one drawing: more are slow to place, and too many to find one's way in
_FEWEST_RUNS, _MOST_RUNS = 6, 80
_DEEPEST = 8  # parts of a path
_RUN = 100  # nodes, where names are no guide

_PART = re.compile(r"/*[^/]+")
_DOTTED_PART = re.compile(r"\.*[^.]+(?:\.\d+\b)*")  # an index stays with its list, as in "blocks.3"


def split(layers: Sequence[str], span: range) -> list[range]:
    """Runs that cover `span`, each shorter than it: single nodes, if few enough."""
    if len(span) <= MOST_SHOWN:
        return [range(k, k + 1) for k in span]
    paths = _paths(layers[span.start : span.stop])
    for depth in range(1, _DEEPEST + 1):
        lengths = [len(list(run)) for _, run in groupby(path[:depth] for path in paths)]
        if len(lengths) > _MOST_RUNS:
            break
        if len(lengths) >= _FEWEST_RUNS and max(lengths) <= len(span) / 2:
            return _runs(span, lengths)
    length = max(_RUN, math.ceil(len(span) / _MOST_RUNS))
    return _runs(span, [length] * math.ceil(len(span) / length))


def common_module(layers: Sequence[str]) -> str:
    """The start of the path that all the layers share."""
    paths = [path for layer, path in zip(layers, _paths(layers), strict=True) if layer]
    shared = []
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return "".join(shared)


def _paths(layers: Sequence[str]) -> list[list[str]]:
    """A node with no layer goes with the one before it."""
    paths: list[list[str]] = [[]]
    for layer in layers:
        paths.append((_PART if "/" in layer else _DOTTED_PART).findall(layer) or paths[-1])
    return paths[1:]


def _runs(span: range, lengths: Sequence[int]) -> list[range]:
    runs, start = [], span.start
    for length in lengths:
        runs.append(range(start, min(start + length, span.stop)))
        start += length
    return runs
