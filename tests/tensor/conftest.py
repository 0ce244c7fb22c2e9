import pytest

import glasswork as gw


@pytest.fixture(params=["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def sweep(request):
    """For tests of many cases, which would take too long to compile on every run."""
    with gw.options(device=request.param):
        yield


@pytest.fixture(params=["reference", "cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.slow])])
def device(request):
    name = request.getfixturevalue("gpu") if request.param == "gpu" else request.param
    with gw.options(device=name):
        yield name


@pytest.fixture
def plans(monkeypatch):
    """Gets an item for each plan that is made. Unlike `compile_count`, it is blind to the cache on disk."""
    from glasswork.tensor.lazy import compute
    from glasswork.tensor.lazy.plans import RecipePlan
    from glasswork.tensor.lazy.tape import TapeCache

    monkeypatch.setattr(compute, "_plans", TapeCache(256))  # Other tests may have made the same plans.
    made, make = [], RecipePlan.__init__

    def noting(self, *args, **keywords):
        made.append(None)
        make(self, *args, **keywords)

    monkeypatch.setattr(RecipePlan, "__init__", noting)
    return made
