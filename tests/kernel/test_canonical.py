"""A kernel's canonical axes are few and plain, and make the same accesses as the axes that it came with."""

import itertools
import random

import pytest

from glasswork.ir.dtype import DType
from glasswork.ir.index import Var, evaluate, flatten, row_major, stride, symbol, unflatten
from glasswork.ir.op import Op
from glasswork.kernel.canonical import canonical
from glasswork.kernel.kernel import Buffer, Kernel, Reduction, Role, Stage, load

BUFFERS = Buffer("y", DType.f32, Role.OUTPUT), Buffer("x", DType.f32, Role.INPUT)


def axes(*extents, stem="a"):
    return tuple(Var(f"{stem}{k}", 0, extent - 1) for k, extent in enumerate(extents))


def dense(axes):
    return flatten([axis.expr for axis in axes], row_major([axis.extent for axis in axes]))


def copy(shared, source):
    return Kernel(BUFFERS, shared, (Stage("y", dense(shared), load("x", source, DType.f32), ()),))


def extents(axes):
    return {axis.name: axis.extent for axis in axes}


def accesses(kernel):
    (stage,) = kernel.stages
    names = [axis.name for axis in kernel.shared]
    points = itertools.product(*(range(axis.extent) for axis in kernel.shared))
    values = (dict(zip(names, point, strict=True)) for point in points)
    return sorted(tuple(evaluate(index, at) for index in stage.indices) for at in values)


def test_axes_that_every_index_walks_as_one_are_merged():
    shared = axes(2, symbol("n", 1), 5)
    assert extents(canonical(copy(shared, dense(shared))).shared) == {"i0": 10 * symbol("n", 1)}


def test_only_the_axes_that_a_transpose_keeps_together_are_merged():
    a, b, c = shared = axes(2, 3, 5)
    assert extents(canonical(copy(shared, dense([c, a, b]))).shared) == {"i1": 6, "i0": 5}


def test_an_axis_is_split_where_that_removes_a_division():
    a, b = shared = axes(7, 12)
    kernel = canonical(copy(shared, 28 * (b.expr // 4) + 4 * a.expr + b.expr % 4))
    assert extents(kernel.shared) == {"i2": 7, "i1": 3, "i0": 4}
    assert [stride(kernel.stages[0].value.attrs["index"], axis) for axis in kernel.shared] == [4, 28, 1]


def test_a_batch_axis_renames_no_other():
    (a, b), (n,) = axes(3, 5), axes(4, stem="n")
    one, many = canonical(copy((a, b), dense([b, a]))), canonical(copy((n, a, b), dense([n, b, a])))
    assert extents(many.shared) == extents(one.shared) | {"i2": 4}


def test_the_names_and_the_order_that_axes_came_with_leave_no_trace():
    (a, b), (p, q) = axes(3, 5), axes(3, 5, stem="other")
    reordered = Kernel(BUFFERS, (q, p), copy((p, q), dense([q, p])).stages)
    assert canonical(reordered) == canonical(copy((a, b), dense([b, a])))


def test_reduced_axes_merge_with_each_other_and_never_with_kept_ones():
    row, *reduced = every = axes(4, 3, 5)
    total = Reduction(Op.ADD, tuple(reduced), (load("x", dense(every), DType.f32),))
    kernel = canonical(Kernel(BUFFERS, (row,), (Stage("y", row.expr, total.result, (), total),)))
    assert (extents(kernel.shared), extents(kernel.stages[0].reduced)) == ({"i0": 4}, {"r0": 15})


@pytest.mark.parametrize("seed", range(40))
def test_a_reshaped_transpose_keeps_its_accesses(seed):
    rng = random.Random(seed)
    sizes = rng.choices([2, 3, 4, 6], k=3)
    shared = axes(*rng.choice([rng.sample(sizes, 3), [sizes[0] * sizes[2], sizes[1]]]))
    digits, order = unflatten(dense(shared), sizes), rng.sample(range(3), 3)
    kernel = copy(shared, flatten([digits[k] for k in order], row_major([sizes[k] for k in order])))
    assert accesses(canonical(kernel)) == accesses(kernel)
