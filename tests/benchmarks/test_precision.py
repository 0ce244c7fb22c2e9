import numpy as np

from benchmarks.parts.max_error import like
from benchmarks.parts.precision import versus
from benchmarks.worker import Round


def test_speeds_and_errors_are_divided_by_the_rivals():
    def race(seconds, error):
        return {"int8": [Round(1e-3, 1, 1, 0.01)], "peer": [Round(seconds, 1, 1, error)]}

    *_, row, mean = versus({"a": race(8e-3, 0.02), "b": race(5e-4, 0.08)}, "int8", "peer").splitlines()
    assert row == "| b | 0.500 | 1.00 | 0.50x (0.50x-0.50x) **slower** | 1.0e-02 | 8.0e-02 | 0.12 |"
    assert mean == "| geometric mean |  |  | 2.00x |  |  | 0.25 |"


def test_other_samples_keep_the_masks_and_the_range_of_the_words():
    feeds = {"ids": np.arange(100, 200), "mask": np.ones(100, np.int64), "image": np.ones(9, np.float32)}
    a, b = like(feeds, 1), like(feeds, 2)
    assert a["mask"].tolist() == [1] * 100
    assert set(a["ids"]) <= set(feeds["ids"])
    assert a["image"].dtype == np.float32
    assert all((a[name] != b[name]).any() for name in ("ids", "image"))
