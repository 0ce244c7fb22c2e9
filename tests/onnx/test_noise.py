"""Random operators: their distributions, and what makes two draws differ or agree."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glasswork as gw
from glasswork.cli import execute
from glasswork.engine.draws import FIXED_SEED
from glasswork.engine.seeded import seeded_array
from glasswork.errors import InputError, ModelError
from glasswork.program.source import SEED
from glasswork.support.counter import compile_count
from tests.support.onnx_models import ModelBuilder, floats, one_node
from tests.support.onnx_text import parsed

N = 20_000
ZEROS = np.zeros(N, np.float32)


def draw(model, feeds, device="reference", seed=5):
    return list(gw.load(model, device=device).run(feeds, seed=seed).values())


def assert_independent(rows):
    assert abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.08


def test_noise_differs_by_layer_and_by_call_and_compiles_once():
    builder = ModelBuilder()
    x = builder.input(ZEROS)
    model = builder.model(*(builder.node("RandomNormalLike", x, mean=3.0, scale=2.0) for _ in range(2)))
    for _ in range(2):  # The second time, it comes from the cache.
        loaded = gw.load(model)
        rows, compiled = list(loaded.run(builder.feeds).values()), compile_count()
        with ThreadPoolExecutor(3) as pool:
            rows += [y for outputs in pool.map(loaded.run, [builder.feeds] * 3) for y in outputs.values()]
        assert compile_count() == compiled
        assert [port.name for port in loaded.inputs] == list(builder.feeds) == ["x0"]
        assert_independent(rows)
        np.testing.assert_allclose([np.mean(rows), np.std(rows)], [3, 2], atol=0.05)
    seeded = list(loaded.run(builder.feeds, seed=5).values())
    np.testing.assert_allclose(seeded, draw(model, builder.feeds), atol=1e-4)
    assert_independent([*seeded, *draw(model, builder.feeds, seed=6)])


def test_a_node_with_a_seed_repeats_its_series_after_each_load():
    model, feeds = one_node("RandomUniformLike", ZEROS, seed=3.0)
    loads = [gw.load(model, device="reference") for _ in range(2)]
    first, second = ([loaded.run(feeds)["v0"] for _ in range(3)] for loaded in loads)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first[2], draw(model, feeds, seed=2)[0])
    assert_independent(first)


@pytest.mark.parametrize("seed", [-1, 2**63, 1.5, "1"])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(InputError, match="as the seed"):
        draw(*one_node("Neg", ZEROS), seed=seed)


def test_noise_differs_by_trip():
    model = parsed("""m (int64 most, bool c) => (float[t, t, 5000] y) {
        y = Loop(most, c) <body = outer (int64 i, bool d) => (bool d, float[t, 5000] rows) {
            rows = Loop(most, d) <body = inner (int64 j, bool e) => (bool e, float[5000] row) {
                row = RandomNormal<shape=[5000], seed=2.0>()
            }>
        }>
    }""")
    feeds = {"most": np.array(3), "c": np.True_}
    (y,), (other,) = draw(model, feeds), draw(model, feeds, seed=6)
    assert_independent([*y.reshape(9, -1), *other.reshape(9, -1)])
    np.testing.assert_allclose(draw(model, feeds, "cpu")[0], y, atol=1e-4)


def test_a_model_that_takes_a_sequence_draws_too():
    model = parsed("""m (seq(float[n]) xs) => (float[n] y) {
        x = ConcatFromSequence<axis=0>(xs)
        y = RandomUniformLike(x)
    }""")
    loaded = gw.load(model, device="reference")
    assert_independent([loaded.run({"xs": [ZEROS]})["y"] for _ in range(2)])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform_numbers_fill_their_range_and_stay_below_its_end(dtype):
    (y,) = draw(*one_node("RandomUniformLike", ZEROS.astype(dtype), low=2.0, high=4.0))
    assert y.dtype == dtype
    assert 2 <= y.min() <= y.max() < 4
    np.testing.assert_allclose(np.histogram(y.astype(float), 4, (2, 4))[0] / N, 0.25, atol=0.015)


def test_bernoulli_is_one_with_the_given_chance():
    (y,) = draw(*one_node("Bernoulli", np.tile(floats(0, 0.2, 1), (N, 1))))
    assert set(y.flat) == {0, 1}
    assert (y[:, 0].max(), y[:, 2].min()) == (0, 1)
    assert y[:, 1].mean() == pytest.approx(0.2, abs=0.015)


def test_multinomial_follows_the_softmax_of_each_row():
    chances = np.float32([[0.1, 0, 0.9], [0.5, 0.3, 0.2]])
    with np.errstate(divide="ignore"):
        (y,) = draw(*one_node("Multinomial", np.log(chances) + 200, sample_size=N))
    assert (y.dtype, y.shape) == (np.int32, (2, N))
    assert 1 not in y[0]
    np.testing.assert_allclose([np.bincount(row) / N for row in y], chances, atol=0.015)


def test_dropout_drops_only_in_training_mode():
    builder = ModelBuilder()
    operands = map(builder.input, [ZEROS + 3, np.array(0.25, np.float32), np.array(True)])
    model = builder.model(*builder.node("Dropout", *operands, outputs=2))
    y, kept = draw(model, builder.feeds)
    np.testing.assert_allclose(y, kept * 4)
    assert kept.mean() == pytest.approx(0.75, abs=0.015)
    y, kept = draw(model, builder.feeds | {"x2": np.array(False)})
    assert kept.all()
    assert set(y) == {3}
    with pytest.raises(ModelError, match="below 1, but found 1"):
        draw(*one_node("Dropout", ZEROS, np.float32(1), np.True_))


def test_the_checking_tools_fix_the_seed(tmp_path):
    np.testing.assert_array_equal(seeded_array(SEED.name, SEED.dtype, [2]), FIXED_SEED)
    model, feeds = one_node("RandomNormalLike", ZEROS[:64])
    (path := tmp_path / "noise.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "y.npy", draw(model, feeds, seed=FIXED_SEED)[0])
    words = ["run", path, "--check", "--expect", tmp_path / "y.npy"]
    assert execute(list(map(str, words))) == 0
    assert execute(["tune", str(path), "--trials", "1", "--no-tuned"]) == 0
    assert gw.tune(gw.load(model, tuned=False), feeds, trials=1).default_ms > 0
