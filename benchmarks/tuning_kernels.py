"""The tuner on single kernels: the three searches against each other, and MCTS from a naive start."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from random import Random
from statistics import median

from benchmarks.ceilings import multiply_add_rate
from benchmarks.stats import turns
from glasswork.compiler.pipeline import schedule_graph
from glasswork.devices.cpu.targets import find_target
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op
from glasswork.kernel.legality import decode
from glasswork.kernel.tactic import Tactic, encode
from glasswork.schedule.plan import StepOrigin
from glasswork.support.cache import Cache
from glasswork.support.timing import Ratio
from glasswork.tuner.measure.bench import Bench, Entrant
from glasswork.tuner.measure.fixtures import make_fixture
from glasswork.tuner.progress import Allowance, Progress
from glasswork.tuner.search.kernels import Assignment, search_kernel
from glasswork.tuner.search.searches import SEARCHES, Search
from glasswork.tuner.space.decisions import decisions, naive_tactic
from glasswork.tuner.tree import Decision, Tree, Verdict

ROUNDS, SLOW_SECONDS = 7, 1e-3
RATE_SECONDS = 0.1  # for which a tactic runs in each round, to find its GFLOP/s

Curves = dict[str, list[list[float]]]  # by search and seed, the best time after each trial over the default's


def given(name: str, *shape: int) -> Node:
    return ops.input_(name, DType.f32, shape)


def learned(*shape: int) -> Node:
    return ops.weight("w", DType.f32, shape)


def matmul(m: int, k: int, n: int) -> Node:
    return ops.contract(given("x", m, k), learned(k, n), "mk,kn->mn")


def windows(size: int, channels: int) -> Node:
    return ops.window(given("x", size + 2, size + 2, channels), [0, 1], [3, 3], [1, 1], [1, 1])


def attention() -> Node:
    q, k, v = (given(name, 4, 64, 32) for name in "qkv")
    return ops.contract(softmax(ops.contract(q, k, "hid,hjd->hij"), [2]), v, "hij,hjd->hid")


KERNELS: dict[str, Callable[[], Node]] = {
    "matmul 64x256x256": lambda: matmul(64, 256, 256),
    "3x3 convolution 14x14x32": lambda: ops.contract(
        windows(14, 32), learned(3, 3, 32, 32), "yxcij,ijco->yxo"
    ),
    "depthwise 28x28x96": lambda: ops.contract(windows(28, 96), learned(3, 3, 96), "yxcij,ijc->yxc"),
    "attention 4x64x32": attention,
    "softmax 256x256": lambda: softmax(given("x", 256, 256), [1]),
    "column sums 512x512": lambda: ops.reduce(given("x", 512, 512), Op.ADD, [0]),
}


@contextmanager
def benched(result: Node, threads: int) -> Iterator[tuple[Bench, StepOrigin]]:
    """The one kernel that computes a node, and a bench for it."""
    target = find_target("native")
    graph = Graph(tuple(node for node in walk([result]) if node.op is Op.INPUT), {"y": result})
    choices = Choices(defaults={"algorithm": "direct"})  # On some targets Winograd's would be three kernels.
    (step,) = schedule_graph(graph, target, choices).plan.steps
    footprint = sum(node.type.nbytes for node in graph.nodes if node.op is Op.WEIGHT)
    with Bench(target, threads, footprint, Cache(None), Progress()) as bench:
        yield bench, step.origin


class Yardstick:
    """Times each tactic once, as a multiple of the default's time, and alike whether it leads or not."""

    def __init__(self, bench: Bench, origin: StepOrigin) -> None:
        question, kernel, nbytes = origin
        self._bench, self._fixtures = bench, [make_fixture(kernel, nbytes, {})]
        (self._default,) = bench.compile(question.space.default(), self._fixtures)
        self._seconds = median(bench.race([self._default], ROUNDS, 0)[:, 0])
        self._by_text: dict[str, Verdict] = {}
        self._by_code: dict[str, Verdict] = {}

    def __call__(self, tactic: Tactic) -> Verdict:
        if (text := json.dumps(encode(tactic))) not in self._by_text:
            (entrant,) = self._bench.compile(tactic, self._fixtures)
            if entrant.identity not in self._by_code:
                self._by_code[entrant.identity] = Verdict(self._ratio(entrant), entrant.identity)
            self._by_text[text] = self._by_code[entrant.identity]
        return self._by_text[text]

    def _ratio(self, entrant: Entrant) -> float:
        rounds = ROUNDS if self._bench.admit(entrant) < SLOW_SECONDS else 1
        times = self._bench.race([entrant, self._default], rounds, self._seconds)
        self._bench.keep_only([self._default])
        return Ratio.of(*times.T).median


def compare_searches(result: Node, threads: int, trials: int, seeds: int) -> Curves:
    """All start from the naive tactic, and take turns. A tactic has the same time in each."""
    with benched(result, threads) as (bench, origin):
        judge, (_, kernel, _) = Yardstick(bench, origin), origin
        start, space = naive_tactic(kernel), decisions(kernel, bench.target, threads, {})
        curves: Curves = {name: [] for name in SEARCHES}
        for seed in range(seeds):
            for name in turns(list(SEARCHES), seed):
                curves[name].append(curve(SEARCHES[name], start, space, judge, trials, seed))
        return curves


def curve(
    search: Search, start: Tactic, space: list[Decision[Tactic]], judge: Yardstick, trials: int, seed: int
) -> list[float]:
    """The best time before the first trial, and after each. A trial is code that this search had not seen."""
    tree = Tree(start, space, judge)
    best = [tree.best.seconds]
    for _ in search(tree, Random(seed)):
        if len(tree.nodes) > len(best):
            best.append(tree.best.seconds)
        if len(best) > trials:
            break
    return best + best[-1:] * (trials + 1 - len(best))


def from_naive(threads: int, seconds: float) -> dict[str, float]:
    """MCTS on a 128x768x3072 product, which never sees the default. That is timed only afterwards."""
    with benched(matmul(128, 768, 3072), threads) as (bench, origin):
        question, kernel, nbytes = origin
        naive, progress = naive_tactic(kernel), bench.progress
        assignment = Assignment(
            question.key, "matmul", [{}], [encode(naive)], {}, "mcts", 0, starts_well=False
        )
        outcome = search_kernel(bench, origin, assignment, Allowance(progress, seconds - 0.5, inf))
        figures = {"seconds": progress.elapsed, "trials": outcome.measured}
        fixture = make_fixture(kernel, nbytes, {})
        tactics = {
            "naive": naive,
            "found": decode(outcome.finalists[0], kernel),
            "default": question.space.default(),
        }
        rates = {name: partial(rate, bench, *bench.compile(x, [fixture])) for name, x in tactics.items()}
        figures["naive"] = rates.pop("naive")()
        rates["ceiling"] = lambda: multiply_add_rate(bench.target, threads, trials=2) / 1e9
        # In turns, so that a slow spell of the machine does not fall on one of them alone
        rounds = [{name: measure() for name, measure in rates.items()} for _ in range(ROUNDS)]
    return figures | {name: median(x[name] for x in rounds) for name in rates}


def rate(bench: Bench, entrant: Entrant) -> float:
    """In GFLOP/s."""
    first = bench.admit(entrant)
    times = bench.race([entrant], max(1, int(RATE_SECONDS / first)), first)
    return entrant.fixture.flops / median(times[:, 0]) / 1e9
