import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the user's own cache and options out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("GLASSWORK_")]:
            patch.delenv(name)
        patch.setenv("GLASSWORK_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
