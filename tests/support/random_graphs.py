"""Small random graphs with their data, and a comparison with the reference that is tight and never flaky.

    case = random_case(seed)
    assert_matches(case, run(case.graph, case.parameters, case.sizes))

A graph grows by moves: one primitive, or a motif from real models. Each value is computed as it is added,
with a bound on how far a correct compiler may be from it. A move that makes the bound useless is taken back.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from glasswork.errors import DTypeError
from glasswork.ir import index, ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph, Provenance
from glasswork.ir.node import constant, variables_in, walk
from glasswork.ir.op import PARAMETERS, Op
from glasswork.ir.text import format_graph
from glasswork.ir.types import split_spec
from tests.reference.error_bounds import IllConditionedError, Value, compute, exact, need
from tests.reference.random_moves import EXTENTS, MOTIFS, MOVES

MOST_ELEMENTS = 40_000
MOST_PRODUCTS = 1_000_000
MOST_AXES = 7
SPECIALS = (math.nan, math.inf, -math.inf, -0.0, 0.0)


@dataclass(frozen=True)
class Case:
    graph: Graph
    parameters: dict[str, np.ndarray]  # inputs and weights
    sizes: dict[str, int]
    expected: dict[str, Value]


def random_case(seed):
    builder = Builder(seed)
    count = builder.rng.randint(1, 15)
    if builder.dtype.is_float and not builder.has_specials and builder.rng.random() < 0.6:
        motif = builder.rng.choice(MOTIFS)
        any(builder.attempt(motif) for _ in range(5))
        count //= 3
    while len(builder.results) < max(count, 1):
        builder.attempt(builder.rng.choice(MOVES))
    return builder.finish()


def direct_choices(forced=None, **settings):
    """Winograd's algorithm keeps to no bound for each element, and so has tests of its own."""
    return Choices(forced, defaults={"algorithm": "direct"}, **settings)


def assert_matches(case, got):
    """Integers, bools, NaNs, infinities and unrounded results must be equal, and the rest close."""
    assert set(got) == set(case.expected), f"expected the outputs {list(case.expected)}, but got {list(got)}"
    for name, want in case.expected.items():
        if fault := _fault(np.asarray(got[name]), want):
            raise AssertionError(f"output {name!r} {fault}\nsizes: {case.sizes}\n{format_graph(case.graph)}")


def _fault(got, want):
    if (got.dtype, got.shape) != (want.array.dtype, want.array.shape):
        return f"is {got.dtype}{got.shape}, and should be {want.array.dtype}{want.array.shape}"
    with np.errstate(all="ignore"):
        right = got == want.array
        if want.node.dtype.is_float:
            wide = got.astype(np.float64)
            right = right | (np.abs(wide - want.wide) <= want.error)
            if want.has_signed_zeros:
                right = right & (np.signbit(wide) == np.signbit(want.wide))
            right = right | (np.isnan(wide) & np.isnan(want.wide))
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    count = f"is wrong in {np.sum(~right)} of {got.size} elements"
    return f"{count}. At {at} it is {got[at]}, and should be {want.array[at]} within {want.error[at]:.3g}."


