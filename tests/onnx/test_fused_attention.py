"""ONNX Runtime's attention operators, against it. A form that it has only on GPUs is restated in another."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import BoundsError, ModelError, ShapeError, UnsupportedError
from glasswork.onnx.operators import OPERATORS
from tests.support.onnx_models import assert_close, contrib_model, normal, run_onnxruntime
from tests.support.onnx_text import check

X, WIDE = normal(2, 5, 8), normal(8, 24) / 3
FLAGS = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
HEADS = {"num_heads": 2}
PAST = [normal(2, 2, 3, 4), -normal(2, 2, 3, 4)[::-1]]


def tables(pairs):
    return [np.cos(normal(12, pairs) * 2), np.sin(normal(12, pairs) * 2)]


def grouped(new, past, *rest, lengths=None, total=None, packed=False, width=16, outputs=3, **attributes):
    """A case of GroupQueryAttention, with four heads of queries for two of keys."""
    total = total or past + new
    batch = len(lengths := lengths or [total])
    qkv = normal(batch, new, 8 * width)
    operands = [qkv, None, None] if packed else np.split(qkv, [4 * width, 6 * width], axis=2)
    operands += [*normal(2, batch, 2, past, width), np.int32(lengths) - 1, np.int32(total), *rest]
    return "GroupQueryAttention", operands, outputs, {"num_heads": 4, "kv_num_heads": 2} | attributes


# Each is an operator, its operands, how many outputs to ask for, and its attributes.
CASES = [
    ("Attention", [X, WIDE, normal(24), FLAGS], 1, {"num_heads": 2}),
    ("Attention", [X, WIDE, normal(24), np.int32([3, 5])], 1, {"num_heads": 4, "scale": 0.3}),
    ("Attention", [X, WIDE, normal(24), np.int32([4, 5, 0, 2])], 1, {"num_heads": 2}),
    ("Attention", [X, WIDE, normal(24), np.int32(normal(2, 5, 5) > -1)], 1, {"num_heads": 2}),
    (
        "Attention",
        [X, WIDE, normal(24), None, None, normal(1, 2, 5, 5)],
        1,
        {"num_heads": 2, "qkv_hidden_sizes": [6, 6, 12]},
    ),
    (
        "Attention",
        [X, WIDE, normal(24), None, normal(2, 2, 2, 3, 4)],
        2,
        {"num_heads": 2, "unidirectional": 1},
    ),
    ("MultiHeadAttention", [normal(2, 3, 8), X, X * 2, normal(24), FLAGS], 1, {"num_heads": 2}),
    ("MultiHeadAttention", [X, normal(2, 2, 3, 4), normal(2, 2, 3, 4) + 1, normal(24)], 1, {"num_heads": 2}),
    (
        "MultiHeadAttention",
        [X, -X, X * 2, None, None, None, normal(2, 2, 3, 4), -normal(2, 2, 3, 4)],
        3,
        {"num_heads": 2, "unidirectional": 1},
    ),
    *(
        (
            "MultiHeadAttention",
            [normal(2, queries, 8), X, -X, *past],
            3,
            {"num_heads": 2, "unidirectional": 1},
        )
        for queries in (1, 3, 7)
        for past in ([], [None, None, None, normal(2, 2, 3, 4), -normal(2, 2, 3, 4)])
    ),
    ("MultiHeadAttention", [X, -X, X * 2, None, FLAGS, None], 4, HEADS),
    ("RotaryEmbedding", [normal(2, 5, 32), np.int64([3]), *tables(8)], 1, {}),
    ("RotaryEmbedding", [normal(2, 3, 5, 16), np.int64(FLAGS) * 7, *tables(8)], 1, {"interleaved": 1}),
    (
        "RotaryEmbedding",
        [normal(2, 5, 32), np.int64(FLAGS), *tables(4)],
        1,
        {"rotary_embedding_dim": 8} | HEADS,
    ),
    grouped(5, 0),
    grouped(1, 4, scale=0.3),
    grouped(3, 4, packed=True, softcap=1.5),
    grouped(5, 0, *tables(8), packed=True, do_rotary=1, lengths=[5, 5]),
    grouped(2, 4, *tables(8), do_rotary=1, rotary_interleaved=1),
    grouped(1, 4, *tables(8), do_rotary=1, width=32),
    grouped(1, 4, *tables(8), np.int64([[9], [2]]), do_rotary=1, lengths=[5, 5]),
    grouped(3, 0, *tables(8), np.int64([[4, 0, 1]]), do_rotary=1),
    grouped(6, 0, local_window_size=3),
    grouped(1, 6, local_window_size=2),
    grouped(3, 2, None, None, None, normal(1, 4, 3, 5)),
    grouped(3, 2, None, None, None, None, normal(4) * 2),
    grouped(3, 2, smooth_softmax=1),
    grouped(3, 2, causal=0),
    grouped(3, 0, outputs=4, qk_output=2),
    grouped(1, 3, outputs=4, qk_output=1),
    grouped(3, 2, None, None, None, normal(1, 4, 3, 5), outputs=4, qk_output=1, softcap=1.5),
    grouped(3, 2, outputs=4, qk_output=1, local_window_size=2),
]


def run(case):
    model, feeds = contrib_model(*case)
    return list(gw.load(model, device="reference").run(feeds).values())


def peer(*case):
    return run_onnxruntime(*contrib_model(*case))


@pytest.mark.parametrize("device", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_it_agrees_with_onnxruntime(case, device):
    check(*contrib_model(*case), device=device)


def test_every_operator_has_a_case():
    own = {name for name, x in OPERATORS.items() if x.build.__module__.endswith(".fused_attention")}
    assert {f"com.microsoft.{case[0]}" for case in CASES} == own


@pytest.mark.parametrize(("new", "past", "lengths"), [(5, 0, [3, 5]), (1, 5, [3, 6]), (2, 9, [6])])
def test_each_sample_of_a_padded_batch_has_its_own_length(new, past, lengths):
    """The last case is a buffer that the past and the present share. The padding is not defined."""
    case = grouped(new, past, *tables(8), do_rotary=1, lengths=lengths, total=max(lengths))
    got, want = run(case), peer(*case)
    assert [x.shape for x in got] == [x.shape for x in want]
    for sample, length in enumerate(lengths):
        assert_close(*([x[sample, ..., :length, :] for x in side] for side in (got, want)))


def test_the_padding_of_a_cache_is_never_read():
    """A buffer that the past and the present share need not be initialised."""
    case = grouped(1, 9, lengths=[3, 6], total=6)
    for cache in case[1][3:5]:
        cache[0, :, 2:] = cache[1, :, 5:] = np.nan
    got = run(case)[0]
    assert np.isfinite(got).all()
    assert_close([got], peer(*case)[:1])


def test_heads_may_be_normalised():
    op, (q, k, *rest), _, attributes = grouped(3, 2, *tables(8), do_rotary=1)
    gains = normal(2, 16)

    def normalised(x, gain):
        heads = x.reshape(1, 3, -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.25) * gain).reshape(x.shape)

    got = run((op, [q, k, *rest, *[None] * 5, *gains], 3, attributes | {"qk_norm_epsilon": 0.25}))
    assert_close(got, peer(op, [*map(normalised, (q, k), gains), *rest], 3, attributes))


def test_operands_may_be_packed():
    qkv, op = normal(2, 5, 2, 3, 4), "MultiHeadAttention"
    q, k, v = (qkv[:, :, :, n].reshape(2, 5, 8) for n in range(3))
    want = peer(op, [q, k, v, normal(24)], 1, HEADS)
    assert_close(run((op, [qkv, None, None, normal(24)], 1, HEADS)), want)
    assert_close(run((op, [q, qkv[:, :, :, 1:], None, normal(24)], 1, HEADS)), want)


def test_attention_turns_its_queries_and_keys():
    angles = np.arange(8)[:, None] * 10000.0 ** (-np.arange(2) / 2)
    rotary = [np.int64([3]), np.float32(np.cos(angles)), np.float32(np.sin(angles))]
    q, k, v = np.split(X @ WIDE, 3, axis=2)
    q, k = (peer("RotaryEmbedding", [x, *rotary], 1, {})[0] for x in (q, k))
    y, *cache = peer("MultiHeadAttention", [q, k, v, None, None, None, *PAST], 3, HEADS)
    got = run(("Attention", [X, WIDE, None, None, np.stack(PAST)], 2, HEADS | {"do_rotary": 1}))
    assert_close(got, [y, np.stack(cache)])


def test_the_past_and_the_present_may_share_a_buffer():
    buffers, used = np.pad(PAST, [(0, 0)] * 3 + [(0, 7), (0, 0)], constant_values=9), np.int32([3])
    y, cache = peer("Attention", [X, WIDE, normal(24), None, np.stack(PAST)], 2, HEADS)
    want = np.concatenate([cache, buffers[..., 8:, :]], axis=3)
    shares = HEADS | {"past_present_share_buffer": 1}
    assert_close(run(("Attention", [X, WIDE, normal(24), None, buffers, None, used], 2, shares)), [y, want])
    operands = [*np.split(X @ WIDE, 3, axis=2), normal(24), None, None, *buffers, used]
    assert_close(run(("MultiHeadAttention", operands, 3, HEADS)), [y, *want])


def test_a_beam_reads_the_past_of_other_beams():
    beams, new = np.int32([[[1, 0, 1, 0], [0, 0, 1, 0]]]), [X[:, :1], -X[:, 1:2], X[:, 2:3], None, None, None]
    chosen = [np.take_along_axis(x, beams[0, :, None, :3, None], 0) for x in PAST]
    buffers = np.pad(PAST, [(0, 0)] * 3 + [(0, 1), (0, 0)])
    got = run(("MultiHeadAttention", [*new, *buffers, np.int32([3]), beams], 1, HEADS))
    assert_close(got, peer("MultiHeadAttention", [*new, *chosen], 3, HEADS)[:1])


def test_a_mask_may_be_for_the_longest_text_or_hold_offsets():
    def operands(mask):
        return "Attention", [X, WIDE, normal(24), mask, np.stack(PAST)], 2, HEADS

    square = np.int32(normal(2, 1, 10, 10) > -1)
    assert_close(run(operands(square)), peer(*operands(square[:, 0, 3:8, :8])))
    assert_close(run(operands(np.int32([6, 8, 0, 5, 10, 0, 6, 14]))), peer(*operands(np.int32([6, 8]))))


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (("Attention", [X, WIDE], 1, {}), ModelError, "attribute 'num_heads' is missing"),
        (
            ("Attention", [X, WIDE], 1, HEADS | {"past_present_share_buffer": 1}),
            ModelError,
            "needs the inputs",
        ),
        (grouped(1, 2, k_quant_type="PER_TENSOR"), UnsupportedError, "k_quant_type='PER_TENSOR'"),
        (grouped(1, 2, do_rotary=1), ModelError, "cos_cache"),
        (grouped(1, 2, kv_num_heads=3), ModelError, "3 equal groups"),
        (grouped(4, 0, total=3), ShapeError, "4 queries, but a total length of 3"),
        (grouped(1, 2, lengths=[7]), BoundsError, "6"),
        (grouped(1, 12, *tables(8), do_rotary=1), BoundsError, "12"),
    ],
)
def test_what_is_lacking_or_wrong_is_named(case, error, message):
    with pytest.raises(error, match=message):
        run(case)
