"""ONNX Runtime's operators for 8-bit models, alone and as its tools write them, against its results."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import glasswork as gw
from glasswork.errors import ModelError
from tests.support.onnx_models import ModelBuilder, assert_close, normal, run_onnxruntime
from tests.support.onnx_text import parsed

F, U, S = np.float32, np.uint8, np.int8
DEVICES = ["reference", pytest.param("cpu", marks=pytest.mark.slow)]


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def weights(*shape):
    """Of 7 bits, since without VNNI ONNX Runtime's sums of larger ones saturate."""
    return codes(S, *shape) // 2


def scales(*shape):
    return abs(normal(*shape)) / 200 + F(0.002)


def model_of(op, operands, attributes, *dtypes):
    builder = ModelBuilder(21)
    first = builder.input(np.asarray(operands[0]))
    made = builder.node(op, first, *operands[1:], outputs=len(dtypes), domain="com.microsoft", **attributes)
    model = builder.model(*([made] if len(dtypes) == 1 else made), dtype=F)
    for output, dtype in zip(model.graph.output, dtypes, strict=True):
        output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return model, builder.feeds


def run(model, feeds, device="reference"):
    return list(gw.load(model, device=device).run(feeds).values())


def cases_on_codes(t):
    """Each is an operator, its operands and its attributes. `t` is the type of the codes."""
    x, other, middle = codes(t, 2, 3, 5, 4), codes(t, 3, 1, 4), 128 * (t is U)
    a, b, y = ((F(scale), t(middle + zero)) for scale, zero in [(0.031, -7), (0.017, 12), (0.043, 3)])
    chances = F(1 / 256), t(middle - 128)
    window = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}
    gemm = [x[0, 0], *a, weights(6, 4), scales(6), np.zeros(6, S), np.int32(normal(6) * 900)]
    conv = [x, *a, weights(6, 4, 2, 2), scales(6), S(0), *y, np.int32(normal(6) * 900)]
    return [
        ("QLinearAdd", [x, *a, other, *b, *y], {}),
        ("QLinearMul", [x, *a, other, *b, *y], {}),
        ("QLinearSigmoid", [x, *a, *chances], {}),
        ("QLinearLeakyRelu", [x, *a, *y], {"alpha": 0.2}),
        ("QLinearLeakyRelu", [x, a[0], None, y[0], None], {}),
        ("QLinearSoftmax", [x, *a, *chances], {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", [x, *a, *chances], {"opset": 11, "axis": 2}),
        ("QLinearAveragePool", [x, *a, *y], window),
        ("QLinearAveragePool", [x, *a, *y], {**window, "channels_last": 1, "count_include_pad": 1}),
        ("QLinearAveragePool", [x, *a, *y], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearGlobalAveragePool", [x, *a, *b], {}),
        ("QLinearGlobalAveragePool", [x, *a, *b], {"channels_last": 1}),
        ("NhwcMaxPool", [x], window),
        ("QLinearConcat", [*y, x, *a, x[:, :1], *b], {"axis": -3}),
        ("QLinearWhere", [normal(5, 1) > 0, x, *a, other, *b, *y], {}),
        ("QLinearConv", conv, {"channels_last": 1, **window}),
        ("QGemm", [*gemm, *y], {"transB": 1, "alpha": 0.7}),
        ("QuantizeLinear", [normal(2, 3, 4), scales(3) * 9, codes(t, 3)], {"axis": 1}),
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "case"),
    [pytest.param(t, case, id=f"{case[0]}-{t.__name__}") for t in (U, S) for case in cases_on_codes(t)],
)
def test_codes_agree_but_for_rare_roundings(dtype, case, device):
    model, feeds = model_of(*case, dtype)
    (got,), (want,) = run(model, feeds, device), run_onnxruntime(model, feeds)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    apart = abs(got.astype(int) - want)
    assert apart.max() <= 1
    assert apart.mean() < 0.05


X, W, HALF = codes(U, 2, 5, 8), weights(8, 24), F(0.02)
MASK, IDS = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]), np.int32([[3, 0, 6, 2, 2], [1, 5, 4, 4, 0]])
WORDS, PLACES, SEGMENTS, GAIN, SHIFT = (codes(U, *s) for s in [(7, 8), (9, 8), (2, 8), (8,), (8,)])
RANGES = [*scales(5), *codes(U, 5)]
HEADS = {"num_heads": 2}
FLOAT_CASES = [
    ("DequantizeLinear", [X, scales(5), codes(U, 5)], {"axis": 1}, F),
    ("QGemm", [X[0].T.copy(), HALF, U(9), W, HALF, S(0), np.int32(normal(5, 24) * 900)], {"transA": 1}, F),
    ("MatMulIntegerToFloat", [X, W, HALF, HALF], {}, F),
    ("MatMulIntegerToFloat", [X, W, HALF, scales(24), U(120), codes(S, 24) // 9, normal(24)], {}, F),
    ("DynamicQuantizeMatMul", [normal(2, 5, 8), W, scales(24), codes(S, 24) // 9, normal(24)], {}, F),
    ("DynamicQuantizeMatMul", [normal(5, 8), codes(U, 8, 3), HALF], {}, F),
    ("QAttention", [X, W, normal(24), HALF, scales(24), MASK, U(120), codes(S, 24) // 9], HEADS, F),
    (
        "QAttention",
        [X, W, normal(24), HALF, F(0.003), None, U(120), S(0), normal(2, 2, 2, 3, 4)],
        {**HEADS, "unidirectional": 1},
        F,
        F,
    ),
    (
        "QEmbedLayerNormalization",
        [IDS, IDS % 2, WORDS, PLACES, SEGMENTS, GAIN, SHIFT, MASK, *RANGES],
        {"epsilon": 1e-5},
        F,
        np.int32,
    ),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", FLOAT_CASES, ids=lambda case: case[0])
def test_floats_agree(case, device):
    model, feeds = model_of(*case)
    assert_close(run(model, feeds, device), run_onnxruntime(model, feeds), 1e-4, 1e-4)


def test_the_mean_of_codes_agrees_with_numpy():
    """ONNX Runtime defines the operator, but has no kernel for it."""
    attributes = {"axes": [-1, 0], "keepdims": 1}
    model, feeds = model_of("QLinearReduceMean", [X, F(0.3), U(100), F(0.11), U(7)], attributes, U)
    want = np.rint((X - 100.0).mean((0, 2), keepdims=True) * 0.3 / 0.11) + 7
    assert_close(run(model, feeds), [want.clip(0, 255).astype(U)])


def test_the_domains_own_operators_take_four_bits():
    graph = """g (float[5] x) => (float[5] y) {
        q = com.microsoft.QuantizeLinear(x, s, z)
        y = com.microsoft.DequantizeLinear(q, s, z)
    }"""
    model = parsed(graph, s=np.array(0.5, F))
    model.graph.initializer.append(helper.make_tensor("z", TensorProto.INT4, [], [1]))
    assert_close(run(model, {"x": F([-9, -1.2, 0.1, 2.4, 9])}), [F([-4.5, -1, 0, 2.5, 3])])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("direction", "ranges"), [("forward", (1,)), ("bidirectional", (2, 16))])
def test_an_lstm_rounds_its_input_and_its_hidden_state(direction, ranges, device):
    count, each = ranges[0], (scales(*ranges), np.zeros(ranges, S))
    states = normal(count, 2, 4), -normal(count, 2, 4)
    operands = [normal(11, 2, 6), weights(count, 6, 16), weights(count, 4, 16), normal(count, 32), None]
    attributes = {"direction": direction, "hidden_size": 4}
    model, feeds = model_of(
        "DynamicQuantizeLSTM", [*operands, *states, None, *each, *each], attributes, F, F, F
    )
    assert_close(run(model, feeds, device), run_onnxruntime(model, feeds), atol=1e-4)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("QLinearSoftmax", [X, HALF, U(0), HALF, U(0)], {}), "attribute 'opset' is missing"),
        (("QLinearConcat", [HALF, U(0), X, HALF], {"axis": 0}), "a scale and a zero point for each part"),
        (("DynamicQuantizeLSTM", [normal(1, 1, 8), W, W], {}), "their scales and zero points"),
    ],
)
def test_what_is_missing_is_named(case, message):
    with pytest.raises(ModelError, match=message):
        run(*model_of(*case, U))


def convolutional():
    graph = """g (float[1, 3, 8, 8] x) => (float[1, 5] y, float[1, 5] p) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        r = Relu(a)
        d = Conv<pads = [1, 1, 1, 1], group = 8>(r, w2)
        l = LeakyRelu(d)
        s = Add(l, r)
        m = GlobalAveragePool(s)
        gate = Sigmoid(m)
        e = Mul(s, gate)
        mean = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(e)
        top = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)
        both = Concat<axis = 1>(mean, top)
        flat = Flatten(both)
        y = Gemm<transB = 1>(flat, w3, b3)
        p = Softmax(y)
    }"""
    given = {"w1": normal(8, 3, 3, 3) / 4, "w2": normal(8, 1, 3, 3) / 3, "w3": normal(5, 256) / 16}
    return parsed(graph, b1=normal(8), b3=normal(5), **given), {"x": normal(1, 3, 8, 8)}


def sequential():
    graph = """g (int32[2, 5] ids, int32[2, 5] mask) => (float[2, 1, 5, 4] y) {
        e, ends = com.microsoft.EmbedLayerNormalization(ids, , words, places, , gain, shift, mask)
        a = com.microsoft.Attention<num_heads = 2>(e, w1, b1, ends)
        m = MatMul(a, w2)
        y = LSTM<hidden_size = 4>(m, w3, w4)
    }"""
    tables = {"words": normal(7, 8), "places": normal(9, 8), "gain": normal(8), "shift": normal(8)[::-1]}
    given = {"w1": normal(8, 24), "w2": normal(8, 6), "w3": normal(1, 16, 6), "w4": normal(1, 16, 4)}
    model = parsed(graph, b1=normal(24), **tables, **{name: x / 3 for name, x in given.items()})
    model.graph.value_info.extend(helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in "eam")
    return model, {"ids": IDS, "mask": MASK}


def assert_near(model, feeds, device):
    """A few codes may land on the other side of a rounding."""
    for got, want in zip(run(model, feeds, device), run_onnxruntime(model, feeds), strict=True):
        assert np.linalg.norm(got - want) < 0.02 * np.linalg.norm(want)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("make", "kind", "operator"),
    [
        (convolutional, "QUInt8", "ConvInteger"),
        (sequential, "QUInt8", "QEmbedLayerNormalization"),
        (sequential, "QInt8", "DynamicQuantizeLSTM"),
    ],
)
def test_models_that_are_quantised_dynamically(tmp_path, make, kind, operator, per_channel, device):
    from onnxruntime import quantization

    (model, feeds), path = make(), tmp_path / "model.onnx"
    options = {"per_channel": per_channel, "reduce_range": True, "weight_type": quantization.QuantType[kind]}
    quantization.quantize_dynamic(model, path, **options)
    assert operator in {node.op_type for node in onnx.load(path).graph.node}
    assert_near(onnx.load(path), feeds, device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", ["QUInt8", "QInt8"])
@pytest.mark.parametrize(("format", "operator"), [("QDQ", "Add"), ("QOperator", "QLinearAdd")])
def test_models_that_are_quantised_statically(tmp_path, format, operator, kind, per_channel, device):
    from onnxruntime import quantization

    (model, feeds), path = convolutional(), tmp_path / "model.onnx"

    class Reader(quantization.CalibrationDataReader):
        get_next = [None, feeds].pop

    options = {
        "per_channel": per_channel,
        "reduce_range": True,
        "activation_type": quantization.QuantType[kind],
    }
    quantization.quantize_static(model, path, Reader(), quantization.QuantFormat[format], **options)
    assert operator in {node.op_type for node in onnx.load(path).graph.node}
    assert_near(onnx.load(path), feeds, device)
