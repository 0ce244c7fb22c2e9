import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.engine.options import resolve
from glasswork.support.cache import Cache
from glasswork.tuner.measure.bench import Bench
from glasswork.tuner.progress import Progress
from glasswork.tuner.space.decisions import naive_tactic


@pytest.fixture(scope="module")
def bench():
    with Bench(find_target("native"), 2, 1 << 16, Cache(resolve({}).cache_folder()), Progress()) as bench:
        yield bench


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A folder with a tuning database of the test's own."""
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def poor_default(monkeypatch):
    """Makes the default tactic ten times too slow or more, so that no noise can hide what the tuner gains."""
    monkeypatch.setattr("glasswork.kernel.backends._default", lambda kernel, *_: naive_tactic(kernel))
    # With such a tactic, fusion gains so little that the greedy pass would undo it now and then.
    monkeypatch.setattr("glasswork.tuner.search.higher._MOST_VALUES", 0)
