"""Cuts a long sequence of layers into a few runs, along the module paths in their names.

    /enc/layer.0/q  /enc/layer.0/k  /enc/layer.1/q  /enc/layer.1/k   ->   /enc/layer.0  /enc/layer.1

A graph's nodes stand after their inputs, so a graph of runs has no cycle, and two numbers name a group.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import groupby

MOST_SHOWN = 250  # boxes in one drawing: more are slow to place, and too many to find one's way in
_MOST_RUNS = 150
_FEWEST = 6  # nodes that are worth a click to open
_RUN = 100  # nodes, where names are no guide

# An index stays with its list, as in "blocks.3", and a line with its file, as in "model.py:12".
_PART = re.compile(r"[./]*[^./]+(?:[./]\d+\b|\.py:[^./]*)*")


def split(layers: Sequence[str], span: range) -> list[range]:
    """Returns runs that cover `span`, each shorter than it. They are single nodes, if few enough."""
    if len(span) <= MOST_SHOWN:
        return _singles(span)
    paths = dict(zip(span, _paths(layers[span.start : span.stop]), strict=True))
    runs, pending = [], [(span, 0)]
    while pending:
        run, depth = pending.pop()
        if len(run) < _FEWEST:
            runs += _singles(run)
        elif len(run) <= len(span) / 2:
            runs.append(run)
        elif all(len(paths[k]) <= depth for k in run):
            runs += [run[k : k + _RUN] for k in range(0, len(run), _RUN)]
        else:
            pending += [(part, depth + 1) for part in reversed(_modules(run, paths, depth))]
    return runs if len(runs) <= _MOST_RUNS else _joined(runs, max(_RUN, 2 * len(span) / _MOST_RUNS))


def _modules(run: range, paths: Mapping[int, list[str]], depth: int) -> list[range]:
    parts = [list(members) for _, members in groupby(run, lambda k: paths[k][depth : depth + 1])]
    return [range(part[0], part[-1] + 1) for part in parts]


def _singles(run: range) -> list[range]:
    return [range(k, k + 1) for k in run]


def _joined(runs: Sequence[range], longest: float) -> list[range]:
    joined = [runs[0]]
    for run in runs[1:]:
        if len(joined[-1]) + len(run) <= longest:
            joined[-1] = range(joined[-1].start, run.stop)
        else:
            joined.append(run)
    return joined


def common_module(layers: Sequence[str]) -> str:
    """Returns the start of the path that all the layers share."""
    paths = [path for layer, path in zip(layers, _paths(layers), strict=True) if layer]
    shared = []
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return "".join(shared)


def last_part(module: str) -> str:
    return "".join(_PART.findall(module)[-1:]).lstrip("./")


def _paths(layers: Sequence[str]) -> list[list[str]]:
    """Returns the parts of each layer's path. A node with no layer goes with the one before it."""
    paths: list[list[str]] = [[]]
    for layer in layers:
        paths.append(_PART.findall(layer) or paths[-1])
    return paths[1:]
