"""The tuner on a GPU: its space of tactics, its worker's checks, and the whole."""

import re
from random import Random

import pytest

import glasswork as gw
from glasswork.devices.gpus import find_gpu
from glasswork.errors import OptionError
from glasswork.ir import ops
from glasswork.kernel.legality import decode
from glasswork.kernel.tactic import encode
from glasswork.support.cache import Cache
from glasswork.tuner.measure import gpu_bench
from glasswork.tuner.measure.bench import RejectedError
from glasswork.tuner.measure.fixtures import make_fixture
from glasswork.tuner.measure.gpu_bench import GpuBench
from glasswork.tuner.progress import Progress
from glasswork.tuner.space.decisions import decisions, naive_tactic
from tests.support.compiled import given
from tests.support.dense import assert_dense, dense, dense_feeds
from tests.support.gpu_graphs import GRAPHS, SIZES, forced, matmul, simulated, steps_of
from tests.support.simulated import H100, PHONE


def draws(step, target, count):
    kernel, random = step.origin.kernel, Random(0)
    space = decisions(kernel, target, 1, SIZES)
    for number in range(count):
        tactic = naive_tactic(kernel) if number % 4 == 3 else step.tactic
        for decision in space:
            tactic = random.choice([tactic, *decision.options(tactic).values()])
        yield tactic


@pytest.mark.parametrize("name", GRAPHS)
def test_every_point_is_legal_and_can_be_stored(name):
    step = steps_of(GRAPHS[name], PHONE)[-1]
    tactics = list(draws(step, PHONE, 4))
    assert any(tactic != step.tactic for tactic in tactics)
    for tactic in tactics:
        assert decode(encode(tactic), step.origin.kernel, PHONE.gpu) == tactic


@pytest.mark.slow
@pytest.mark.parametrize("name", ["convolution", "attention"])
def test_the_points_give_the_reference(name):
    step = steps_of(GRAPHS[name], H100)[-1]
    for tactic in draws(step, H100, 2):
        simulated(GRAPHS[name], H100, choices := forced(encode(tactic), step.origin.question.layer))
        assert not choices.stale()


def test_a_product_can_reach_every_part_of_a_tactic():
    tactics = list(draws(steps_of(matmul(128, 768, 768), PHONE)[0], PHONE, 40))
    stages = [tactic.stages[0] for tactic in tactics]
    assert {how.share for how in stages} == {(), (0,), (1,), (0, 1)}
    assert {(how.pack, how.image) for how in stages} == {((), ()), ((1,), ()), ((1,), (1,))}
    assert {"r0" in tactic.block for tactic in tactics} == {how.prefetch for how in stages} == {False, True}
    assert any("r0" in how.threads for how in stages)


@pytest.fixture
def device_bench(gpu):
    with GpuBench(find_gpu(gpu), 0, Cache(None), Progress()) as bench:
        yield bench


def entrant_for(bench, node, tactic=None):
    (step,) = steps_of(node, bench.target)
    _, kernel, nbytes = step.origin
    tactic = decode(tactic, kernel, bench.target.gpu) if tactic else step.tactic
    return bench.compile(tactic, [make_fixture(kernel, nbytes, {})])[0]


FAULTS = {
    "its result is wrong": lambda source: re.sub(r"(out\[[^\]]*\] = )", r"\1-", source),
    "it writes outside the buffer 'out'": lambda source: source.replace("out[", "out[1 + "),
    "it does not compile": lambda source: source + "nonsense",
}


@pytest.mark.parametrize(
    "reason", [x if k == 0 else pytest.param(x, marks=pytest.mark.slow) for k, x in enumerate(FAULTS)]
)
def test_a_faulty_candidate_is_rejected(device_bench, monkeypatch, reason):
    print_c = gpu_bench.print_c
    monkeypatch.setattr(gpu_bench, "print_c", lambda *arguments: FAULTS[reason](print_c(*arguments)))
    with pytest.raises(RejectedError, match=reason):
        device_bench.admit(entrant_for(device_bench, ops.sqrt(given("x", 63))))


@pytest.mark.slow
def test_a_candidate_with_an_image_and_two_launches_is_checked_and_timed(device_bench):
    stage = {"vector": "i0", "lanes": 4, "threads": {"i0": 4}, "pack": [1], "image": [1]}
    entrant = entrant_for(device_bench, matmul(4, 64, 32), {"block": {"i0": 16, "r0": 16}, "stages": [stage]})
    assert len(entrant.run.launches) == 2
    assert device_bench.admit(entrant) > 0
    times = device_bench.race([entrant], 3, 1e-3)
    assert times.shape == (3, 1) and (times > 0).all()


@pytest.mark.slow
@pytest.mark.usefixtures("cache")
def test_a_model_is_tuned_on_its_device(gpu):
    model = gw.load(dense(), device=gpu)
    tuning = gw.tune(model, dense_feeds(), trials=4)
    assert (tuning.trials, tuning.rejected) == (4, 0)
    assert 0 < tuning.tuned_ms <= tuning.default_ms
    assert tuning.kernels[0].tactic["stages"][0]["threads"]
    assert_dense(model)


@pytest.mark.usefixtures("cache")
def test_a_cluster_is_refused(gpu):
    with pytest.raises(OptionError, match="only for the cpu"):
        gw.tune(gw.load(dense(), device=gpu), dense_feeds(), trials=1, cluster="tcp://127.0.0.1:1")
