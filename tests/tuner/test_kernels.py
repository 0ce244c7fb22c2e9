"""One kernel's search, with real code in a real worker."""

import math
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from glasswork.kernel.kernel import Role
from glasswork.kernel.tactic import StageTactic, Tactic, encode
from glasswork.support.timing import Ratio
from glasswork.tuner.measure import bench as benches
from glasswork.tuner.measure.bench import RejectedError
from glasswork.tuner.measure.fixtures import make_fixture, nearby_fixture
from glasswork.tuner.progress import Allowance, Progress
from glasswork.tuner.search.kernels import Assignment, Judge, Outcome, search_kernel
from glasswork.tuner.space.decisions import naive_tactic
from tests.support.compiled import given, graph_of, learned, schedule_for
from tests.support.planted import plant

DENSE = ops.contract(given("x", 24, 64), learned("w", 64, 64), "mk,kn->mn") + given("b", 24, 64)


def origin_of(node):
    (step,) = schedule_for(graph_of(y=node)).plan.steps
    return step.origin


def search(bench, trials, remembered=None):
    origin = origin_of(DENSE)
    assignment = Assignment(
        "key", "y", [{}], [encode(naive_tactic(origin.kernel))], remembered or {}, "mcts", 0
    )
    return search_kernel(bench, origin, assignment, Allowance(bench.progress, math.inf, trials))


def judge_of(bench, node=DENSE):
    _, kernel, nbytes = origin_of(node)
    return Judge(bench, [make_fixture(kernel, nbytes, {})], outcome := Outcome(), {}), outcome, kernel


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("miscompile", "its result is wrong"),
        ("segfault", "it crashes: Segmentation fault"),
        ("endless loop", "it hangs"),
        ("no store", "its result is wrong"),
        ("stray store", "it writes outside the buffer 'out'"),
        ("store to an input", "it crashes"),
        ("stray scratch", "it writes outside its scratch memory"),
        ("false alarm", "it reports an index out of range"),
        ("bad IR", "it does not compile"),
    ],
)
def test_a_planted_fault_is_rejected_and_the_search_goes_on(bench, monkeypatch, fault, reason):
    plant(monkeypatch, lambda number: fault if number == 2 else None)
    outcome = search(bench, 4)
    ((tactic, found),) = outcome.rejections
    assert found.startswith(reason)
    assert outcome.finalists and tactic not in outcome.finalists
    assert outcome.measured == 4
    assert [node["seconds"] for node in outcome.tree].count(None) == 1


def test_a_wrong_candidate_cannot_alter_the_result_that_it_is_compared_with(bench, monkeypatch):
    """The first is right, though not to the bit. The second differs from it only in its first task's part."""
    _, kernel, nbytes = origin_of(ops.exp(given("x", 64, 64) * given("z", 64, 64)))
    fixtures, print_llvm = [make_fixture(kernel, nbytes, {})], benches.print_llvm
    bench.admit(*bench.compile(naive_tactic(kernel), fixtures))
    stray = "  store volatile i32 1, ptr %out\n  ret i32 0"
    monkeypatch.setattr(benches, "print_llvm", lambda *x: print_llvm(*x).replace("  ret i32 0", stray))
    (entrant,) = bench.compile(naive_tactic(kernel), fixtures)
    with pytest.raises(RejectedError, match="1 of 4,096 elements wrong"):
        bench.admit(entrant)


def test_the_search_survives_when_all_fail(bench, monkeypatch):
    plant(monkeypatch, lambda _: "miscompile")
    outcome = search(bench, 3)
    assert (outcome.finalists, len(outcome.rejections)) == ([], 4)


def test_the_same_code_costs_no_trial(bench):
    judge, outcome, kernel = judge_of(bench)
    naive = naive_tactic(kernel)
    assert judge(naive) == judge(replace(naive, block={**naive.block, "i0": 4096}))
    assert outcome.measured == 1


def test_an_expected_candidate_is_lowered_once_and_ahead_of_its_turn(bench, monkeypatch):
    judge, outcome, kernel = judge_of(bench)
    first, second = naive_tactic(kernel), Tactic((StageTactic(),))
    lowered, lower = [], benches.lower
    monkeypatch.setattr(benches, "lower", lambda *x: lowered.append(x[1]) or lower(*x))
    judge.expect([second])
    judge(first)
    assert (lowered, outcome.measured) == ([first, second], 1)
    judge.expect([])
    judge(second)
    assert (lowered, outcome.measured, outcome.rejections) == ([first, second], 2, [])


def test_a_candidate_is_not_blamed_for_the_next_ones_failure_to_lower(bench):
    judge, outcome, kernel = judge_of(bench)
    judge.expect([broken := Tactic(())])
    assert judge(naive_tactic(kernel)).seconds < judge(broken).seconds == math.inf
    assert [tactic for tactic, _ in outcome.rejections] == [encode(broken)]


