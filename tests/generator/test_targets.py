"""`--target`: files that are written only when asked for."""

import pytest

from generator.emit.targets import EMITTERS
from generator.model import Selection
from shardwise.cli import main
from tests.generator.project import SCALED


@pytest.fixture
def templates(project):
    folder = project.root / "templates" / "targets"
    folder.mkdir(parents=True)
    (folder / "for_mine.txt.jinja").write_text("{{ functions | map(attribute='op.name') | list }}")
    return folder.parent


def test_target_is_written_checked_and_deleted_with_its_option(project, templates):
    project.generate(SCALED, templates=templates)
    plain = project.files()
    assert "for_mine.txt" not in plain
    options = {"templates": templates, "targets": ["mine"]}
    assert "for_mine.txt is missing" in project.generate(check=True, **options).diff
    project.generate(**options)
    assert project.files()["for_mine.txt"] == b"['scaled', 'scaled_grad']"
    assert not project.generate(check=True, **options).diff
    (project.out / "for_mine.txt").write_text("edited")
    assert "-edited" in project.generate(check=True, **options).diff
    assert "for_mine.txt" in project.generate(check=True).diff
    project.generate()
    assert project.files() == plain


def test_unknown_target_is_refused_before_anything_is_written(project, templates, capsys):
    project.yaml.write_text(SCALED)
    arguments = ["generate", "--ops", project.yaml, "--out", project.out, "--templates", templates]
    assert main([*map(str, arguments), "--target", "mine", "Mine"]) == 2
    assert "'Mine' is not a target. Did you mean 'mine'?" in capsys.readouterr().err
    assert not project.out.exists()
    assert main([*map(str, arguments), "--target", "mine", "--target", "mine"]) == 0
    assert "for_mine.txt" in project.files()


def test_any_template_reads_an_emitter_but_only_its_target_warns(project, templates, monkeypatch):
    selection = Selection(["scaled"], {"scaled_grad": "it is a gradient"})
    monkeypatch.setitem(EMITTERS, "mine", lambda package: selection)
    (templates / "list.txt.jinja").write_text("{{ targets.mine.ops }}")
    unasked = project.generate(SCALED, templates=templates).warnings
    assert project.files()["list.txt"] == b"['scaled']"
    asked = project.generate(templates=templates, targets=["mine"]).warnings
    assert set(asked) - set(unasked) == {
        "warning: the target mine leaves out scaled_grad: it is a gradient"
    }
