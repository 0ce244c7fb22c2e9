import numpy as np

from glasswork.engine.seeded import find_tables, seeded_array
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.op import Op


def test_only_inputs_that_are_indices_have_tables():
    ids = ops.input_("ids", DType.i32, (2, 3))
    kinds, mask, padding = (ops.input_(name, DType.i64, (6,)) for name in ("kinds", "mask", "padding"))
    large, small = (ops.weight(f"table{n}", DType.f32, (4, n)) for n in (100, 2))
    flat = ops.reshape(ops.cast(ids, DType.i64), (6,))
    outputs = {
        "words": ops.gather(large, [ops.select(mask > 0, flat, 0)], 1),
        "pairs": ops.gather(large, [kinds, flat], 0),
        "kinds": ops.gather(small, [kinds], 1),
        "positions": ops.gather(large, [ops.scan(mask, Op.ADD, 0)], 1),
        "padded": ops.gather(padding, [ops.iota(6)], 0),
    }
    assert find_tables(Graph((ids, kinds, mask, padding), outputs)) == {"ids": [100], "kinds": [2, 4]}


def test_seeded_values_are_valid_and_go_by_name():
    assert set(seeded_array("a", DType.i64, [500], [7, 3])) == {0, 1, 2}
    assert seeded_array("a", DType.i8, [500], [1000]).min() >= 0
    assert seeded_array("a", DType.i64, [3]).tolist() == [1, 1, 1]
    assert seeded_array("a", DType.bool, [2]).tolist() == [True, True]
    a, again, b = (seeded_array(name, DType.f16, [5000]) for name in "aab")
    assert a.dtype == np.float16
    assert abs(a.std(dtype=float) - 1) < 0.1
    assert a.tolist() == again.tolist() != b.tolist()
