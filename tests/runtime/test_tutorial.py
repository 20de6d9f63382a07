"""The script with which the tutorial on layouts ends."""

import subprocess
from contextlib import chdir

import pytest

from tests.docs.pages import BLOCK, ROOT, blocks

pytest.importorskip("torch", minversion="2.13")
pytest.importorskip("transformers")
from tests.runtime.ranks import on_ranks

PAGE = ROOT / "docs" / "first-layout.md"


def losses_of(script, folder):
    namespace = {"__name__": "example"}
    with chdir(folder):
        exec(compile(script, PAGE.name, "exec"), namespace)
    return namespace["losses"]


def test_a_searched_layout_trains(tmp_path):
    subprocess.run(["sh", "-ec", blocks(PAGE, "sh")[-1][1]], cwd=tmp_path, check=True)
    *_, script = BLOCK.findall(PAGE.read_text(encoding="utf-8"))[-1]
    for first, second, third in on_ranks(4, losses_of, script, tmp_path):
        assert first > second > third
