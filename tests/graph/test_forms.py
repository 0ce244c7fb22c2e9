"""The forms of composite operations that the scheduler relies on."""

import pytest

from glasswork.graph import broadcasting, convolution, norms, pooling, products, reductions, resize
from glasswork.graph.windows import Sweep
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.node import constant, walk
from glasswork.ir.op import VIEWS, Op

STATIC = Assumptions()
IMAGE = ops.input_("x", DType.f32, (2, 8, 9, 9))
SWEEPS = [Sweep(3, before=1, after=1)] * 2


def weight(*shape, name="w"):
    return ops.weight(name, DType.f32, shape)


def spine(node):
    """The operations from the input to `node`, along first operands."""
    found = []
    while node.inputs:
        found.insert(0, node.op)
        node = node.inputs[0]
    return found


def only(op, root):
    (node,) = [node for node in walk([root]) if node.op is op]
    return node


def test_a_convolution_is_one_contraction_with_channels_last():
    y = convolution.convolve(IMAGE, weight(4, 8, 3, 3), weight(4), SWEEPS, 1, STATIC)
    assert spine(y) == [Op.PERMUTE, Op.PAD, Op.WINDOW, Op.CONTRACT, Op.ADD, Op.PERMUTE]
    assert only(Op.CONTRACT, y).shape == (2, 9, 9, 4)


@pytest.mark.parametrize(
    ("groups", "channels", "spec"),
    [(2, 6, "nxygcuv,gmcuv->nxygm"), (8, 8, "nxyguv,guv->nxyg"), (8, 16, "nxyguv,gmuv->nxygm")],
)
def test_groups_are_a_letter_of_the_contraction(groups, channels, spec):
    y = convolution.convolve(IMAGE, weight(channels, 8 // groups, 3, 3), None, SWEEPS, groups, STATIC)
    contraction = only(Op.CONTRACT, y)
    assert contraction.attrs["spec"] == spec
    assert spine(contraction.inputs[1]) == [Op.RESHAPE]


def test_a_pool_reduces_windows_with_channels_last():
    assert spine(pooling.max_pool(IMAGE, SWEEPS, STATIC)) == [
        Op.PERMUTE,
        Op.PAD,
        Op.WINDOW,
        Op.REDUCE,
        Op.PERMUTE,
    ]


def test_matmul_expands_nothing():
    assert products.matmul(IMAGE, weight(9, 5), STATIC).inputs == (IMAGE, weight(9, 5))
    assert products.matmul(IMAGE, weight(1, 8, 9, 5), STATIC).inputs[1].shape == (8, 9, 5)


def test_divisions_and_roots_are_taken_once_per_row():
    for y in (reductions.softmax(IMAGE, [3]), norms.layer_norm(IMAGE, weight(9), None, [3], 1e-5, STATIC)):
        assert {node.shape for node in walk([y]) if node.op in (Op.DIV, Op.SQRT)} == {(2, 8, 9)}


def test_batch_norm_is_one_multiply_and_one_add_on_the_input():
    y = norms.batch_norm(IMAGE, *(weight(8, name=name) for name in "abcd"), 1e-5, STATIC)
    assert [node.op for node in walk([y]) if IMAGE in walk([node])] == [Op.INPUT, Op.MUL, Op.ADD]


def test_scalars_stay_at_rank_0():
    for scalar in (weight(), constant([[2]], DType.f32)):
        assert broadcasting.apply(Op.MUL, [IMAGE, scalar], STATIC).inputs[1].shape == ()


def test_nearest_upsampling_by_a_whole_factor_is_a_view():
    y = resize.resize_nearest(IMAGE, resize.Sampling(axis=3, size=27, step=1, start=0, unit=3), "floor")
    assert set(spine(y)) <= VIEWS
