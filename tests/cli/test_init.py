"""The custom-op page, followed from `init` to a verified rule."""

import os
import re
import shutil
import subprocess

import pytest

from tests.generator.project import REPOSITORY, python

PAGE = (REPOSITORY / "docs" / "custom-ops.md").read_text(encoding="utf-8")

needs_make = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.fixture
def started(tmp_path):
    directory = tmp_path / "my kernels"
    assert python("-m", "shardwise", "init", directory).returncode == 0
    return directory


def make(directory, *targets):
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), "PYTHONDONTWRITEBYTECODE": "1"}
    for inherited in ("PYTHON", "MAKEFLAGS"):  # from the `make test` that runs this
        environment.pop(inherited, None)
    command = ["make", *targets]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@needs_make
def test_project_works_as_it_is_and_with_the_pages_second_op(started):
    assert make(started, "check").returncode == 0
    additions = re.findall(r"^```\w+\n# add to (\S+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    assert len(additions) == 3
    for name, text in additions:
        with (started / name).open("a", encoding="utf-8") as file:
            file.write(f"\n{text}")
    assert make(started, "check").returncode != 0
    made = make(started)
    assert made.returncode == 0, made.stdout + made.stderr
    assert "5 ops: 5 with a rule" in made.stdout


@needs_make
def test_wrong_rule_is_caught(started):
    rules = started / "custom_rules.py"
    # Of another length, or Python may take the bytecode of the same second for current.
    rules.write_text(rules.read_text().replace('"sum"', '"prod"'))
    made = make(started, "verify", "HAS_TORCH=")
    assert made.returncode != 0
    assert "shardwise verify weighted_sum" in made.stdout


def test_page_shows_the_rule_that_init_writes(started):
    assert (started / "custom_rules.py").read_text().split('"""\n\n')[1] in PAGE


def test_nothing_is_replaced(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    ran = python("-m", "shardwise", "init", tmp_path)
    assert ran.returncode == 2
    assert "not to replace" in ran.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
