from glasswork.tuner.search.experience import by_promise, combined, experience_of
from glasswork.tuner.tree import Decision, Tree, Verdict

NAMES = {"vector": "vector", "stage 0 tile": "tile", "prefetch": "prefetch", "prefetch rows": "prefetch rows"}
DECISIONS = [Decision(name, lambda _: {}, kind) for name, kind in NAMES.items()]


def test_only_a_change_of_one_decision_is_put_down_to_its_kind():
    tree = Tree(2, DECISIONS, lambda seconds: Verdict(seconds, seconds))
    faster = tree.visit(tree.root, "stage 0 tile i0x2", 1)
    tree.visit(faster, "prefetch rows off", 3)
    tree.visit(faster, "vector i1x8, prefetch on", 9)
    assert experience_of(tree) == {"tile": [0.5], "prefetch rows": [3]}


def test_kinds_that_came_near_go_first_and_those_that_never_did_go_last():
    experience = combined({"vector": [3], "prefetch rows": [1.2]}, {"prefetch rows": [1.01, 0.9]})
    assert [x.kind for x in by_promise(DECISIONS, experience)] == [
        "prefetch rows",
        "tile",
        "prefetch",
        "vector",
    ]
    assert by_promise(DECISIONS, {}) == DECISIONS
