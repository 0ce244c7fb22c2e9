"""An assignment through a chain of views reaches the tensor as it does in NumPy, or is refused."""

import weakref

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import InputError
from tests.support.tensors import same

STATEMENTS = [
    "x[0][1] = 5",
    "x[1][2][3] += 5",
    "x[:, ::-2][1:][..., 1:3] = [7, 8]",
    "x[0][[0, 2], [1, 3]] = -1",
    "x[1][x[0] > 5] = 0",
    "x.T[0] *= 2",
    "x.mT[0][1] = 3",
    "x.transpose(1, 2, 0)[1][2] = [5, 6]",
    "x.reshape(-1)[3:9] = 0",
    "x[1].reshape(2, 6).T[4] = 1",
    "xp.moveaxis(x, 0, -1)[0, 1] = [8, 9]",
    "xp.flip(x, axis=1)[0][0] = 9",
    "xp.squeeze(xp.expand_dims(x, axis=1))[1] = 4",
    "xp.split(x, 2, axis=2)[1][...] = 6",
]


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_chain_writes_as_in_numpy(statement, sweep):
    scope = {}
    exec(f"def write(xp, x): {statement}", scope)
    write, want = scope["write"], np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    plain, jitted = gw.asarray(want), gw.asarray(want)
    write(np, want)
    write(gw, plain)
    gw.jit(lambda x: write(gw, x))(jitted)
    same((plain, jitted), (want, want))


@pytest.mark.parametrize(
    "statement",
    [
        "x[[0, 1]][0] = 5",
        "x[x > 0][0] = 5",
        "(x + 1)[0] = 5",
        "gw.broadcast_to(x, (2, 3, 2))[0][0] = 5",
        "gw.reshape(x, -1, copy=True)[0] = 5",
        "for row in x: row[0] = 5",
        "for row in x: row /= 2",
        "for row in x[:1]: row[0] = 5",
        "for row in x[:1]: row /= 2",
        "for row in reversed(x): row[0] = 5",
    ],
)
def test_a_write_that_would_be_lost_is_refused(statement, sweep):
    with pytest.raises(InputError, match="would be lost"):
        exec(statement, {"gw": gw, "x": gw.ones((3, 2))})


def test_a_view_that_is_kept_is_a_tensor_of_its_own(sweep):
    x = gw.zeros((3, 2))
    row, rows, total = x[0], [x[1]], 0
    row[0] = rows[0][0] = 1
    row[1:][0] = 2
    row.__setitem__(0, 3)
    for each in x:
        each += 1
        total += each
    for each in x:
        each[1] = 4
        rows.append(each)
    assert (row.tolist(), total.tolist(), x.tolist()) == ([3, 2], [3, 3], [[0, 0]] * 3)
    assert [each.tolist() for each in rows] == [[1, 0], [0, 4], [0, 4], [0, 4]]


def test_changed_rows_that_a_call_collects_are_not_lost():
    def marked(row):
        row[0] = 5
        return row

    x = gw.zeros((1, 2))
    for rows in (list(map(marked, x)), [marked(row) for row in x]):
        assert [row.tolist() for row in rows] == [[5, 0]]


def test_a_view_does_not_keep_its_base_alive():
    x = gw.zeros((2, 2))
    base, view = weakref.ref(x), x[0].reshape(1, 2)
    del x
    assert (base(), view.shape) == (None, (1, 2))
