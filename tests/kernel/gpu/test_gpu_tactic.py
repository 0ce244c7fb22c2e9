"""A tactic that a GPU cannot follow is stale, and any other is followed."""

import json
from random import Random

import pytest

from glasswork.errors import TacticsError
from glasswork.kernel.backends import lower
from glasswork.kernel.legality import decode
from glasswork.kernel.loops_text import format_loops
from glasswork.kernel.tactic import encode
from tests.support.compiled import graph_of, schedule_for
from tests.support.gpu_graphs import GRAPHS, forced, matmul, simulated, steps_of
from tests.support.simulated import H100, PHONE


def stage(block=None, **parts):
    return {"block": block or {}, "stages": [parts]}


WIDE = {"i0": 1024, "i1": 1024}


@pytest.mark.parametrize(
    ("name", "tactic", "reason"),
    [
        ("matmul", stage(WIDE, threads={"i0": 64, "i1": 32}), "may have 1024 threads, not 2048"),
        ("matmul", stage(threads={"i5": 2}), "no axis 'i5'"),
        ("matmul", stage({"i0": 6}, threads={"i0": 4}), "do not fill the block of i0"),
        ("matmul", stage({"r0": 6}, threads={"r0": 4}), "do not fill the block of r0"),
        ("matmul", stage(lanes=4), "need a vector axis"),
        ("matmul", stage(WIDE, vector="i0", lanes=32), "at most 16 lanes"),
        ("matmul", stage(WIDE, vector="i0", lanes=16, tile={"i1": 64}), "at most 512 elements"),
        ("matmul", stage(defer=True), "defers no epilogue"),
        ("matmul", stage(claim=True), "claims no lines"),
        ("matmul", stage(pack=[0]), "packs only weights"),
        ("matmul", stage(image=[1]), "only a packed weight"),
        ("matmul", stage(share=[0], split={"r0": 256}), "may copy at most"),
        ("matmul", stage(WIDE, threads={"i1": 256}, share=[0], split={"r0": 64}), "bytes to share"),
        ("matmul", stage(WIDE, threads={"r0": 1024}, tile={"i0": 16}), "bytes to share"),
        ("column sums", stage(share=[0]), "no operand 0 to share"),
        ("scan", stage({"r0": 8}), "no shared axis 'r0'"),
        ("sort", stage(vector="i0"), "one row at a time"),
    ],
)
def test_a_tactic_that_does_not_fit_is_reported_and_the_default_is_used(name, tactic, reason):
    choices = forced(tactic)
    assert steps_of(GRAPHS[name], H100, choices) == steps_of(GRAPHS[name], H100)
    (line,) = choices.stale()
    assert reason in line


@pytest.mark.parametrize(
    ("name", "tactic", "reason"),
    [("scatter", stage(threads={"r0": 2}), "in order"), ("softmax", {"block": {"r0": 8}}, "no shared axis")],
)
def test_no_threads_or_tasks_share_what_must_stay_together(name, tactic, reason):
    question, kernel, _ = steps_of(GRAPHS[name], H100)[-1].origin
    choices = forced({"stages": [{}] * len(kernel.stages)} | tactic, question.layer)
    steps_of(GRAPHS[name], H100, choices)
    (line,) = choices.stale()
    assert reason in line


@pytest.mark.parametrize("tactic", [stage(threads={"r0": 2}), stage(share=[0]), stage({"r0": 8})])
def test_a_gpus_tactic_is_stale_on_a_cpu(tactic):
    schedule_for(graph_of(y=GRAPHS["matmul"]), choices=(choices := forced(tactic)))
    assert len(choices.stale()) == 1


@pytest.mark.parametrize("parts", [{"threads": {"i0": 3}}, {"threads": 4}, {"share": [2]}, {"image": True}])
def test_a_malformed_part_is_an_error(parts):
    with pytest.raises(TacticsError, match=f"{next(iter(parts))!r} must be"):
        steps_of(GRAPHS["matmul"], H100, forced(stage(**parts)))


@pytest.mark.slow
def test_each_part_of_a_tactic_changes_the_loops_and_not_the_result():
    block = {"i0": 16, "i1": 8}
    base = {"vector": "i0", "lanes": 4, "threads": {"i0": 2, "i1": 4}, "split": {"r0": 8}, "share": [0, 1]}
    changes = [{}, {"lanes": 1}, {"vector": "r0"}, {"tile": {"i1": 2}}, {"order": ["i0", "i1"]}]
    changes += [{"threads": {"i0": 2, "r0": 4}}, {"split": {"r0": 4}}, {"share": [0]}, {"prefetch": True}]
    changes += [{"pack": [1]}, {"pack": [1], "image": [1]}]
    tactics = [stage(block, **base | change) for change in changes] + [stage(block | {"r0": 8}, **base)]
    texts = set()
    for tactic in tactics:
        (step,) = simulated(matmul(9, 11, 19), PHONE, choices := forced(tactic)).plan.steps
        assert not choices.stale()
        texts.add(format_loops(lower(step.kernel, step.tactic, PHONE.gpu)).text)
    assert len(texts) == len(tactics)


@pytest.mark.parametrize("name", GRAPHS)
def test_tactics_are_legal_and_survive_json(name):
    random = Random(name)
    for question, kernel, _ in (step.origin for step in steps_of(GRAPHS[name], PHONE)):
        for tactic in (question.space.default(), *(question.space.sample(random) for _ in range(5))):
            assert decode(json.loads(json.dumps(encode(tactic), sort_keys=True)), kernel, PHONE.gpu) == tactic