class Builder:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.data = np.random.default_rng(rng.getrandbits(64))
        self.dtype = DType.f32 if rng.random() < 0.45 else rng.choice(list(DType))
        self.is_dyadic = rng.random() < 0.6
        self.has_specials = rng.random() < 0.15
        self.has_empties = rng.random() < 0.08
        self.sizes, self.symbols = {}, []
        for name in rng.choice([[], [], [], [], ["n"], ["batch", "length"]]):
            size = self.sizes[name] = self.fixed_extent()
            self.symbols.append(index.symbol(name, min(size, 1), rng.choice([None, size + 1, 128])))
        self.parameters, self.values = {}, {}
        self.provenance = Provenance()
        self.results = []

    def attempt(self, move):
        try:
            node = move(self)
            self.value(node)
        except (IllConditionedError, DTypeError):
            return False
        self.provenance.add(node, [f"{move.__name__.strip('_')}{len(self.results)}"])
        self.results.append(node)
        return True

    def value(self, root):
        for node in walk([root], known=self.values):
            need(
                node.rank <= MOST_AXES
                and self.count(node.shape) <= MOST_ELEMENTS * (1 + 4 * (node.op is Op.WINDOW))
            )
            if node.op is Op.CONTRACT:
                extents = zip(
                    "".join(split_spec(node.attrs["spec"])[:2]),
                    sum((x.shape for x in node.inputs), ()),
                    strict=True,
                )
                need(self.count(dict(extents).values()) <= MOST_PRODUCTS)
            if node.op is Op.CONSTANT:
                self.values[node] = exact(node, node.array)
            else:
                self.values[node] = compute(node, [self.values[x] for x in node.inputs], self.sizes)
        return self.values[root]

    def finish(self):
        read = {x for node in walk(self.results) for x in node.inputs}
        roots = [node for node in dict.fromkeys(self.results) if node not in read]
        live = walk(roots)
        for extras in (self.results, roots, live):
            if self.chance(0.15):
                roots.append(self.rng.choice(extras))
        inputs = [node for node in live if node.op is Op.INPUT]
        # A symbol needs an input to take its value from, even if nothing reads that input.
        unbound = variables_in(live) - variables_in(inputs)
        inputs += [self.parameter(self.dtype, [n]) for n in self.symbols if index.as_var(n) in unbound]
        self.rng.shuffle(inputs)
        graph = self.provenance.graph(inputs, {f"y{k}": node for k, node in enumerate(roots)})
        names = [node.attrs["name"] for node in graph.nodes if node.op in PARAMETERS]
        symbols = {var.name for var in variables_in(graph.nodes)}
        return Case(
            graph,
            {name: self.parameters[name] for name in names},
            {name: size for name, size in self.sizes.items() if name in symbols},
            {name: self.values[node] for name, node in graph.outputs.items()},
        )

    def chance(self, share):
        return self.rng.random() < share

    def count(self, shape):
        """The elements in a shape. An empty axis counts as one, since a reduction can remove it."""
        return math.prod(max(index.evaluate(n, self.sizes), 1) for n in shape)

    def fixed_extent(self, most=70):
        if self.has_empties and self.chance(0.25):
            return 0
        return self.rng.choice([n for n in EXTENTS if n <= most])

    def extent(self, most=70):
        return self.rng.choice(self.symbols) if self.symbols and self.chance(0.4) else self.fixed_extent(most)

    def axes(self, x, least=1):
        need(x.rank >= least)
        return self.rng.sample(range(x.rank), self.rng.randint(least, x.rank))

    def numbers(self, dtype, shape):
        if dtype is DType.bool:
            return self.data.random(shape) < 0.5
        if dtype.is_float:
            array = (
                self.data.integers(-8, 9, shape) / 4 if self.is_dyadic else self.data.standard_normal(shape)
            )
            rare = SPECIALS
        else:
            array = self.data.integers(max(dtype.lowest, -9), 10, shape).astype(dtype.numpy)
            if self.chance(0.2):
                array = self.data.integers(dtype.lowest, dtype.highest, shape, dtype.numpy, endpoint=True)
            rare = (dtype.lowest, dtype.highest, max(dtype.lowest, -1), dtype.bits, dtype.bits - 1)
        if self.has_specials:
            is_rare = self.data.random(shape) < self.rng.choice([0.03, 0.3])
            array = np.where(is_rare, self.data.choice(np.array(rare, dtype.numpy), shape), array)
        return array

    def parameter(self, dtype, shape, *, is_weight=False, fill=None):
        need(self.count(shape) <= MOST_ELEMENTS)
        is_weight = is_weight and not index.variables(*shape)
        name = f"{'w' if is_weight else 'x'}{len(self.parameters)}"
        node = (ops.weight if is_weight else ops.input_)(name, dtype, shape)
        sizes = tuple(index.evaluate(n, self.sizes) for n in shape)
        array = np.array(fill(sizes) if fill else self.numbers(dtype, sizes)).astype(dtype.numpy)
        array.flags.writeable = False
        self.parameters[name], self.values[node] = array, exact(node, array)
        return node

    def weight(self, dtype, shape):
        return self.parameter(dtype, shape, is_weight=self.chance(0.85))

    def scalar(self, dtype):
        if self.chance(0.4):
            return constant(self.rng.choice([0, 1, 1, 2, 3] + [-1, -0.0, 0.5] * dtype.is_float), dtype)
        return constant(self.numbers(dtype, ()), dtype)

    def pick(self):
        """A value to work on: mostly the newest, so that graphs are deep."""
        if self.results and self.chance(0.92):
            return self.results[-1] if self.chance(0.7) else self.rng.choice(self.results)
        shape = [self.extent() for _ in range(self.rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))]
        return self.parameter(self.dtype, shape, is_weight=self.chance(0.1))

    def partner(self, dtype, shape, *, may_be_scalar=True):
        """Another operand: shared, a scalar, a constant, repeated along some axes, or new."""
        shared = [node for node in self.values if node.type == (dtype, tuple(shape))]
        if shared and self.chance(0.35):
            return self.rng.choice(shared)
        if self.chance(0.3):
            scalar = self.scalar(dtype)
            return scalar if may_be_scalar and self.chance(0.7) else ops.full(shape, scalar)
        small = [self.rng.choice([1, n]) for n in shape] if self.chance(0.5) else shape
        if not index.variables(*small) and self.count(small) <= 16 and self.chance(0.3):
            return ops.expand(constant(self.numbers(dtype, small), dtype), shape)
        return ops.expand(self.parameter(dtype, small, is_weight=self.chance(0.4)), shape)

    def indices(self, shape, extent):
        size = index.evaluate(extent, self.sizes)
        need(size > 0)
        least = self.rng.choice([0, -size])
        fill = lambda sizes: self.data.integers(least, size, sizes)  # noqa: E731
        return self.parameter(DType.i64, shape, is_weight=self.chance(0.2), fill=fill)
