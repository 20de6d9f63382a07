import sys

import pytest


@pytest.fixture(scope="session", autouse=True)
def _ranks():
    yield
    if ranks := sys.modules.get("tests.runtime.ranks"):  # which needs PyTorch
        ranks.dismiss_ranks()
