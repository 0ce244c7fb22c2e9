"""Kinds of wrong result that tensor compilers are prone to, on every device.

What is expected comes from Python's integers or from plain loops in float64, and from no ONNX runtime.
"""

from math import inf, nan

import numpy as np
import pytest
from onnx import helper

import glasswork as gw
from tests.support.onnx_models import ModelBuilder, assert_close, floats, ints, normal, value_info

LEAST, GREATEST = -(2**63), 2**63 - 1


class Trial(ModelBuilder):
    """A model that is given each of its outputs together with the value that this must have."""

    def __init__(self, device):
        super().__init__(opset=22)
        self.device, self.wanted = device, {}

    def expect(self, name, value, dtype=np.float32):
        self.wanted[name] = np.array(value, dtype)

    def check(self, rtol=0, atol=0):
        outputs = [value_info(name, x.dtype, x.shape) for name, x in self.wanted.items()]
        graph = helper.make_graph(self.nodes, "trial", self.inputs, outputs, self.initialisers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])
        got = gw.load(model, device=self.device).run(self.feeds)
        assert_close(list(got.values()), list(self.wanted.values()), rtol, atol)


@pytest.fixture(params=["reference", "cpu", pytest.param("gpu", marks=[pytest.mark.slow, pytest.mark.gpu])])
def t(request):
    return Trial(request.getfixturevalue("gpu") if request.param == "gpu" else request.param)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def sweep(image, sizes, strides, counts, function):
    """`function` of the window at each place of a padded (channels, rows, columns). It ends at the edge."""
    rows = [
        [function(image[:, r : r + sizes[0], c : c + sizes[1]]) for c in np.arange(counts[1]) * strides[1]]
        for r in np.arange(counts[0]) * strides[0]
    ]
    return np.moveaxis(np.array(rows), 2, 0)[None]


def padded(x, pads, fill):
    widths = [(0, 0), (pads[0], pads[2]), (pads[1], pads[3])]
    return np.pad(x[0].astype(np.float64), widths, constant_values=fill)


