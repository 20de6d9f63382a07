import pytest

from tests.generator.project import REPOSITORY, Project, python


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return Project(tmp_path)


@pytest.fixture(scope="session")
def mypy(tmp_path_factory):
    """`mypy --strict` as a user runs it, with one cache for all tests."""
    cache = tmp_path_factory.mktemp("mypy")
    # Reading the frameworks' own sources would take most of the time.
    config = cache / "mypy.ini"
    config.write_text("[mypy]\n[mypy-torch.*,jax.*]\nfollow_imports = skip\n")

    def run(*paths, cwd):
        options = ["--strict", "--config-file", config, "--follow-imports=silent"]
        arguments = ["-m", "mypy", *options, "--cache-dir", cache, *paths]
        return python(*arguments, cwd=cwd, MYPYPATH=str(REPOSITORY), PYTHONPATH="")

    return run
