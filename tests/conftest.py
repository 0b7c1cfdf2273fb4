import pytest


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    """No test reads or fills the user's cache, in this process or in one that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("FUSEWRIGHT_CACHE_MB", raising=False)
        yield


def pytest_addoption(parser):
    parser.addoption("--random-graphs", type=int, default=60, help="how many seeded graphs to optimize")