def convolved(x, w, pads, strides=(1, 1), dilations=(1, 1), group=1):
    image, spans = padded(x, pads, 0), (np.array(w.shape[2:]) - 1) * dilations + 1
    filters = w.reshape(group, -1, *w.shape[1:])

    def weigh(window):
        taps = window[:, :: dilations[0], :: dilations[1]].reshape(group, *w.shape[1:])
        return np.einsum("gcuv,gmcuv->gm", taps, filters).ravel()

    return sweep(image, spans, strides, (image.shape[1:] - spans) // strides + 1, weigh)


def over_window(reduce):
    return lambda window: reduce(window, axis=(1, 2))


# Integers


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_rounds_toward_zero(t, dtype):
    a, b = np.array([-7, 7, -7, -1, -16, 0], dtype), np.array([2, -2, -2, 3, 8, -5], dtype)
    quotients, x = list(map(truncated, a, b)), t.input(a)
    t.expect(t.node("Div", x, t.input(b)), quotients, dtype)
    t.expect(t.node("Div", a, b), quotients, dtype)
    t.expect(t.node("Div", x, dtype(8)), [truncated(n, 8) for n in a], dtype)
    t.check()


def test_int64_never_passes_through_a_narrower_type(t):
    values = [2**61 + 7, -(2**55) - 3, 2**53 + 1, 2**33 + 1, 2**31]
    x = t.input(ints(*values))
    t.expect(t.node("Div", x, np.int64(11)), [truncated(n, 11) for n in values], np.int64)
    t.expect(t.node("Mod", x, np.int64(997)), [n % 997 for n in values], np.int64)
    t.expect(t.node("Add", x, np.int64(2**58 + 1)), [n + 2**58 + 1 for n in values], np.int64)
    t.expect(t.node("Min", x, np.int64(2**33)), [min(n, 2**33) for n in values], np.int64)
    t.expect(t.node("ReduceSum", x), [sum(values)], np.int64)
    t.expect(t.node("Pow", t.input(ints(5, -3)), t.input(ints(27, 37))), [5**27, (-3) ** 37], np.int64)
    t.check()


# Floats


def test_halves_round_to_even(t):
    x = floats(-0.5, 2.5, 3.5, -4.5, np.nextafter(np.float32(0.5), 0), 2**23 + 3, 1e30, inf)
    t.expect(t.node("Round", t.input(x)), [0, 2, 4, -4, 0, *x[5:]])
    t.check()


def test_where_ignores_the_branch_that_it_does_not_take(t):
    mask = t.input(np.array([False, True, True, False]))
    a, b = t.input(floats(nan, 1, -inf, inf)), t.input(floats(7, inf, nan, 8))
    t.expect(t.node("Where", mask, a, b), [7, 1, -inf, 8])
    t.expect(t.node("Where", mask, a, np.float32(inf)), [inf, 1, -inf, inf])
    x = t.input(floats(-2, 0, 1))
    t.expect(t.node("Where", t.node("Greater", x, np.float32(0)), t.node("Log", x), x), [-2, 0, 0])
    t.check()


def test_an_exponential_inside_an_operator_does_not_overflow(t):
    values = np.array([[-700, -110, 3], [90, 200, 900], [-400, -400.5, -402]])
    x, total = t.input(values.astype(np.float32)), np.logaddexp.reduce(values, 1, keepdims=True)
    t.expect(t.node("Tanh", x), np.tanh(values))
    t.expect(t.node("Sigmoid", x), np.exp(-np.logaddexp(0, -values)))
    t.expect(t.node("Softplus", x), np.logaddexp(0, values))
    t.expect(t.node("ReduceLogSumExp", x, ints(-1)), total)
    t.expect(t.node("LogSoftmax", x), values - total)
    t.check(1e-5, 1e-5)


def test_a_variance_survives_a_large_mean(t):
    x = np.round(normal(3, 48) * 8) / 8 + floats(5000, -9000, 0)[:, None]
    x[2] = 321.25
    centred = x - x.mean(1, np.float64, keepdims=True)
    want = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5)
    t.expect(t.node("LayerNormalization", t.input(x), np.ones(48, np.float32)), want)
    t.check(0, 5e-3)


def test_a_long_sum_does_not_drift(t):
    tenth = np.float32(0.1)
    x = t.input(np.full((600_000, 3), tenth))
    t.expect(t.node("ReduceSum", x), [[float(tenth) * 1_800_000]])
    t.expect(t.node("ReduceMean", x, ints(0)), [[tenth] * 3])
    t.check(1e-4)


def test_a_power_of_a_negative_number_or_of_zero(t):
    x = t.input(floats(-2, -0.25, -5, 0, -4))
    t.expect(t.node("Pow", x, t.input(floats(5, -2, 0, 0, 0.5))), [-32, 16, 1, 1, nan])
    t.expect(t.node("Pow", x, np.float32(3)), [-8, -1 / 64, -125, 0, -64])
    t.expect(t.node("Pow", x, np.int64(4)), [16, 1 / 256, 625, 0, 256])
    t.expect(t.node("Pow", x, np.float32(2.5)), [nan, nan, nan, 0, nan])
    t.check(1e-6)


def test_no_identity_assumes_that_numbers_are_finite(t):
    x, two = t.input(floats(nan, inf, 0, 3)), np.float32(2)
    t.expect(t.node("Mul", np.float32(0), x), [nan, nan, 0, 0])
    t.expect(t.node("Sub", x, x), [nan, nan, 0, 0])
    t.expect(t.node("Div", x, x), [nan, nan, nan, 1])
    t.expect(t.node("Equal", x, x), [False, True, True, True], bool)
    t.expect(t.node("Not", t.node("Greater", x, two)), [True, False, True, False], bool)
    t.expect(t.node("LessOrEqual", x, two), [False, False, True, False], bool)
    t.check()


