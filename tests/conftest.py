"""How the tests are shared among the workers of `make test`."""

import gc
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
# Their tests share process groups, or imported models, across files.
WHOLE_FOLDERS = ("runtime",)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    """A file stays on one worker, so that what it caches is made once."""
    for item in items:
        path = item.path.relative_to(TESTS)
        group = path.parts[0] if path.parts[0] in WHOLE_FOLDERS else path.with_suffix("").as_posix()
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """Else every full collection of garbage walks all the objects of the frameworks."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def private_cache_folder(tmp_path_factory):
    """No test, and no command that one starts, may use the user's own cache of imports."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARDWISE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
