"""`--target`: files that are written only when asked for."""

import pytest

from generator.emit.targets import EMITTERS
from generator.model import Selection
from shardwise.cli import main
from tests.generator.project import SCALED, entry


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


def test_dtensor_and_jax_name_the_ops_that_they_leave_out(project):
    text = entry("bound", more="torch_op : mine::bound") + entry("made", args="(int size)")
    assert project.generate(text, targets=["jax", "dtensor"]).warnings[-2:] == (
        "warning: the target dtensor leaves out made: "
        "DTensor knows an op by its operator, so give each a torch_op",
        "warning: the target jax leaves out made: "
        "only an op that takes and gives tensors can be partitioned",
    )
    assert b"registry.bound_op,  # mine::bound" in project.files()["for_dtensor.py"]
    assert b'__all__ = ["bound"]' in project.files()["for_jax.py"]


def test_dtensor_and_jax_files_are_typed_whatever_the_ops_are_called(project, mypy):
    names = ["registry", "partitioned", "Kernel", "kernel", "dtensor"]
    text = "".join(entry(name, more=f"torch_op : mine::{name}") for name in names)
    project.generate(text, targets=["jax", "dtensor"])
    checked = mypy(project.out, cwd=project.root)
    assert checked.returncode == 0, checked.stdout