def test_no_identity_assumes_that_arithmetic_is_exact(t):
    shift, large = np.float32(3 * 2**22), np.float32(2.0**90)
    t.expect(t.node("Sub", t.node("Add", t.input(floats(1.25, -3.75)), shift), shift), [1, -4])
    x = t.input(floats(-5, 1e25))
    t.expect(t.node("Sqrt", t.node("Mul", x, x)), [5, inf])
    t.expect(t.node("Log", t.node("Exp", t.input(floats(3, 95)))), [3, inf])
    t.expect(t.node("Mul", t.node("Mul", t.input(floats(2.0**-110)), large), large), [2.0**70])
    t.check(1e-6)


# Windows and images


def test_padding_does_not_commute_with_a_function(t):
    values, pads, widths = abs(normal(3, 2)) + 1, ints(0, 1, 2, 3), [(0, 2), (1, 3)]
    x = t.input(values)
    t.expect(t.node("Pad", t.node("Cos", x), pads), np.pad(np.cos(values), widths))
    t.expect(t.node("Cos", t.node("Pad", x, pads)), np.cos(np.pad(values, widths)))
    inverses = t.node("Pad", t.node("Reciprocal", x), pads)
    t.expect(t.node("Flatten", inverses, axis=0), np.pad(1 / values, widths).reshape(1, -1))
    t.expect(t.node("Concat", x, t.node("Exp", x), axis=0), [*values, *np.exp(values)])
    t.expect(t.node("Slice", t.node("Pad", x, pads, np.float32(-4)), ints(4), ints(5)), [[-4] * 6])
    image, w = normal(1, 2, 5, 5), normal(3, 2, 3, 3)
    shifted = t.node("Sub", t.input(image), np.float32(2))
    t.expect(t.node("Conv", shifted, w, pads=[1] * 4), convolved(image - 2, w, [1] * 4))
    t.check(1e-5, 1e-5)


def test_ceil_mode_starts_no_window_in_the_padding(t):
    image, pads = normal(1, 3, 6, 8) - 5, [1] * 4
    x, geometry = t.input(image), {"kernel_shape": [2, 3], "pads": pads, "ceil_mode": 1}
    # A third row of windows would start below the image, and the fifth column overhangs the padding.
    for op, reduce in (("MaxPool", np.nanmax), ("AveragePool", np.nanmean)):
        want = sweep(padded(image, pads, nan), (2, 3), (4, 2), (2, 5), over_window(reduce))
        t.expect(t.node(op, x, strides=[4, 2], **geometry), want)
    want = sweep(padded(image, pads, 0), (2, 3), (4, 1), (2, 8), over_window(np.mean))
    t.expect(t.node("AveragePool", x, strides=[4, 1], count_include_pad=1, **geometry), want)
    t.check(1e-5)


@pytest.mark.parametrize(("side", "pads"), [("SAME_UPPER", [0, 1, 1, 2]), ("SAME_LOWER", [1, 2, 0, 1])])
def test_same_padding_has_its_odd_element_on_the_right_side(t, side, pads):
    image = normal(1, 2, 8, 5) - 5
    x, geometry = t.input(image), {"kernel_shape": [3, 4], "strides": [2, 1], "auto_pad": side}
    want = sweep(padded(image, pads, nan), (3, 4), (2, 1), (4, 5), over_window(np.nanmax))
    t.expect(t.node("MaxPool", x, **geometry), want)
    want = sweep(padded(image, pads, 0), (3, 4), (2, 1), (4, 5), over_window(np.mean))
    t.expect(t.node("AveragePool", x, count_include_pad=1, **geometry), want)
    t.check(1e-5)


