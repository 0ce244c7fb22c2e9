"""Computes an inverted bottleneck in bands of rows, so that its wide values never leave the cache.

    narrow -1x1-> wide -pad, window-> wide -1x1-> narrow

A band of the result needs a few more rows of the first wide value than it has itself, so neighbouring bands
cannot share that value. This pass cuts the narrow input into overlapping bands instead, and gives every
value up to the result a first axis that counts them. Bands are then as independent as a batch, and grouping
finds the one kernel. The price is that the rows in each overlap are expanded twice.

The convolution of a padded input with few channels is cut likewise, so that each task pads its own rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from math import prod
from string import ascii_letters
from typing import NamedTuple

from glasswork.graph.movement import narrow, repeat, replaced
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import Shape
from glasswork.ir.node import Node, constant, walk
from glasswork.ir.op import ELEMENTWISE, VIEWS, Op
from glasswork.ir.pattern import any_of
from glasswork.ir.reasons import Verdict
from glasswork.ir.rewrite import rewrite, rule
from glasswork.ir.target import Target
from glasswork.ir.types import split_spec
from glasswork.kernel.estimates import least
from glasswork.schedule.fusion import static_nodes
from glasswork.support.wording import count, size_text

BAND = "band"

_ROWS = 1  # the axis, in (batch, rows, *columns, channels)
_BANDS_PER_CORE = 2  # With fewer, one slow core would hold up the step.
_INPUT_BANDS_PER_CORE = 8  # They cost little more than a few, and even out the cores' shares.
_FEW_CHANNELS = 8  # With more, the weights have to be shared out too.
_MOST_REPEATED = 0.3  # of the rows. Expanding more of them twice costs what the cache saves.
_LONGEST_EPILOGUE = 64  # nodes. Without a limit, each search would go back along all the residual sums.

_NO_CONVOLUTION = "Only direct convolutions with known weights and a fixed image size are cut into bands."
_IN_NO_CHAIN = (
    "It is in no bottleneck, which is a 1x1 convolution and a direct one with a window that alone reads its "
    f"result. Nor does it read a padded input of at most {_FEW_CHANNELS} channels."
)


class _Chain(NamedTuple):
    """Holds what is cut into bands: an inverted bottleneck, or an input's pad and its convolution."""

    first: Node  # the first contraction, whose layer makes the choice
    window: Node  # that reaches over several rows
    nodes: Sequence[Node]  # that get an axis of bands, in order, up to the last contraction

    @property
    def pads_input(self) -> bool:
        return self.nodes[0].op is Op.PAD

    def rows(self, height: int) -> tuple[int, int]:
        """Returns the input's rows in each band of this height, and its rows from one band to the next."""
        size, stride, dilation = (self.window.attrs[part][0] for part in ("sizes", "strides", "dilations"))
        return (height - 1) * stride + (size - 1) * dilation + 1, height * stride

    def repeats_little(self, height: int) -> bool:
        held, step = self.rows(height)
        return held <= step * (1 + _MOST_REPEATED)

    def counts(self) -> dict[int, int]:
        """Returns the least number of bands in a batch, for each height that cuts the result evenly."""
        batch, rows = map(least, self.window.shape[:2])
        return {height: batch * rows // height for height in range(2, rows // 2 + 1) if rows % height == 0}

    def nbytes(self, rows: int) -> int:
        """Returns the bytes in so many rows under the window."""
        (x,) = self.window.inputs
        return rows * prod(map(least, x.shape[2:])) * x.dtype.itemsize


def cut_into_bands(graph: Graph, target: Target, choices: Choices) -> Graph:
    finder, chosen = _Finder(graph), {}
    if choices.explains:  # The chains then replace these reasons with their own.
        for node, reason in finder.objections():
            choices.rule_out(graph.names[node], BAND, False, reason)
    for each in finder.chains():
        if height := _choose_height(each, graph, target, choices):
            chosen[graph.names[each.nodes[-1]]] = each, height
    credits: dict[Node, tuple[str, ...]] = {}

    @rule(any_of({Op.CONTRACT}), required=True)
    def band_bottleneck(node: Node, name: str) -> Node | None:
        if name not in chosen:
            return None
        each, height = chosen.pop(name)
        banded = (_banded_input if each.pads_input else _banded)(each, _source(each, node), height)
        credits.update({new: graph.layers[old] for old, new in banded.items() if old in graph.layers})
        return ops.reshape(_swap_first_axes(banded[each.nodes[-1]]), node.shape)

    return rewrite(graph, [band_bottleneck], choices).credited(credits) if chosen else graph


def _choose_height(each: _Chain, graph: Graph, target: Target, choices: Choices) -> int | None:
    """Returns the result's rows in a band, or None if the chain stays whole."""
    name = graph.names[each.first]
    height, verdict = (_input_height if each.pads_input else _height)(each, target)
    if height is None:
        choices.rule_out(name, BAND, False, "Its rows cannot be cut into equal bands of two rows or more.")
    elif target.gpu:
        verdict = False, "Bands keep values in a CPU core's cache, and a GPU has no such cache."
    is_cut = height is not None and choices.switch(name, BAND, *verdict)
    for node in each.nodes:
        if node.op is Op.CONTRACT and node is not each.first:
            choices.rule_out(
                graph.names[node], BAND, is_cut, f"It follows {name}, which begins its bottleneck."
            )
    return height if is_cut else None


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._static = graph, static_nodes(graph)
        self._readers = Counter(x for node in graph.nodes for x in node.inputs)
        self._readers.update(graph.outputs.values())

    def chains(self) -> list[_Chain]:
        """Returns the chains. A bottleneck whose middle result is needed elsewhere too ends there."""
        found: dict[Node, _Chain] = {}  # by the last contraction
        inputs, taken = [], set[Node]()
        for node in filter(self._is_convolution, self._graph.nodes):
            path = self._path(node)
            if path and _is_pointwise(node) and path[0] in found and not _is_pointwise(path[0]):
                each = found.pop(path[0])
                found[node] = each._replace(nodes=[*each.nodes, *path[1:]])
            elif path and not _is_pointwise(node) and _is_pointwise(path[0]) and path[0] not in taken:
                found[node] = _Chain(path[0], node.inputs[0], [path[0].inputs[0], *path])
            elif _is_padded_input(pad := node.inputs[0].inputs[0]) and self._readers[pad] == 1:
                inputs.append(_Chain(node, node.inputs[0], [pad, node.inputs[0], node]))
                taken.add(node)
            taken.update(found[node].nodes if node in found else ())
        return [*inputs, *found.values()]

    def objections(self) -> Iterator[tuple[Node, str]]:
        """Yields each layer's contraction, with why it cannot be cut if it turns out to be in no chain."""
        for node in self._graph.nodes:
            if node.op is Op.CONTRACT and node not in self._static and self._graph.is_main(node):
                yield node, _IN_NO_CHAIN if self._is_convolution(node) else _NO_CONVOLUTION

    def _is_convolution(self, node: Node) -> bool:
        """Tells whether it convolves (batch, *space, channels), with known weights and a fixed size."""
        if node.op is not Op.CONTRACT or node in self._static or node.inputs[1] not in self._static:
            return False
        (window, _), (left, right, result) = node.inputs, split_spec(node.attrs["spec"])
        if window.op is not Op.WINDOW or window.attrs["axes"] != tuple(range(_ROWS, node.rank - 1)):
            return False
        is_plain = window.inputs[0].rank == node.rank and left[: node.rank - 1] == result[:-1]
        is_fixed = all(isinstance(n, int) and n > 0 for n in window.shape[_ROWS:])
        return is_plain and is_fixed and set(right).isdisjoint(result[:-1])

    def _path(self, last: Node) -> list[Node]:
        """Returns the nodes from the previous convolution, if all go by channel and have no other reader."""
        window = last.inputs[0]
        (source,) = window.inputs
        is_padded = source.op is Op.PAD and not _is_pointwise(last) and source.inputs[1].op is Op.CONSTANT
        if is_padded and source.attrs["widths"][0] == source.attrs["widths"][-1] == (0, 0):
            path = [*_epilogue(source.inputs[0], self._static), source, window, last]
        else:
            path = [*_epilogue(source, self._static), window, last]
        inside = Counter(x for node in path for x in node.inputs)
        is_private = all(inside[node] == self._readers[node] for node in path[:-1])
        return path if is_private and self._is_convolution(path[0]) else []


def _is_padded_input(pad: Node) -> bool:
    if pad.op is not Op.PAD or pad.inputs[1].op is not Op.CONSTANT or least(pad.shape[-1]) > _FEW_CHANNELS:
        return False
    x, (batch, rows, *others) = pad.inputs[0], pad.attrs["widths"]
    is_fixed = all(isinstance(n, int) for n in (x.shape[_ROWS], *rows)) and x.shape[_ROWS] != 0
    while x.op in VIEWS:
        (x,) = x.inputs
    return x.op is Op.INPUT and is_fixed and batch == (0, 0) and any(pair != (0, 0) for pair in others)


def _is_pointwise(convolution: Node) -> bool:
    window = convolution.inputs[0]
    return all(n == 1 for n in (*window.attrs["sizes"], *window.attrs["strides"]))


def _epilogue(top: Node, static: Container[Node]) -> list[Node]:
    """Returns the one value that `top` is made from and the nodes between, if they treat places alike."""
    orders, pending, sources = {top: tuple(range(top.rank))}, [top], []
    for node in pending:
        if node.op not in ELEMENTWISE and node.op is not Op.PERMUTE:
            sources.append(node)
            continue
        order = tuple(node.attrs["order"][k] for k in orders[node]) if node.op is Op.PERMUTE else orders[node]
        varying = [x for x in node.inputs if x.rank and not _is_by_channel(x, order, static)]
        if not varying or len(pending) > _LONGEST_EPILOGUE:
            return []
        for x in varying:
            if x not in orders:
                pending.append(x)
            if orders.setdefault(x, order) != order:
                return []
    if len(sources) != 1 or orders[sources[0]] != orders[top]:
        return []
    return walk([top], known={x for node in orders for x in node.inputs} - orders.keys())


def _is_by_channel(x: Node, order: Sequence[int], static: Container[Node]) -> bool:
    """Tells whether `x` is known and the same at all places. `order` has its axes, channels last."""
    is_known = x.op is Op.EXPAND and x.inputs[0] in static
    return is_known and all(x.inputs[0].shape[k] == 1 for k in order[:-1])


def _height(each: _Chain, target: Target) -> tuple[int | None, Verdict]:
    """Returns the result's rows in a band, if they divide evenly, and whether bands then pay."""
    counts, fewest, room = each.counts(), _BANDS_PER_CORE * target.cores, target.l2_bytes // 2
    suitable = _suitable_heights(each, fewest, room)
    if not suitable:
        return min(counts, default=None), (
            False,
            lambda: (
                f"No even cut of its rows gives {fewest} bands or more ({_BANDS_PER_CORE} for each core) "
                f"that each fit half of L2, {size_text(room)}."
            ),
        )
    # Among bands that repeat little, the best leave the busiest core with the fewest rows.
    frugal = [height for height in reversed(suitable) if each.repeats_little(height)] or [max(suitable)]
    height = min(frugal, key=lambda height: -(-counts[height] // target.cores) * each.rows(height)[0])
    held, step = each.rows(height)
    nbytes = counts[height] * each.nbytes(step)
    spills, repeats_little = nbytes > target.cores * room, each.repeats_little(height)

    def reason() -> str:
        size = f"The wide value takes {size_text(nbytes)}"
        cache = f"half of the cores' L2, {size_text(target.cores * room)}"
        if not spills:
            return f"{size}, and so stays in {cache}, without bands."
        return (
            f"{size}, more than {cache}. Bands of {count(height, 'row')} fit, "
            f"{'and' if repeats_little else 'but'} compute {max(0, held / step - 1):.0%} of the rows twice. "
            f"Up to {_MOST_REPEATED:.0%} pays."
        )

    return height, (spills and repeats_little, reason)


def _input_height(each: _Chain, target: Target) -> tuple[int | None, Verdict]:
    """Does as `_height` for a padded input, where rows that two bands both copy cost next to nothing."""
    counts = each.counts()
    suitable = _suitable_heights(each, _INPUT_BANDS_PER_CORE * target.cores, target.l2_bytes // 8)
    height = max(suitable, default=min(counts, default=None))
    bands, fewest = counts[height] if height else 0, _BANDS_PER_CORE * target.cores

    def reason() -> str:
        return (
            f"In bands, each task pads its own rows of the input. There would be {bands} bands of {height} "
            f"rows, and it takes {fewest} to keep {count(target.cores, 'core')} busy."
        )

    return height, (bands >= fewest, reason)


def _suitable_heights(each: _Chain, fewest_bands: int, most_bytes: int) -> list[int]:
    return [
        height
        for height, bands in each.counts().items()
        if bands >= fewest_bands and each.nbytes(each.rows(height)[0]) <= most_bytes
    ]


def _source(each: _Chain, last: Node) -> Node:
    """Returns the narrow input under `last`, which may have been rebuilt for an earlier bottleneck."""
    now = {each.nodes[-1]: last}
    for node in reversed(each.nodes):
        now |= zip(node.inputs, now[node].inputs, strict=True)
    return now[each.nodes[0].inputs[0]]


def _banded(each: _Chain, source: Node, height: int) -> dict[Node, Node]:
    """Returns each node in bands. The narrow input is padded, and a mask refills the wide value."""
    pad = each.window.inputs[0]
    widths = pad.attrs["widths"] if pad.op is Op.PAD else [(0, 0)] * source.rank

    def bands(x: Node) -> Node:
        return _bands(ops.pad(x, widths), *each.rows(height))

    new = {each.nodes[0].inputs[0]: bands(source)}
    for node in each.nodes:
        if node.op is Op.PAD:
            inside = bands(ops.full((1, *source.shape[1:-1], 1), constant(True, DType.bool)))
            x = new[node.inputs[0]]
            new[node] = ops.select(ops.expand(inside, x.shape), x, node.inputs[1])
        else:
            new[node] = _with_first_axis(node, new)
    return {node: new[node] for node in each.nodes}


def _banded_input(each: _Chain, source: Node, height: int) -> dict[Node, Node]:
    """Returns each node in bands. A row past an end wraps round and is masked, so no load needs a test."""
    pad, rows = each.nodes[0], least(source.shape[_ROWS])
    widths, ones = pad.attrs["widths"], (1,) * source.rank
    before, after = widths[_ROWS]
    start, length = -before % rows, before + rows + after
    turns = repeat(source, replaced(ones, _ROWS, -(-(start + length) // rows)), each=False)
    x = _bands(narrow(turns, _ROWS, start, length), *each.rows(height))
    inside = ops.full(replaced(ones, _ROWS, rows), constant(True, DType.bool))
    inside = _bands(
        ops.pad(inside, replaced([(0, 0)] * source.rank, _ROWS, (before, after))), *each.rows(height)
    )
    x = ops.select(ops.expand(inside, x.shape), x, pad.inputs[1])
    new = {pad: ops.pad(x, [(0, 0), *replaced(widths, _ROWS, (0, 0))], pad.inputs[1])}
    for node in each.nodes[1:]:
        new[node] = _with_first_axis(node, new)
    return new


def _bands(x: Node, held: int, step: int) -> Node:
    windows = ops.window(x, [_ROWS], [held], [step], [1])
    return ops.permute(windows, [_ROWS, 0, x.rank, *range(_ROWS + 1, x.rank)])


def _with_first_axis(node: Node, new: Mapping[Node, Node]) -> Node:
    x, attrs = next(new[x] for x in node.inputs if x in new), node.attrs
    if node.op is Op.PERMUTE:
        return ops.permute(x, [0, *(k + 1 for k in attrs["order"])])
    if node.op is Op.WINDOW:
        return ops.window(
            x, [k + 1 for k in attrs["axes"]], attrs["sizes"], attrs["strides"], attrs["dilations"]
        )
    if node.op is Op.CONTRACT:
        letter = next(letter for letter in ascii_letters if letter not in attrs["spec"])
        spec = letter + attrs["spec"].replace("->", f"->{letter}")
        return ops.contract(x, node.inputs[1], spec, attrs.get("dtype"))
    return node.with_inputs([new[y] if y in new else _by_channel(y, x.shape) for y in node.inputs])


def _by_channel(x: Node, shape: Shape) -> Node:
    return ops.expand(ops.reshape(x.inputs[0], (1, *x.inputs[0].shape)), shape) if x.rank else x


def _swap_first_axes(x: Node) -> Node:
    return ops.permute(x, [1, 0, *range(2, x.rank)])
