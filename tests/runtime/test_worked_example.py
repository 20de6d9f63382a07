"""The scripts of the page that takes one operator to every framework, in a new project."""

import re
import sys

import pytest

from tests.generator.project import REPOSITORY, python

torch = pytest.importorskip("torch")
from tests.runtime.ranks import on_ranks  # noqa: E402

PAGE = (REPOSITORY / "docs" / "one-rule.md").read_text(encoding="utf-8")


def block(heading):
    return re.search(rf"## {heading}\n.*?```\w+\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    assert python("-m", "shardwise", "init", folder).returncode == 0
    return folder


def test_the_page_shows_what_init_writes(project):
    assert block("The operator") in (project / "custom_kernels.py").read_text()
    assert block("The rule") in (project / "ops.yaml").read_text()
    function = re.search(r"phi::distributed::(\w+)", block("In Paddle"))[1]
    assert f"{function}(" in (project / "custom_ops" / "for_paddle.cc").read_text()


def run_script(folder, text):
    sys.path.insert(0, str(folder))
    exec(compile(text, "one-rule.md", "exec"), {"__name__": "example"})
    sys.path.remove(str(folder))


@pytest.mark.parametrize("heading", ["In a plan", "In DTensor"])
def test_the_scripts_for_ranks(project, heading):
    on_ranks(2, run_script, project, block(heading))


def test_the_script_for_jax(project):
    pytest.importorskip("jax")
    ran = python("-c", block("In JAX"), cwd=project)
    assert ran.returncode == 0, ran.stderr
