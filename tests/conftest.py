import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("POCL_DEVICES", "pthread pthread")  # Copies between GPUs need two.
os.environ["PYOPENCL_NO_CACHE"] = "1"  # It would write to the user's own folder of caches.


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: uses the `gpu` fixture, so `make test-gpu` runs it on cuda")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker("gpu")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the user's own cache and options out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("GLASSWORK_")]:
            patch.delenv(name)
        patch.setenv("GLASSWORK_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl"))))
        yield


@pytest.fixture(scope="session")
def gpu(private_cache):
    """The name of the GPU under test, such as "opencl:0"."""
    from tests.support.gpus import require_gpus

    return require_gpus()[0]


@pytest.fixture(scope="session")
def other_gpu(gpu):
    """A second of the same kind. Only PoCL is sure to have one."""
    from tests.support.gpus import KIND, require_gpus, working_gpus

    if KIND != "opencl" and len(working_gpus(KIND)[0]) < 2:
        pytest.skip(f"needs two {KIND} devices")
    return require_gpus(2)[1]
