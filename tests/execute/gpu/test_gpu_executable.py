"""Models on a GPU. Most share one plan, since each takes PoCL seconds to compile."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glasswork as gw
from glasswork.devices.gpus import find_gpu
from glasswork.errors import BoundsError, OutOfMemoryError
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.trace.reader import read_trace
from glasswork.trace.timeline import timeline
from tests.support.compiled import checked, given, graph_of, learned, schedule_for
from tests.support.tiny_models import (
    WORDS,
    assert_encodes,
    encoder,
    encoder_feeds,
    onnx_model,
    python,
    saved,
)

SHAPES = {"ids": "1..9x1..40"}
FROM_THE_CACHE = """
import json, sys
import numpy as np
import glasswork as gw

model = gw.load(sys.argv[1], device=sys.argv[2], shapes=json.loads(sys.argv[3]))
pooled = model.run({"ids": np.array([[1, 2]]), "mask": np.array([[1, 1]])})["pooled"]
print(json.dumps([gw.compile_count(), "onnx" in sys.modules, pooled.tolist()]))
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return saved(encoder(), tmp_path_factory.mktemp("model") / "encoder.onnx")


@pytest.fixture(scope="module")
def model(gpu, file):
    return gw.load(file, device=gpu, shapes=SHAPES, strict=True)


def spy_on(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or method(*given))
    return calls


def test_one_plan_serves_sizes_that_grow_shrink_and_come_again(model):
    results = []
    for shape in [(1, 1), (3, 5), (3, 5), (9, 40), (3, 5), (3, 6), (3, 5), (3, 5)]:
        feeds = {name: np.roll(x, len(results)) for name, x in encoder_feeds(*shape).items()}
        results.append((model.run(feeds), feeds))
    for got, feeds in results:  # only now, so that a later call could have spoiled them
        assert_encodes(got, feeds)


def test_a_call_that_comes_again_is_one_replay_and_allocates_nothing(model, gpu, monkeypatch):
    device, feeds = find_gpu(gpu), encoder_feeds(2, 7)
    for _ in range(2):
        model.run(feeds)
    replays = spy_on(monkeypatch, device.compute, "replay")
    others = [spy_on(monkeypatch, device, name) for name in ("allocate", "record", "mapped", "load")]
    assert_encodes(model.run(feeds), feeds)
    assert (len(replays), others) == (1, [[]] * 4)


def test_an_index_out_of_range_names_its_layer_and_leaves_no_trace(model):
    feeds = encoder_feeds(2, 7)
    wrong = feeds | {"ids": np.where(np.arange(7) == 4, WORDS + 3, feeds["ids"])}
    for _ in range(3):  # launched, recorded and replayed
        with pytest.raises(BoundsError, match=r"encoder.onnx: layer 'embedded': index 53 .* a table of 50"):
            model.run(wrong)
        assert_encodes(model.run(feeds), feeds)


def test_threads_share_a_model(model):
    requests = [encoder_feeds(1 + k % 3, 1 + k % 5) for k in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for got, feeds in zip(pool.map(model.run, requests), requests, strict=True):
            assert_encodes(got, feeds)


def test_a_new_process_finds_the_plan_in_the_cache(model, gpu, file):
    done = python("-c", FROM_THE_CACHE, file, gpu, json.dumps(SHAPES))
    want = model.run({"ids": np.array([[1, 2]]), "mask": np.array([[1, 1]])})["pooled"]
    assert json.loads(done.stdout or "null") == [0, False, want.tolist()], done.stderr


def test_a_batchs_binary_is_stored_once(model):
    (plan,) = model.planner.plans
    copy = pickle.loads(pickle.dumps(plan.program))
    assert len(set(map(id, copy.kernels.values()))) == 1 < len(plan.program.kernels)
    assert (copy.main, copy.prepared, copy.kernels) == (
        plan.program.main,
        plan.program.prepared,
        plan.program.kernels,
    )


def test_the_timeline_has_the_inputs_the_steps_and_the_outputs_in_order(model, gpu, tmp_path):
    with gw.record(path := tmp_path / "run.gwtrace"):
        model.run(encoder_feeds(3, 5))
    trace = read_trace(path)
    tracks = {(x.group, x.name): x.events for x in timeline(trace).tracks}
    copies, steps, (call,) = tracks[gpu, "copy"], tracks[gpu, "compute"], tracks["cpu", "calls"]
    assert {x.name for x in copies} == {"upload ids", "upload mask", "download tokens", "download pooled"}
    assert [x.step for x in steps] == list(range(len(trace.compilations[0].plan.steps)))
    times = [call.start, *(t for x in (*copies[:2], *steps, *copies[2:]) for t in (x.start, x.end)), call.end]
    assert min(np.diff(times)) > -1e-3  # Two clocks are never quite aligned.
    assert {kernel.language for kernel in trace.kernels.values()} == {gpu.partition(":")[0]}


@pytest.mark.slow
def test_running_out_of_memory_names_the_model_and_the_device(gpu):
    graph = "outer (float[n, 1] a, float[1, n] b) => (float[n, n] y) { y = Mul(a, b) }"
    model, n = gw.load(onnx_model(graph), device=gpu, shapes={"a": "1..999999x1"}), 999_999
    with pytest.raises(OutOfMemoryError, match=gpu):
        model.run({"a": np.ones((n, 1), np.float32), "b": np.ones((1, n), np.float32)})
    got = model.run({"a": np.full((2, 1), 2, np.float32), "b": np.full((1, 2), 3, np.float32)})
    assert got["y"].tolist() == [[6, 6], [6, 6]]


@pytest.mark.slow
def test_weights_are_uploaded_once_for_all_plans(gpu, file, monkeypatch):
    model, uploads = gw.load(file, device=gpu), spy_on(monkeypatch, find_gpu(gpu), "mapped")
    for shape in [(2, 3), (2, 3), (4, 5)]:
        assert_encodes(model.run(feeds := encoder_feeds(*shape)), feeds)
    assert [memory.nbytes for (memory,) in uploads].count(WORDS * 24 * 4) == 1


def test_a_weight_can_be_an_image(gpu, monkeypatch):
    if not find_gpu(gpu).target.gpu.image_width:
        pytest.skip("the device has no images")
    graph = graph_of(y=ops.contract(given("x", 9, 40), learned("w", 40, 24), "mk,kn->mn"))
    schedule_for(graph, gpu, choices := Choices())
    choices.made["y"]["tactic"]["stages"][0] |= {"pack": [1], "image": [1]}
    images = spy_on(monkeypatch, find_gpu(gpu), "image")
    checked(graph, gpu, Choices(choices.made))
    assert len(images) == 1
