"""Models that hand outputs back to themselves, against ONNX Runtime with those passed in and out by hand."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glasswork as gw
from glasswork.engine import state as states
from glasswork.engine.plan import EnginePlan, watching
from glasswork.errors import BoundsError, InputError, ShapeError, StrictError
from glasswork.execute.gpu.arrays import GpuArray
from glasswork.ir.index import evaluate
from glasswork.program.slots import Home
from tests.support.onnx_models import assert_close, ints, normal, run_onnxruntime
from tests.support.onnx_text import parsed

TABLE = normal(11, 128) / 2


def concatenating(kind="float"):
    """As optimum exports a decoder."""
    text = f"""g (int64[batch, n] ids, {kind}[batch, 2, past, 64] past_key_values_0)
        => ({kind}[batch, 2, n, 64] y, {kind}[batch, 2, total, 64] present_0) {{
        e = Gather(table, ids)
        r = Reshape(e, heads)
        t = Transpose<perm = [0, 2, 1, 3]>(r)
        q = Tanh(t)
        present_0 = Concat<axis = 2>(past_key_values_0, q)
        k = Transpose<perm = [0, 1, 3, 2]>(present_0)
        s = MatMul(q, k)
        w = Softmax(s)
        y = MatMul(w, present_0)
    }}"""
    dtype = np.float32 if kind == "float" else np.float16
    return parsed(text, table=(TABLE / 2).astype(dtype), heads=ints(0, 0, 2, 64))


def grouped(kind="float"):
    """As ONNX Runtime GenAI builds one, with the width of its caches left open."""
    text = f"""g (int64[batch, n] ids, int64[batch, total] mask,
                  {kind}[batch, 2, past, width] past_key, {kind}[batch, 2, past, width] past_value)
        => ({kind}[batch, n, 64] y,
            {kind}[batch, 2, total, width] present_key, {kind}[batch, 2, total, width] present_value) {{
        e = Gather(table, ids)
        count = ReduceSum<keepdims = 0>(mask, one)
        before = Sub(count, one)
        last = Cast<to = 6>(before)
        size = Shape<start = 1>(mask)
        total = Cast<to = 6>(size)
        y, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (e, , , past_key, past_value, last, total, cos, sin)
    }}"""
    arrays = {"table": TABLE, "cos": np.cos(normal(64, 8)), "sin": np.sin(normal(64, 8))}
    dtype = np.float32 if kind == "float" else np.float16
    return parsed(text, one=ints(1), **{name: x.astype(dtype) for name, x in arrays.items()})


def calls(*lengths, batch=1, masked=False, seed=0):
    random, total = np.random.default_rng(seed), 0
    for length in lengths:
        total += length
        mask = {"mask": np.ones((batch, total), np.int64)} if masked else {}
        yield {"ids": random.integers(11, size=(batch, length))} | mask


def by_hand(proto, feeds, **first):
    """Returns the first output of each call. The others feed the inputs that start as `first`, in order."""
    results = []
    for each in feeds:
        y, *kept = run_onnxruntime(proto, each | first)
        first = dict(zip(first, kept, strict=True))
        results.append(y)
    return results


def expected(build, feeds, kind="float"):
    batch, dtype = len(feeds[0]["ids"]), np.float32 if kind == "float" else np.float16
    if build is concatenating:
        return by_hand(build(kind), feeds, past_key_values_0=np.zeros((batch, 2, 0, 64), dtype))
    empty = np.zeros((batch, 2, 0, 16), dtype)
    return by_hand(build(kind), feeds, past_key=empty, past_value=empty)


def decode(model, feeds, state=None):
    state = state or model.new_state()
    results = [model.run(each, state=state) for each in feeds]
    assert all(list(outputs) == ["y"] for outputs in results)
    return [outputs["y"] for outputs in results]


@pytest.fixture(scope="module")
def model():
    return gw.load(concatenating())


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(states, "LEAST_GROWTH", 3)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("build", [concatenating, grouped])
def test_a_cache_grows_and_nothing_compiles_after_the_second_token(build, device):
    model = gw.load(build(), device=device)
    feeds = list(calls(5, 1, masked=build is grouped))
    assert_close(decode(model, feeds), expected(build, feeds))
    before = gw.compile_count()
    for lengths in ([1] * 9, [2, 1, 1, 17, 1, 3, 1]):
        feeds = list(calls(*lengths, masked=build is grouped))
        assert_close(decode(model, feeds), expected(build, feeds))
    assert gw.compile_count() == before
    assert device == "reference" or sum(map(len, model.planner._plans.values())) == 2


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize("build", [concatenating, grouped])
def test_a_token_has_its_own_plan_which_neither_copies_nor_widens_the_cache(build, kind):
    model, feeds = gw.load(build(kind)), list(calls(9, 1, 1, masked=build is grouped))
    state = model.new_state()
    got = decode(model, feeds[:2], state)
    buffers = dict(state.contents.arrays)
    with watching() as visits:
        got += decode(model, feeds[2:], state)
    tolerance = 1e-5 if kind == "float" else 5e-3
    assert_close(got, expected(build, feeds, kind), tolerance, tolerance)
    assert all(x is buffers[name] and x.dtype == got[0].dtype for name, x in state.contents.arrays.items())
    ((plan, visit),) = visits.items()
    assert plan.domain.box["n"] == (1, 1)
    # All that grows with the cache is the scores, which have no axis for the width.
    sizes = dict.fromkeys(visit.sizes, 1000)
    room = [slot.nbytes for slot in plan.program.main.slots(Home.ARENA)]
    room += [step.scratch for step in plan.program.steps]
    assert max(evaluate(nbytes, sizes) for nbytes in room) < 1000 * 16 * 4


@pytest.mark.parametrize("build", [concatenating, grouped])
def test_a_cache_stays_on_a_gpu(build, gpu, monkeypatch):
    model, feeds = gw.load(build(), device=gpu), list(calls(3, *[1] * 6, batch=2, masked=build is grouped))
    fetched, to_host = [], GpuArray.to_host
    monkeypatch.setattr(GpuArray, "to_host", lambda self: fetched.append(self.shape) or to_host(self))
    state = model.new_state()
    got = decode(model, feeds[:2], state)
    got += decode(model, feeds[2:], state.copy())
    assert_close(got, expected(build, feeds), 1e-4, 1e-4)
    assert [shape for shape in fetched if len(shape) > 2] == [y.shape for y in got]
    assert all(isinstance(x, GpuArray) for x in state.contents.arrays.values())


def test_a_padded_batch_gives_what_each_sample_gives_alone():
    model, ids = gw.load(grouped()), np.random.default_rng(0).integers(11, size=(2, 7))
    mask = np.int64([[1, 1, 0, 0, 1, 1, 1], [1] * 7])
    feeds = [{"ids": ids[:, a:b], "mask": mask[:, :b]} for a, b in ((0, 4), (4, 5), (5, 6), (6, 7))]
    got = decode(model, feeds[:2], state := model.new_state())
    buffer = state.contents.arrays["past_key"]
    got += decode(model, feeds[2:3], state)
    assert state.contents.arrays["past_key"] is buffer
    got = np.concatenate(got + decode(model, feeds[3:], state), axis=1)
    for y, own, seen in zip(got, ids, mask == 1, strict=True):
        alone = {"ids": own[None, seen], "mask": np.ones((1, seen.sum()), np.int64)}
        assert_close([y[None, seen]], expected(grouped, [alone]))


def test_a_copy_goes_its_own_way(model):
    start, *ends = (list(calls(*lengths, seed=k)) for k, lengths in enumerate([(4, 1), (1, 1), (1, 6), (2,)]))
    state = model.new_state()
    fresh = state.copy()
    decode(model, start, state)
    for end, branch in zip(ends, [state, state.copy(), copy.deepcopy(state)], strict=True):
        assert_close(decode(model, end, branch), expected(concatenating, start + end)[2:])
    assert_close(decode(model, start, fresh), expected(concatenating, start))


def test_states_share_a_model_between_threads(model):
    texts = [list(calls(2 + k, *[1] * 12, seed=k)) for k in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for got, feeds in zip(pool.map(lambda feeds: decode(model, feeds), texts), texts, strict=True):
            assert_close(got, expected(concatenating, feeds))


def test_a_failed_or_interrupted_call_leaves_the_state(model, monkeypatch):
    feeds, state, run = list(calls(4, 1, 1)), model.new_state(), EnginePlan.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    got = []
    for each in feeds:
        with pytest.raises(BoundsError):
            model.run({"ids": np.int64([[11]])}, state=state)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(EnginePlan, "run", interrupted)
            model.run({"ids": np.int64([[3, 4]])}, state=state)
        got += decode(model, [each], state)
    assert_close(got, expected(concatenating, feeds))
    assert not state.contents.arrays["past_key_values_0"][:, :, 6:].any()


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("survived", [0, 1])
def test_a_failed_call_whose_mask_drops_tokens_leaves_them(batch, survived, monkeypatch):
    """GroupQueryAttention writes after the tokens that the mask counts, which here is over older ones."""
    model, feeds = gw.load(grouped()), list(calls(5, 1, 1, batch=batch, masked=True))
    state, run, runs = model.new_state(), EnginePlan.run, []
    got = decode(model, feeds[:2], state)
    dropping = feeds[2] | {"mask": np.int64([[1, 1, 0, 0, 0, 0, 1], [1] * 7])[:batch]}

    def interrupted(*arguments):
        runs.append(run(*arguments))
        if len(runs) > survived:
            raise KeyboardInterrupt
        return runs[-1]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EnginePlan, "run", interrupted)
        model.run(dropping, state=state)
    with pytest.raises(BoundsError):
        model.run(feeds[2] | {"mask": feeds[2]["mask"] * 2}, state=state)
    assert_close(decode(model, [dropping], state.copy()), expected(grouped, [*feeds[:2], dropping])[2:])
    assert_close(got + decode(model, feeds[2:], state), expected(grouped, feeds))


def test_a_merged_decoder_keeps_the_cache_of_its_encoder():
    text = """g (float[b, n, 8] x, float[b, m, 8] memory, float[b, p, 8] past_own, float[b, q, 8] past_cross,
                 bool[1] use_cache)
        => (float[b, n, 8] y, float[b, t, 8] present_own, float[b, q, 8] present_cross) {
        y, present_own, present_cross = If(use_cache) <
            then_branch = later () => (float[b, n, 8] y1, float[b, t, 8] own1, float[0, 1, 8] cross1) {
                own1 = Concat<axis = 1>(past_own, x)
                a1 = ReduceSum(own1, one)
                b1 = ReduceSum(past_cross, one)
                y1 = Sum(x, a1, b1)
                cross1 = Identity(nothing)
            },
            else_branch = first () => (float[b, n, 8] y2, float[b, n, 8] own2, float[b, m, 8] cross2) {
                own2 = Relu(x)
                cross2 = Tanh(memory)
                y2 = Neg(x)
            }
        >
    }"""
    model = gw.load(parsed(text, one=ints(1), nothing=np.zeros((0, 1, 8), np.float32)))
    state, memory, x = model.new_state(), normal(2, 7, 8), normal(2, 9, 8)
    model.run({"x": x[:, :3], "memory": memory, "use_cache": [False]}, state=state)
    total = np.maximum(x[:, :3], 0).sum(1) + np.tanh(memory).sum(1)
    for k in range(3, 9):
        with watching() as visits:
            y = model.run({"x": x[:, k : k + 1], "memory": memory, "use_cache": [True]}, state=state)["y"]
        total += x[:, k]
        assert_close([y[:, 0]], [total + x[:, k]])
        assert [plan.key.donated for plan in visits] == [("past_own",)]


@pytest.mark.parametrize("shape", ["2, 3, 4", "2, ?, 4", "2, b, 4"])
@pytest.mark.parametrize("branches", [False, True])
def test_a_recurrent_state_starts_as_zeros(shape, branches):
    """With a branch on data, as in Silero VAD, the model has several segments."""
    step = "Tanh(z)"
    if branches:
        step = """If(fast) <then_branch = a () => (float[2, b, 4] u) { u = Tanh(z) },
                           else_branch = b () => (float[2, b, 4] v) { v = Neg(z) }>"""
    text = f"""g (float[b, 4] x, int64 rate, float[{shape}] state)
        => (float[b, 4] y, float[{shape}] stateN) {{
        fast = Equal(rate, high)
        z = Add(state, x)
        stateN = {step}
        y = ReduceSum<keepdims = 0>(stateN, zero)
    }}"""
    proto = parsed(text, zero=ints(0), high=np.array(16))
    model = gw.load(proto)
    feeds = [{"x": x, "rate": np.array(rate)} for x, rate in zip(normal(3, 3, 4), (16, 8, 16), strict=True)]
    want = by_hand(proto, feeds, state=np.zeros((2, 3, 4), np.float32))
    assert_close(decode(model, feeds, model.new_state({"stateN": "state"})), want)


@pytest.mark.parametrize("window", [3, 100])
def test_an_unnamed_axis_that_grows_starts_empty(window):
    text = """g (float[1, ?] x, float[1, ?] past) => (float[1, ?] y, float[1, ?] present) {
        all = Concat<axis = 1>(past, x)
        present = Slice(all, start, end, one)
        y = Exp(all)
    }"""
    proto = parsed(text, start=ints(-window), end=ints(2**62), one=ints(1))
    feeds = [{"x": normal(1, n)} for n in (2, 1, 4, 1)]
    assert_close(decode(gw.load(proto), feeds), by_hand(proto, feeds, past=np.zeros((1, 0), np.float32)))


def test_strict_takes_the_plans_from_the_cache(tmp_path):
    feeds = list(calls(3, 1, masked=True))
    with pytest.raises(StrictError, match="fill the cache"):
        decode(gw.load(grouped(), strict=True, cache=tmp_path), feeds)
    want = decode(gw.load(grouped(), cache=tmp_path), feeds)
    assert_close(decode(gw.load(grouped(), strict=True, cache=tmp_path), feeds), want)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({}, "needs outputs that feed inputs"),
        ({"present0": "ids"}, "no output 'present0'.*present_0"),
        ({"y": "past"}, "no input 'past'"),
        ({"y": ["ids"]}, r"no input \['ids'\]"),
        ({"y": "ids"}, "float32 and int64"),
        ({"y": "past_key_values_0", "present_0": "past_key_values_0"}, "two outputs"),
    ],
)
def test_wrong_pairs_are_named(model, pairs, message):
    with pytest.raises(InputError, match=message):
        model.new_state(pairs)


def test_wrong_calls_are_named(model):
    state, (feeds,) = model.new_state(), calls(2)
    with pytest.raises(InputError, match="this model's new_state"):
        gw.load(concatenating()).run(feeds, state=state)
    with pytest.raises(InputError, match="'past_key_values_0' comes from the state"):
        model.run(feeds | {"past_key_values_0": normal(1, 2, 1, 64)}, state=state)
    model.run(feeds, state=state)
    with pytest.raises(ShapeError, match="input 'ids' has batch = 3"):
        model.run(*calls(1, batch=3), state=state)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_two_axes_of_one_name_may_differ(device):
    text = """g (float[batch, length, 4] query, float[batch, length, 4] memory)
        => (float[batch, length, ?] y) {
        t = Transpose<perm = [0, 2, 1]>(memory)
        y = MatMul(query, t)
    }"""
    model = gw.load(parsed(text), device=device, shapes={"query": "2x1x4", "memory": "2x7x4"})
    for rows, columns in ((1, 7), (2, 9), (3, 3), (5, 4)):
        query, memory = normal(2, rows, 4), normal(2, columns, 4)
        assert_close(
            [model.run({"query": query, "memory": memory})["y"]], [query @ memory.transpose(0, 2, 1)]
        )
    with pytest.raises(ShapeError, match=r"'memory' has shape \(3, 1, 4\), .* input 'query' has batch = 2"):
        model.run({"query": normal(2, 1, 4), "memory": normal(3, 1, 4)})
