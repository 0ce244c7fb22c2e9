import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.runtime.cache import Cache
from glasswork.runtime.options import resolve
from glasswork.tuner.bench import Bench
from glasswork.tuner.progress import Progress


@pytest.fixture(scope="module")
def bench():
    with Bench(find_target("native"), 2, 1 << 16, Cache(resolve({}).cache_folder()), Progress()) as bench:
        yield bench
