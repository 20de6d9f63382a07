import pytest


@pytest.fixture(autouse=True)
def seeded():
    pytest.importorskip("numpy")
    pytest.importorskip("torch").manual_seed(0)
