"""Seeded arrays, and the comparison of tensors with NumPy's results."""

import numpy as np

import glasswork as gw

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
_TOLERANCES = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 2e-5, "float64": 1e-11}


def sample(rng, shape, dtype="float32"):
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        return np.asarray(rng.integers(-9 * (dtype[0] == "i"), 10, shape), dtype)
    return np.asarray(rng.normal(size=shape), dtype)


def random_shape(rng, least_rank=0, least_size=1):
    return tuple(rng.integers(least_size, 5, rng.integers(least_rank, 4)).tolist())


def same(got, want):
    """Equal in shape and type, and in value to the type's precision."""
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            same(*pair)
        return
    want = np.asarray(want)
    assert isinstance(got, gw.Tensor)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if tolerance := _TOLERANCES.get(want.dtype.name):
        np.testing.assert_allclose(got.numpy().astype(float), want.astype(float), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(got.numpy(), want)
