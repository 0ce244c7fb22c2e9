"""Seeds for random tests: a few in `make test`, and all in `make test-all`."""

import pytest


def seeds(first, quick, total):
    """Each test has seeds of its own, so that together they see more graphs."""
    values = [pytest.param(first + k, marks=() if k < quick else pytest.mark.slow) for k in range(total)]
    return pytest.mark.parametrize("seed", values)
