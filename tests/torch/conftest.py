import warnings
from importlib.util import find_spec

import pytest

import glasswork as gw
from tests.support.tools import missing


def pytest_ignore_collect(config):
    """All of these tests are slow, and so is the import of PyTorch that collecting them takes."""
    return config.option.markexpr == "not slow" or None


def pytest_collect_file():
    """`make test-gpu` collects them, and may not have PyTorch."""
    if not find_spec("torch"):
        missing("needs PyTorch, from the extra `test-torch`")


@pytest.fixture(autouse=True)
def fresh_compiler():
    """An operator that is left to PyTorch fails the test, unless that expects the warning."""
    import torch

    from glasswork.torch import partition

    torch.compiler.reset()
    torch.manual_seed(0)
    partition._warned_of.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", gw.GlassworkWarning)
        yield
    assert [str(each.message) for each in caught if each.category is gw.GlassworkWarning] == []
