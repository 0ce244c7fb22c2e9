"""Weights with a scale for each block, against NumPy and ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import glasswork as gw
from glasswork.errors import ShapeError
from glasswork.ir.op import Op
from tests.support.onnx_models import ModelBuilder, assert_close, imported, normal, one_node, run_onnxruntime

DEVICES = ["reference", "cpu"]


def packed(codes, bits):
    """Several codes to a byte along the last axis, which is filled up with zeros."""
    each = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % each)])
    return sum(codes[..., k::each] << k * bits for k in range(each)).astype(np.uint8)


def product(
    x, *, bits=4, zeros=None, is_flat=False, has_groups=False, has_bias=False, block=16, **attributes
):
    """Returns a model of one MatMulNBits, its feeds, and a function that multiplies as it should."""
    rng, columns, depth = np.random.default_rng(bits), 6, x.shape[-1]
    blocks = -(-depth // block)
    codes = rng.integers(0, 1 << bits, (columns, blocks, block), np.uint8)
    scales = (rng.uniform(-1, 1, (columns, blocks)) / (1 << bits)).astype(x.dtype)
    middle, given = np.full(scales.shape, 1 << bits - 1), None
    if zeros == "packed":
        middle = rng.integers(0, 1 << bits, scales.shape, np.uint8)
        given = packed(middle, bits)
    elif zeros == "float":
        middle = given = rng.uniform(0, 1 << bits, scales.shape).astype(x.dtype)
    groups = np.arange(depth, dtype=np.int32) // block
    groups = rng.permutation(groups) if has_groups else groups
    bias = normal(columns, dtype=x.dtype) * has_bias
    real = (codes.reshape(columns, -1)[:, :depth].astype(np.float64) - middle[:, groups]) * scales[:, groups]
    per_block = [v.ravel() if is_flat and v is not None else v for v in (scales, given)]
    operands = [packed(codes, bits), *per_block, groups if has_groups else None, bias if has_bias else None]
    attributes |= {"K": depth, "N": columns, "bits": bits, "block_size": block, "domain": "com.microsoft"}
    model, feeds = one_node("MatMulNBits", x, *operands, dtype=x.dtype, **attributes)
    return model, feeds, lambda rows: (rows @ real.T + bias).astype(x.dtype)


def run(model, feeds, device="reference"):
    return list(gw.load(model, device=device).run(feeds).values())


@pytest.mark.parametrize(
    ("depth", "form"),
    [
        *((48, {"bits": bits, "zeros": zeros}) for bits in (2, 4, 8) for zeros in (None, "packed")),
        (48, {"zeros": "float"}),
        (48, {"zeros": "packed", "is_flat": True, "has_bias": True}),
        (41, {"zeros": "packed"}),
        (7, {}),
        (64, {"has_groups": True}),
        (64, {"has_groups": True, "zeros": "float"}),
        (64, {"accuracy_level": 1, "block": 32}),
    ],
    ids=str,
)
def test_a_product_agrees_with_numpy_and_onnxruntime(depth, form):
    x = normal(2, 3, depth)
    model, feeds, multiply = product(x, **form)
    assert_close(run(model, feeds), [multiply(x)])
    assert_close(run(model, feeds), run_onnxruntime(model, feeds))


def test_groups_choose_packed_zero_points_as_they_choose_scales():
    """ONNX Runtime 1.32 leaves such zero points out, against its own definition."""
    x = normal(2, 64)
    model, feeds, multiply = product(x, has_groups=True, zeros="packed")
    assert_close(run(model, feeds), [multiply(x)])


@pytest.mark.parametrize("device", DEVICES)
def test_a_product_of_float16_rounds_once(device):
    x = normal(3, 41, dtype=np.float16)
    model, feeds, multiply = product(x, zeros="packed", has_bias=True)
    assert_close(run(model, feeds, device), [multiply(x)], rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_accuracy_level_4_rounds_each_block_of_activations_to_int8(device):
    x = normal(3, 64)
    x[1, :32] *= 100
    model, feeds, multiply = product(x, accuracy_level=4, block=32)
    blocks = x.reshape(3, 2, 32)
    scale = abs(blocks).max(-1, keepdims=True) / np.float32(127)
    got = run(model, feeds, device)
    assert_close(got, [multiply((np.rint(blocks / scale) * scale).reshape(x.shape))], atol=1e-4)
    assert_close(got, run_onnxruntime(model, feeds), atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_int8_activations_keep_zeros_and_show_what_is_not_finite(device):
    x = normal(4, 40)
    x[0], x[1, 3], x[2, 39], x[3, :16] = 0, np.nan, -np.inf, 0
    model, feeds, multiply = product(x, accuracy_level=4)
    (y,) = run(model, feeds, device)
    assert (y[0] == 0).all()
    assert np.isnan(y[1:3]).all()
    assert_close([y[3]], [multiply(x[3])], atol=0.03)


def test_weights_that_do_not_fit_the_attributes_are_refused():
    model, feeds, _ = product(normal(2, 32))
    next(a for a in model.graph.node[0].attribute if a.name == "N").i = 5
    with pytest.raises(ShapeError, match=r"its weights to fill the shape \(5, 16\), but found \(6, 2, 8\)"):
        run(model, feeds)


def lookup(indices, shape, kind=None, *, has_zeros=False, bits=4, gather_axis=0, quantize_axis=1):
    """Returns a model of one GatherBlockQuantized and its feeds. `kind` is a narrow element type."""
    rng, builder = np.random.default_rng(shape), ModelBuilder(21)
    blocks = [-(-n // 16) if axis == quantize_axis % len(shape) else n for axis, n in enumerate(shape)]

    def stored(name, shape):
        codes = rng.integers(0, 1 << bits, shape, np.uint8)
        if kind is None:
            return packed(codes, bits)
        data = packed(codes.ravel(), bits).tobytes()
        builder.initialisers.append(helper.make_tensor(name, kind, shape, data, raw=True))
        return name

    operands = stored("table", shape), builder.input(indices), normal(*blocks)
    attributes = {"bits": bits, "block_size": 16, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    zeros = stored("zeros", blocks) if has_zeros else None
    y = builder.node("GatherBlockQuantized", *operands, zeros, domain="com.microsoft", **attributes)
    return builder.model(y, dtype=np.float32), builder.feeds


IDS = np.int64([[4, 0, -1], [2, 2, -5]])


@pytest.mark.parametrize(
    ("indices", "shape", "form"),
    [
        *((IDS, (5, 48), {"bits": bits, "has_zeros": flag}) for bits in (2, 4, 8) for flag in (False, True)),
        (np.int32([1, 5, -6]), (5, 32), {}),
        (np.array(3), (5, 32), {}),
        (IDS, (5, 40), {"kind": TensorProto.INT4}),
        (IDS, (5, 35), {"kind": TensorProto.UINT4, "has_zeros": True}),
        (IDS * 6, (35, 4), {"kind": TensorProto.INT4, "has_zeros": True, "quantize_axis": 0}),
        (IDS, (20, 5, 6), {"kind": TensorProto.UINT4, "gather_axis": 1, "quantize_axis": 0}),
        (IDS * 6, (3, 40), {"kind": TensorProto.INT4, "gather_axis": -1, "quantize_axis": -1}),
    ],
    ids=lambda x: "" if isinstance(x, np.ndarray) else str(x),
)
def test_a_lookup_agrees_with_onnxruntime(indices, shape, form):
    model, feeds = lookup(indices, shape, **form)
    assert_close(run(model, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("kind", [None, TensorProto.INT4])
def test_a_lookup_decodes_only_the_rows_that_it_picks(kind):
    model, feeds = lookup(IDS, (500, 64), kind)
    assert_close(run(model, feeds, "cpu"), run_onnxruntime(model, feeds))
    made = [x for x in imported(model, feeds).graph.nodes if x.op not in (Op.WEIGHT, Op.RESHAPE)]
    assert max(x.size for x in made) == IDS.size * 64


@pytest.mark.parametrize("case", ["lookup", "product"])
def test_one_plan_serves_every_length(case):
    x = np.arange(14).reshape(7, 2) if case == "lookup" else normal(7, 40)
    model, *_ = lookup(x, (20, 48), has_zeros=True) if case == "lookup" else product(x, accuracy_level=4)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
    loaded = gw.load(model, shapes={"x0": f"1..7x{x.shape[1]}"})
    for feeds in ({"x0": x[:length]} for length in (1, 4, 7)):
        assert_close(list(loaded.run(feeds).values()), run(model, feeds))
    assert len(loaded.planner.plans) == 1