def test_groups_with_dilations_strides_and_uneven_pads(t):
    image = normal(1, 4, 9, 8)
    x, geometry = t.input(image), {"pads": [0, 3, 2, 1], "strides": [1, 2], "dilations": [2, 1]}
    for group, channels in ((2, 6), (4, 4), (4, 12)):
        w, bias = normal(channels, 4 // group, 2, 3), normal(channels)
        want = convolved(image, w, group=group, **geometry) + bias[:, None, None]
        t.expect(t.node("Conv", x, w, bias, group=group, **geometry), want)
    t.check(1e-5, 1e-5)


def test_a_transposed_convolution_with_every_attribute(t):
    image, w, bias = normal(1, 6, 4, 3), normal(6, 2, 2, 3), normal(6)
    full = np.zeros((6, 13, 10))
    for c, row, column, m, u, v in np.ndindex(6, 4, 3, 2, 2, 3):
        full[c // 2 * 2 + m, 3 * row + u, 2 * column + 2 * v] += image[0, c, row, column] * w[c, m, u, v]
    geometry = {"strides": [3, 2], "dilations": [1, 2], "output_padding": [2, 1], "pads": [0, 2, 1, 3]}
    y = t.node("ConvTranspose", t.input(image), w, bias, group=3, **geometry)
    t.expect(y, [full[:, :-1, 2:-3] + bias[:, None, None]])
    t.check(1e-5, 1e-5)


def test_resizing_keeps_its_kinds_of_coordinates_apart(t):
    row, to = normal(7), np.arange(8)
    x = t.input(row)
    for coordinates, size, places in [
        ("half_pixel", [floats(1.25)], (to + 0.5) / 1.25 - 0.5),  # 8 columns, but not at a scale of 8 / 7
        ("asymmetric", [floats(1.25)], to / 1.25),
        ("half_pixel", [None, ints(8)], (to + 0.5) * 7 / 8 - 0.5),
        ("align_corners", [None, ints(8)], to * 6 / 7),
        ("half_pixel", [None, ints(1)], [3]),
        ("pytorch_half_pixel", [None, ints(1)], [0]),
    ]:
        y = t.node("Resize", x, None, *size, mode="linear", coordinate_transformation_mode=coordinates)
        t.expect(y, np.interp(places, range(7), row))
    t.check(1e-5, 1e-6)


# Indices and shapes


def test_slices_with_steps_and_endless_bounds(t):
    values = normal(9)
    x = t.input(values)
    for start, end, step in [
        (7, 2, -2),
        (-1, LEAST, -1),
        (GREATEST, LEAST, -4),
        (LEAST, GREATEST, 3),
        (3, -1, -1),
    ]:
        t.expect(t.node("Slice", x, ints(start), ints(end), ints(0), ints(step)), values[start:end:step])
    t.check()


def test_a_backward_slice_clamps_as_onnx_does_and_not_as_python(t):
    x = t.input(floats(4, 5, 6))
    t.expect(t.node("Slice", x, ints(-9), ints(LEAST), ints(0), ints(-1)), [4])
    t.expect(t.node("Slice", x, ints(2), ints(GREATEST), ints(0), ints(-1)), [])
    t.check()


def test_negative_indices_count_from_the_end(t):
    table, picks = normal(3, 4), np.array([[-1, -4], [-3, 2], [0, -1]])
    x = t.input(table)
    for given in (t.input, np.asarray):
        t.expect(t.node("Gather", x, given(picks), axis=-1), table[:, picks])
        t.expect(t.node("Gather", x, given(np.array(-2, np.int32))), table[-2])
        t.expect(t.node("GatherElements", x, given(picks), axis=1), np.take_along_axis(table, picks, 1))
        t.expect(t.node("GatherND", x, given(picks)), table[picks[:, 0], picks[:, 1]])
    t.check()


def test_idle_lanes_and_ties_do_not_win_a_maximum(t):
    rows = np.full((4, 43), -100, np.float32)
    rows[0, [9, 17, 40]], rows[1, -1], rows[3] = -1, -1, -inf
    x, last = t.input(rows), {"axis": 1, "keepdims": 0}
    t.expect(t.node("ArgMax", x, **last), [9, 42, 0, 0], np.int64)
    t.expect(t.node("ArgMax", x, select_last_index=1, **last), [40, 42, 42, 42], np.int64)
    t.expect(t.node("ReduceMax", x, ints(1), keepdims=0), [-1, -1, -100, -inf])
    t.expect(t.node("ReduceMax", t.input(rows[:3].astype(np.int8)), ints(1)), [[-1], [-1], [-100]], np.int8)
    t.check()


def test_tensors_with_no_elements(t):
    values = normal(2, 5)
    x, wide, tall = t.input(values), t.input(normal(2, 0)), t.input(normal(0, 5))
    t.expect(t.node("ReduceSum", wide, ints(1)), [[0], [0]])
    t.expect(t.node("ReduceMin", wide, ints(1)), [[inf], [inf]])
    t.expect(t.node("Concat", tall, x, tall, axis=0), values)
    t.expect(t.node("Sub", x, t.node("MatMul", wide, tall)), values)
    t.expect(t.node("Add", tall, normal(5)), np.zeros((0, 5)))
    t.expect(t.node("Reshape", wide, ints(0, 7), allowzero=1), np.zeros((0, 7)))
    t.expect(t.node("Reshape", values, ints(0, -1, 1)), values[..., None])
    t.check()


# Whole graphs


def test_outputs_that_no_operator_computes(t):
    values, weight = normal(3, 2), -normal(3, 2)
    _, x = t.input(normal(9)), t.input(values)
    t.expect(x, values)
    t.expect(t.node("Reshape", weight, ints(-1)), weight.ravel())
    t.expect(t.initialisers[0].name, weight)
    t.expect(t.node("Shape", x), [3, 2], np.int64)
    t.check()


@pytest.mark.slow
def test_a_graph_that_is_very_deep_or_very_wide(t):
    x = y = t.input(floats(1, 4))
    for _ in range(1200):
        y = t.node("Abs", t.node("Add", y, x))
    t.expect(y, [1201, 4 * 1201])
    parts = [t.node("Mul", x, np.float32(k)) for k in range(300)]
    t.expect(t.node("Concat", *parts, axis=0), np.outer(range(300), [1, 4]).ravel())
    t.check()


def test_a_stack_of_diamonds_is_not_walked_as_a_tree(t):
    want = np.array([30.0, -0.25, -8])
    y = t.input(want.astype(np.float32))
    for _ in range(50):
        y, want = (
            t.node("Min", t.node("Sub", y, np.float32(1)), t.node("Neg", y)),
            np.minimum(want - 1, -want),
        )
    t.expect(y, want)
    t.check()


def test_inputs_that_are_strided_misaligned_or_read_only(t):
    whole = normal(10, 14)
    misaligned = np.frombuffer(b"." + whole.tobytes(), np.float32, 35, offset=1).reshape(5, 7)
    for x in (whole[:7, :5].T, whole[::2, ::2], whole[4::-1, 6::-1], np.broadcast_to(whole[0, :7], (5, 7))):
        t.expect(t.node("Neg", t.input(x)), -x)
    t.expect(t.node("Neg", t.input(misaligned)), -misaligned)
    t.check()


def test_an_old_opset_keeps_its_old_meaning(t):
    t.opset, values = 9, normal(2, 4, 3)
    x, powers = t.input(values), np.exp(values.astype(np.float64))
    t.expect(t.node("Softmax", x), powers / powers.sum((1, 2), keepdims=True))
    t.expect(t.node("Clip", x, min=-1.0, max=0.25), values.clip(-1, 0.25))
    t.expect(t.node("Slice", x, starts=[-3], ends=[3], axes=[1]), values[:, 1:3])
    t.expect(t.node("Pad", x, pads=[1, 0, 0, 0, 0, 0], value=2.0), [np.full((4, 3), 2), *values])
    t.expect(t.node("ReduceMean", x, axes=[2]), values.mean(2, keepdims=True))
    t.check(1e-5, 1e-6)
