from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.ceilings import copy


def test_a_copy_is_whole_when_the_threads_do_not_divide_it():
    source = np.arange(1, 36).reshape(5, 7)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(copy(source, np.zeros_like(source), pool, 3), source)
