"""Seeds for random tests: a few in `make test`, all in `make test-all`, or the one in `TEST_SEED`."""

import os

import pytest


def seeds(first, quick, total):
    """Each test has seeds of its own, so that together they see more graphs."""
    if "TEST_SEED" in os.environ:
        return pytest.mark.parametrize("seed", [int(os.environ["TEST_SEED"])])
    values = [pytest.param(first + k, marks=() if k < quick else pytest.mark.slow) for k in range(total)]
    return pytest.mark.parametrize("seed", values)
