"""The examples and links in the docs."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from shardwise import registry
from shardwise.cli import main
from tests.docs.pages import BLOCK, PAGES, ROOT, blocks

FRAMEWORKS = re.compile(
    r"(?:import|from) (?:shardwise\.)?(torch|dtensor|jax|paddle|transformers)\b"
)


def pages_with(*languages):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, *languages)]


# Its Python blocks belong in the source tree, where another test puts them.
ADDING = ROOT / "docs" / "adding-an-op.md"


@pytest.mark.parametrize("page", [p for p in pages_with("python", "pycon") if p.id != ADDING.name])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, text in blocks(page, "python", "pycon"):
        for framework in FRAMEWORKS.findall(text):
            pytest.importorskip("torch" if framework == "dtensor" else framework)
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
            continue
        session = doctest.DocTestParser().get_doctest(text, namespace, page.name, page.name, 0)
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
        assert runner.run(session, clear_globs=False).failed == 0
        namespace.update(session.globs)


def test_infer_prints_what_the_docs_show(capsys):
    sessions = [text for page in PAGES for _, text in blocks(page, "console")]
    shown = [text.split("\n", 1) for text in sessions if text.startswith("$ shardwise infer")]
    assert shown
    for command, output in shown:
        assert main(shlex.split(command)[2:]) == 0
        assert capsys.readouterr().out == output


def test_adding_an_op_as_the_page_says(tmp_path):
    ignored = shutil.ignore_patterns(".*cache", ".git", ".venv", "tests")
    checkout = shutil.copytree(ROOT, tmp_path / "checkout", ignore=ignored)
    for _, text in blocks(ADDING, "yaml", "python"):
        path = checkout / text.split("\n")[0].removeprefix("# ")
        path.write_text(path.read_text(encoding="utf-8") + "\n" + text, encoding="utf-8")

    def run(*words):
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        command = [sys.executable, "-m", *words]
        return subprocess.run(
            command, cwd=checkout, env=environment, capture_output=True, text=True
        )

    assert run("generator", "--check").returncode == 1
    assert run("generator").returncode == 0
    assert run("generator", "--check").returncode == 0
    answer = run("shardwise", "infer", "outer", "[8@dp]", "[16@tp]", "--mesh", "dp=2,tp=4")
    assert "out: f32[8@dp, 16@tp]" in answer.stdout
    answer = run("shardwise", "infer", "aten_pinverse", "[8@dp,6@tp,3]", "--mesh", "dp=2,tp=2")
    assert "out: f32[8@dp, 3, 6]" in answer.stdout
    assert run("shardwise", "verify", "outer", "outer_grad").returncode == 0


def anchors(page):
    headings = re.findall(
        r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE
    )
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_readme_counts_the_ops():
    readme = " ".join(PAGES[0].read_text(encoding="utf-8").split())
    count, without = re.search(r"(\d+) built-in ops.*? All but (\w+) built-in", readme).groups()
    assert int(count) == len(registry.OPS)
    numbers = ["none", "one", "two", "three", "four", "five", "six"]
    assert numbers.index(without) == sum(op.is_default for op in registry.OPS)