def test_more_budget_goes_to_new_candidates(bench):
    first = search(bench, 6)
    losers = dict.fromkeys(list(first.trials)[1:], 1.5)
    second = search(bench, 6, losers)
    assert second.measured == 6
    assert second.trials.keys().isdisjoint(losers)


@pytest.mark.parametrize(
    ("ratios", "wins"),
    [([0.5, 0.5, 0.5], True), ([0.5, 0.5, 1.1], False), ([0.995, 0.995], False), ([2], False)],
    ids=["holds", "was luck", "within the noise", "cut short"],
)
def test_a_winner_has_to_win_again(bench, monkeypatch, ratios, wins):
    judge, outcome, kernel = judge_of(bench)
    first, second = naive_tactic(kernel), Tactic((StageTactic(),))
    best = judge(first).seconds
    script = list(ratios)
    monkeypatch.setattr(bench, "admit", lambda *_: best)
    monkeypatch.setattr(judge, "_against_anchor", lambda *_: Ratio([script.pop(0)]))
    assert (judge(second).seconds < judge(first).seconds) == wins
    assert (outcome.finalists[0], script) == (encode(second if wins else first), [])


class NoisyBench:
    """Every tactic takes the same time. Each run has its own noise, and the machine has slow spells."""

    def __init__(self):
        self.progress, self._random = Progress(), np.random.default_rng(0)

    def draft(self, _, tactic):
        return str(tactic)

    def finish(self, draft, *_):
        return [SimpleNamespace(identity=draft)]

    def admit(self, *_):
        return self.race([None], 1, 0).item()

    def race(self, entrants, rounds, _):
        spell = self._random.choice([1e-4, 3e-4])
        return spell * self._random.lognormal(0, 0.05, (rounds, len(entrants)))

    def keep_only(self, _): ...

    def check_nearby(self, *_): ...


def test_noise_does_not_add_up_to_a_gain():
    judge = Judge(NoisyBench(), [SimpleNamespace(kernel=None)], Outcome(), {})
    times = [judge(Tactic((StageTactic(),), {"i0": size})).seconds for size in range(1, 500)]
    assert min(times) > 0.94 * times[0]
    assert np.median(times[-100:]) == pytest.approx(times[0], rel=0.02)


@pytest.mark.parametrize(("low", "high", "nearby"), [(1, 99, 63), (64, 99, 65)])
def test_the_neighbouring_size_is_within_the_symbols_range(low, high, nearby):
    _, kernel, nbytes = origin_of(ops.exp(given("x", symbol("n", low, high), 8)))
    assert nearby_fixture(kernel, nbytes, {"n": 64}).sizes == {"n": nearby}


@pytest.mark.parametrize("node", [ops.exp, lambda x: ops.contract(x, learned("w", 8, 8), "mk,kn->mn")])
def test_a_neighbouring_size_at_which_the_kernel_strays_is_passed_over(node):
    """As under a guard that the size is at least 64: below that, the input is too short."""
    n = symbol("n", 1, 99)
    _, kernel, nbytes = origin_of(node(given("x", n, 8)))
    shrinking = [
        (2 * n - 64) * 32 if x.role is Role.INPUT else size
        for x, size in zip(kernel.parameters, nbytes, strict=True)
    ]
    assert nearby_fixture(kernel, shrinking, {"n": 64}).sizes == {"n": 65}


def test_a_far_slower_candidate_is_given_up_and_not_blamed(bench, monkeypatch):
    _, kernel, nbytes = origin_of(DENSE)
    plant(monkeypatch, lambda _: "dawdling")  # and wrong, which only a run to the end would show
    (entrant,) = bench.compile(Tactic((StageTactic(),)), [make_fixture(kernel, nbytes, {})])
    assert bench.admit(entrant, cutoff=1e-4) > 1e-4


def test_the_check_uses_data_that_gives_numbers(bench, monkeypatch):
    """With negative data every root would be NaN, and so would a wrong sum of them."""
    _, kernel, nbytes = origin_of(ops.reduce(ops.sqrt(given("x", 8, 64)), Op.ADD, [1]))
    plant(monkeypatch, lambda _: "miscompile")
    with pytest.raises(RejectedError, match="wrong"):
        bench.admit(*bench.compile(naive_tactic(kernel), [make_fixture(kernel, nbytes, {})]))


def test_the_worker_ends_with_its_input():
    command = [sys.executable, "-m", "glasswork.tuner.measure.worker"]
    assert subprocess.run(command, stdin=subprocess.DEVNULL, timeout=60).returncode == 0
