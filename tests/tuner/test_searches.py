"""The searches on made-up cost tables, where the best point is known."""

import math
from itertools import islice, product, takewhile
from random import Random

import pytest

from glasswork.tuner.search.searches import SEARCHES, descend, explore
from glasswork.tuner.tree import Decision, Tree, Verdict


def grid(*sizes):
    def options(k, size):
        return lambda point: {str(value): (*point[:k], value, *point[k + 1 :]) for value in range(size)}

    return [Decision(f"d{k}", options(k, size)) for k, size in enumerate(sizes)]


class Table:
    """A judge that remembers, and counts its trials."""

    def __init__(self, cost, identity=lambda point: point):
        self.cost, self.identity, self.tried = cost, identity, {}

    def __call__(self, point):
        return self.tried.setdefault(self.identity(point), Verdict(self.cost(point), self.identity(point)))


def hills(seed, sizes):
    """Each decision costs a factor, and so does each pair of neighbours."""
    random = Random(seed)
    alone = [[1 + random.random() / (k + 1) for _ in range(size)] for k, size in enumerate(sizes)]
    pairs = {key: 1 + random.random() / 10 for key in product(range(len(sizes)), *[range(max(sizes))] * 2)}
    return lambda p: math.prod(alone[k][x] * pairs[k, x, p[k - 1]] for k, x in enumerate(p))


def searched(name, judge, sizes, seed=0, trials=math.inf):
    tree = Tree((0,) * len(sizes), grid(*sizes), judge)
    for _ in SEARCHES[name](tree, Random(seed)):
        if len(judge.tried) >= trials:
            break
    return tree


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_ends_by_itself_with_the_best_of_a_small_space(name, seed):
    cost = hills(seed, (3, 2, 4))
    tree = searched(name, Table(cost), (3, 2, 4), seed)
    assert tree.best.point == min(product(range(3), range(2), range(4)), key=cost)


@pytest.mark.parametrize("name", SEARCHES)
def test_the_seed_settles_the_order_of_visits(name):
    orders = [
        list(searched(name, t := Table(hills(0, (5,) * 4)), (5,) * 4, seed, 30) and t.tried)
        for seed in (1, 1, 2)
    ]
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_survives_every_candidate_failing(name):
    judge = Table(lambda _: math.inf)
    tree = searched(name, judge, (3, 3))
    assert len(judge.tried) == 9
    assert {node["seconds"] for node in tree.to_json()} == {None}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_gets_past_a_start_that_fails(name):
    assert searched(name, Table(lambda p: 1 if p == (2, 1) else math.inf), (3, 3)).best.point == (2, 1)


def test_mcts_tries_every_value_of_a_decision_before_any_twice():
    tree = searched("mcts", Table(hills(0, (6, 6))), (6, 6))
    assert {node.point[0] for node in tree.nodes[:6]} == set(range(6))


def test_the_best_time_and_the_visits_are_passed_upward():
    tree = searched("mcts", Table(hills(0, (4, 4, 4))), (4, 4, 4), trials=25)
    for node in tree.nodes:
        below = [other for other in tree.nodes if node in other.lineage()]
        assert (node.best, node.visits) == (min(other.seconds for other in below), len(below))


def test_a_failure_is_a_dead_end():
    tree = searched("mcts", Table(lambda p: math.inf if p[0] == 1 else 1), (3, 3))
    (failed,) = [node for node in tree.nodes if node.point[0] == 1]
    assert (failed.pruned, tree.root.pruned) == ("failed", "exhausted")


@pytest.mark.parametrize("name", SEARCHES)
def test_points_with_the_same_code_are_one_node(name):
    tree = searched(name, Table(lambda _: 1, identity=lambda p: (p[0] // 2, p[1])), (4, 3))
    assert sorted(node.verdict.identity for node in tree.nodes) == list(product(range(2), range(3)))


def test_mcts_is_ahead_of_random():
    sizes = (4, 12, 5, 5, 2, 4, 3, 2)

    def mean(name):
        return math.prod(searched(name, Table(hills(k, sizes)), sizes, k, 80).best.seconds for k in range(20))

    assert mean("mcts") < mean("random")


def test_descent_ends_where_no_single_change_helps():
    cost = hills(3, (5,) * 5)
    tree = Tree((0,) * 5, grid(*(5,) * 5), Table(cost))
    list(descend(tree, Random(0)))
    neighbours = [point for k in range(5) for point in tree.moves(k, tree.best.point).values()]
    assert tree.best.seconds < min(map(cost, neighbours))


def test_a_short_search_from_a_good_start_reaches_the_last_decision():
    judge = Table(lambda p: 1 + sum(p[:-1]) - p[-1] / 2)
    tree = Tree((0,) * 4, grid(12, 12, 12, 2), judge)
    list(explore(tree, SEARCHES["mcts"], Random(0), lambda: len(judge.tried) / 15, starts_well=True))
    assert tree.best.point == (0, 0, 0, 1)


@pytest.mark.parametrize("search", [descend, SEARCHES["beam"], SEARCHES["mcts"]])
def test_a_search_from_a_good_start_mostly_announces_what_it_will_visit(search):
    judge, announced = Table(lambda p: 1 + sum(p) / 1000), set()

    def expect(points):
        announced.update([x for x in points if x not in judge.tried and x not in announced][:1])

    tree = Tree((0,) * 5, grid(*(6,) * 5), judge, expect)
    list(takewhile(lambda _: len(judge.tried) < 25, search(tree, Random(0))))
    assert len(announced & judge.tried.keys()) > 12


def test_exploring_stops_with_the_budget():
    judge = Table(hills(0, (6,) * 6))
    tree = Tree((0,) * 6, grid(*(6,) * 6), judge)
    list(islice(explore(tree, SEARCHES["mcts"], Random(0), lambda: len(judge.tried) / 40), 10_000))
    assert len(judge.tried) == 40
