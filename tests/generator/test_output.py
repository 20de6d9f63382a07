"""Writing and checking a package: nothing of the user's is lost, and nothing is left half done."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from generator.emit import formatting
from shardwise.scratch import scratch_folder
from tests.generator.project import REPOSITORY, SCALED, entry, python

MORE = SCALED + entry("extra", rule="n -> n")


def everything(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_second_run_touches_nothing(project):
    project.generate(SCALED)
    before = everything(project.root)
    assert project.generate().changed == ()
    assert project.generate(check=True).diff == ""
    assert everything(project.root) == before


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda project: project.yaml.write_text(MORE), "+def extra("),
        (lambda project: (project.out / "ops.py").write_text("broken(\n"), "-broken("),
        (lambda project: (project.out / "ops.py").write_bytes(b"\xff"), "+def scaled("),
        (lambda project: (project.out / "reverse.py").unlink(), "reverse.py is missing"),
        (lambda project: (project.out / ".shardwise.json").write_text("<<<<"), "-<<<<"),
        (lambda project: shutil.rmtree(project.out), "ops.py is missing"),
    ],
)
def test_check_shows_the_difference_and_generating_mends_it(project, spoil, words):
    project.generate(SCALED)
    spoil(project)
    before = everything(project.root)
    assert words in project.generate(check=True).diff
    assert everything(project.root) == before
    project.generate()
    assert project.generate(check=True).diff == ""


def test_stray_file_is_kept_and_fails_the_check(project):
    project.generate(SCALED)
    shutil.copy(project.out / "ops.py", project.out / "mine.py")
    assert "mine.py: warning" in project.generate(MORE).warnings[-1]
    assert (project.out / "mine.py").exists()
    assert "mine.py is a stray file" in project.generate(check=True).diff


@pytest.mark.parametrize("name", ["ops.py", "__init__.py"])
def test_users_file_is_not_replaced(project, name):
    project.out.mkdir()
    (project.out / name).write_text("mine = 1\n")
    assert f"{name} was not written by shardwise" in project.errors(SCALED)
    assert project.files() == {name: b"mine = 1\n"}


def test_manifest_cannot_reach_outside_the_package(project):
    project.generate(SCALED)
    (project.out / ".shardwise.json").write_text('{"version": 1, "files": ["../ops.yaml"]}')
    project.generate()
    assert project.yaml.exists()


def test_package_of_a_newer_version_is_left_alone(project):
    project.generate(SCALED)
    (project.out / ".shardwise.json").write_text('{"version": 2}')
    assert "a newer shardwise wrote this package" in project.errors(MORE)


def test_faulty_input_leaves_the_old_package(project):
    project.generate(SCALED)
    before = project.files()
    project.errors(MORE + entry(rule="Unheard"))
    assert project.files() == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("step", range(4))
def test_interruption_at_any_file_leaves_the_old_package(project, monkeypatch, failure, step):
    project.generate(SCALED)
    before, steps, replace = project.files(), iter(range(99)), os.replace

    def failing(source, target):
        if next(steps) == step:
            raise failure
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(failure):
        project.generate(MORE + entry(args="(Tensor z)"))
    assert project.files() == before
    assert project.generate(SCALED, check=True).diff == ""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_termination_waits_until_every_file_is_in_place(project):
    project.generate(SCALED)
    project.yaml.write_text(MORE)
    script = (
        "import os, signal, sys, generator\n"
        "replace = os.replace\n"
        "os.replace = lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGTERM))\n"
        "generator.generate([sys.argv[1]], out=sys.argv[2])"
    )
    assert python("-c", script, project.yaml, project.out).returncode == -signal.SIGTERM
    assert project.generate(check=True).diff == ""


@pytest.mark.skipif(sys.platform == "win32", reason="needs file locks")
def test_what_a_killed_run_left_is_cleared_away(project):
    project.generate(SCALED)
    staging = project.out / ".shardwise-staging-1"
    (staging / "new").mkdir(parents=True)
    assert "left by a run that was killed" in project.generate(check=True).diff
    project.generate()
    assert not staging.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs file locks")
def test_the_staging_folder_of_a_live_run_is_left_alone(project):
    project.generate(SCALED)
    with scratch_folder(project.out) as staging:
        os.utime(staging, (1e9, 1e9))
        assert project.generate(check=True).diff == ""
        project.generate(MORE)
        assert staging.exists()


def test_edit_of_the_same_length_is_not_hidden_by_bytecode(project):
    script = f"from {project.out.name} import ops; print(ops.f.__defaults__)"
    for value in (1, 2):
        project.generate(entry(args=f"(Tensor x, int n = {value})"))
        os.utime(project.out / "ops.py", (1e9, 1e9))
        printed = python("-c", script, cwd=project.root, PYTHONDONTWRITEBYTECODE="").stdout
        assert printed == f"({value},)\n"


def test_edit_to_one_op_formats_only_that_op(project, monkeypatch):
    project.generate(MORE)
    formatted, black = [], formatting._black
    monkeypatch.setattr(formatting, "_black", lambda code: formatted.append(code) or black(code))
    project.generate(MORE.replace("1e-5", "1e-6"))
    assert [code.split("(")[0] for code in formatted] == ["def scaled", "scaled_op = Op"]


def test_damaged_cache_is_ignored(project):
    project.generate(SCALED)
    cache = project.out / "__pycache__" / "black.shardwise"
    cache.write_text(cache.read_text().replace("def scaled", "def spoilt"))
    assert project.generate(check=True).diff == ""


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_check_and_make_generate_in_a_checkout(tmp_path):
    for name in ("generator", "templates", "shardwise"):
        shutil.copytree(REPOSITORY / name, tmp_path / name)
    shutil.copy(REPOSITORY / "Makefile", tmp_path)
    with (tmp_path / "shardwise" / "rules" / "__init__.py").open("a") as rules:
        rules.write("KERNELS = KernelTable([])\n")  # these ops would leave them all unused
    meant = SCALED.replace("  backward :", "  replicated : true\n  backward :")
    (tmp_path / "ops.yaml").write_text(meant)
    (tmp_path / "backward.yaml").write_text("")
    (tmp_path / "aten.yaml").write_text(entry("aten_plain", rule="n -> n"))
    for rules in (tmp_path / "shardwise" / "rules" / "aten").glob("[a-z]*.py"):
        rules.unlink()

    def make(target):
        ready = ["VENV=env", "--old-file=env/.has-generate", f"RUN={sys.executable}"]
        return subprocess.run(
            ["make", target, *ready], cwd=tmp_path, capture_output=True, text=True
        )

    assert make("generate").returncode == make("check").returncode == 0
    (tmp_path / "ops.yaml").write_text(SCALED)
    assert "error: without a rule" in make("check").stderr
    (tmp_path / "ops.yaml").write_text(meant + entry("extra", rule="n -> n"))
    stale = make("check")
    assert stale.returncode != 0
    assert "+def extra(" in stale.stdout
    assert make("generate").returncode == make("check").returncode == 0
    catalog = tmp_path / "docs" / "ops.md"
    assert "| `extra` | `n -> n` | yes |  |  |\n" in catalog.read_text()
    assert "| `scaled` | replicated default | no | `scaled_grad` |" in catalog.read_text()
    catalog.write_text("edited")
    assert make("check").returncode != 0
    assert catalog.read_text() == "edited"
    answer = python("-m", "shardwise", "infer", "extra", "[4@a]", "--mesh=a=2", cwd=tmp_path)
    assert "out: f32[4@a]" in answer.stdout
