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
    "x[1:, 1].T[1:][0] -= 1",
    "row = x[1]; row[0] = 5; row[1][2] += 1; x[1] = row",
    "a, b = x[0], x[1]; a += 1; b *= 2; x[1] = b; x[:1] = a",
    "even = x[..., ::2]; even *= 2; x[..., 1::2] += 1; x[..., ::2] = even",
    "flat = x.reshape(-1); flat[3] = 1; x[...] = flat.reshape(x.shape)",
    "rows = list(x); rows[0][1] = 5; rows[1] -= x[1] / 2; x[:] = xp.stack(rows)",
    "row = x[0].copy(); row[0] = 5; x[1] = row",
    "total = x[0, 0, 1]; total += x[0, 0, 2]; x[1] = total",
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
    ],
)
def test_a_write_that_would_be_lost_is_refused(statement, sweep):
    with pytest.raises(InputError, match="would be lost"):
        exec(statement, {"gw": gw, "x": gw.ones((3, 2))})


def clear(row):
    row[0] = 0


LOST = [
    "row = x[0]; row[1] = 5",
    "row = x[0]; row += 1; row.shape; y = row * 2",
    "for row in x: row[0] = 5",
    "for row in reversed(x): row /= 2",
    "for row in x:\n    row[0] = 5\n    break",
    "for k, row in enumerate(x[:1]): row[0] = 5",
    "for row, y in zip(x[2:], [5]): row[0] = y",
    "for v in x[0]: v[...] = 5",
    "rows = gw.unstack(x, axis=1); rows[1][0] = 5",
    "gw.split(x, 3)[0] += 1",
    "clear(x[0])",
    "clear(x.T[1:].reshape(-1))",
    "gw.jit(clear)(x[0])",
    "gw.grad(lambda w: (clear(w), w.sum())[1])(x[0])",
    "x[0].__setitem__(0, 5)",
    "y = x.T; y[0][1] += 5",
    "y = x\nfor _ in range(40): y = y.T\ny[0] = 5",
    "row = x[0]; row += 1; x[1] = row",
    "part = x[:2]; part += 1; x[0] = part[0]; x[::2] = 0",
    "row = x[0]; row += 1; x[0] = row; row += 1",
    "row = x[0]; row += 1; x[1] += 1; x[2][0] += 1",
]


@pytest.mark.parametrize("statements", LOST)
def test_a_tensor_is_not_read_without_what_was_written_to_its_view(statements):
    def write(x):
        exec(statements, {"gw": gw, "x": x, "clear": clear})

    with gw.options(device="reference"):
        write(x := gw.ones((3, 2)))
        for read in (gw.Tensor.numpy, gw.sum, gw.jit(gw.sum), gw.jit(lambda _: x + 1), lambda x: x[:, 1]):
            with pytest.raises(InputError, match="assigned to a view of this tensor"):
                read(x)
        with pytest.raises(InputError, match="assigned to a view of this tensor"):
            gw.jit(lambda x: (write(y := x + 1), y))(gw.ones((3, 2)))
        for outer in (gw.jit(write), gw.grad(lambda x: write(x) or 0.0)):
            outer(argument := gw.ones((3, 2)))
            with pytest.raises(InputError, match="assigned to a view of this tensor"):
                argument.numpy()
        x[...] = 2
        assert float(x.sum()) == 12


def test_a_function_may_change_a_view_of_an_argument_that_is_not_read_again(sweep):
    def loss(x):
        flat = x.reshape(-1)
        flat *= 3
        return flat.sum()

    jitted, slope = gw.jit(loss), gw.jit(gw.grad(loss))
    for n in (2, 2, 2, 3, 4, 5):
        x = gw.ones((n, 2))
        assert float(jitted(x)) == 6 * n
        assert slope(gw.ones((n, 2))).tolist() == gw.grad(loss)(gw.ones((n, 2))).tolist() == [[3, 3]] * n
        with pytest.raises(InputError, match=r"test_views.py:\d+ assigned to a view"):
            jitted(x)
    with pytest.raises(gw.Error, match="a view of one"):
        jitted(np.ones((2, 2), np.float32))


def test_a_trusted_trace_notices_views_as_its_first_call_does(sweep):
    weight, jitted = gw.ones((2, 2)), gw.jit(clear)
    scaled = gw.jit(lambda x: x * weight)
    for _ in range(3):
        scaled(x := gw.ones((2, 2)))
        jitted(row := x[1])
        x[1] = row
    assert x.tolist() == [[1, 1], [0, 1]]
    jitted(x[0])
    with pytest.raises(InputError, match=r"test_views.py:\d+ assigned to a view"):
        scaled(x)
    clear(weight[0])
    with pytest.raises(InputError, match="assigned to a view"):
        scaled(gw.ones((2, 2)))


def test_a_changed_view_and_the_rest_of_its_tensor_can_be_read(sweep):
    x = gw.reshape(gw.arange(6), (3, 2))
    rows = []
    for row in x[:2]:
        row += 10
        rows.append(row)
    assert [row.tolist() for row in (*rows, x[2])] == [[10, 11], [12, 13], [4, 5]]
    assert (x.shape, x.dtype, gw.zeros_like(x).size) == ((3, 2), gw.int64, 6)


def test_a_view_at_a_varying_place_is_assigned_back(sweep):
    x = gw.zeros((8, 2))

    @gw.jit
    def mark(k):
        row = x[k]
        row[1] = k
        x[k] = row
        x[k][0] += 1

    for k in range(8):
        mark(k)
    assert x.tolist() == [[1, k] for k in range(8)]


def test_a_view_does_not_keep_its_base_alive():
    x = gw.zeros((2, 2))
    base, view = weakref.ref(x), x[0].reshape(1, 2)
    del x
    assert (base(), view.shape) == (None, (1, 2))
