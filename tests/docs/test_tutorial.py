"""The README's commands, and those of the tutorial on layouts, print what the pages show."""

import doctest
import shlex
import subprocess
import sys

import pytest

from shardwise.cli import main
from tests.docs.pages import ROOT, blocks

README, TUTORIAL = ROOT / "README.md", ROOT / "docs" / "first-layout.md"


def assert_prints(session, capsys):
    for turn in f"\n{session}".replace("\\\n", "").split("\n$ ")[1:]:
        command, shown = turn.split("\n", 1)
        assert main(shlex.split(command)[1:]) == 0
        printed = capsys.readouterr().out
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def test_the_readmes_rule(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    [(_, rule)] = blocks(README, "yaml")
    (tmp_path / "ops.yaml").write_text(rule)
    assert_prints(blocks(README, "console")[0][1], capsys)


def test_from_a_search_to_a_trainers_settings(tmp_path, monkeypatch, capsys):
    pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    for language, text in blocks(TUTORIAL, "sh", "console"):
        if language == "sh":
            subprocess.run(["sh", "-ec", text], check=True)
        else:
            assert_prints(text, capsys)

    # The README's search is the same one, so it need not run again.
    config = "llama-70b/config.json"
    assert (ROOT / "examples" / config).read_text() == (tmp_path / config).read_text()
    search = blocks(README, "console")[1][1].replace("examples/", "")
    assert blocks(TUTORIAL, "console")[0][1].startswith(search)
