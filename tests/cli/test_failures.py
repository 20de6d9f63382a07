"""Commands that cannot write, or are killed: they name the file, and leave nothing for good."""

import os
import select
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest

from shardwise.scratch import scratch_folder
from tests.generator.project import REPOSITORY, SCALED
from tests.report.stack import stack

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /dev/full")

GENERATE = "generate --ops ops.yaml --out out"
PLAN = "plan graph.json --mesh dp=2"
SMALL_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))"


def signal_at_rename(name, skip=0):
    return (
        f"turns, replace = iter(range(99)), os.replace\n"
        "os.replace = lambda *paths: (\n"
        f"    next(turns) == {skip} and signal.raise_signal(signal.{name}), replace(*paths))"
    )


@pytest.fixture
def start(tmp_path):
    (tmp_path / "ops.yaml").write_text(SCALED)
    stack().save(tmp_path / "graph.json")
    (tmp_path / "tmp").mkdir()
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY), "TMPDIR": str(tmp_path / "tmp")}
    started = []

    def start(line, before="", **options):
        script = (
            "import os, signal, sys; from shardwise.cli import main\n"
            # A background job starts with SIGINT ignored.
            "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
            f"{before}\nsys.exit(main())"
        )
        command = [sys.executable, "-B", "-c", script, *line.split()]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def run(start):
    def run(*args, **options):
        process = start(*args, **options)
        out, error = process.communicate(timeout=120)
        return process.returncode, (out or "") + error

    return run


def leftovers(folder):
    return [*folder.rglob(".shardwise-*"), *folder.glob("tmp/pymp-*"), *folder.glob("tmp/tmp*")]


@pytest.mark.parametrize(
    ("line", "file"),
    [(GENERATE, "out/"), ("init new", "new/"), (f"{PLAN} --json p.json", "p.json")],
)
def test_a_failed_write_names_its_file(run, tmp_path, line, file):
    status, printed = run(line, SMALL_FILES)
    assert status == 2
    assert f"error: {file}" in printed and "File too large" in printed
    assert not leftovers(tmp_path)


@pytest.mark.parametrize(
    ("line", "file"), [("ops", "standard output"), (f"{PLAN} --json /dev/full", "/dev/full")]
)
def test_a_full_device_is_named(run, line, file):
    with open("/dev/full", "w") as full:
        status, printed = run(line, stdout=full)
    assert (status, printed.split("error: ")[1]) == (2, f"{file}: No space left on device\n")


@pytest.mark.parametrize("line", [GENERATE, f"{PLAN} --json p.json"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_leaves_nothing(run, tmp_path, line, name):
    assert run(line, signal_at_rename(name)) == (128 + signal.Signals[name], "")
    assert not leftovers(tmp_path)


@pytest.mark.parametrize("line", [f"{PLAN} --json p.json", "init new"])
def test_the_next_run_clears_away_what_a_killed_one_left(run, tmp_path, line):
    assert run(line, signal_at_rename("SIGKILL", skip="init" in line))[0] == -signal.SIGKILL
    assert leftovers(tmp_path)
    assert run(line)[0] == 0
    assert not leftovers(tmp_path)


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_run_that_is_ended_leaves_no_file_and_no_process(start, tmp_path_factory, name):
    temporary = tmp_path_factory.mktemp("t")  # short, since it holds a socket
    (temporary / "tmp").mkdir()
    before = (
        f"os.environ['TMPDIR'] = {str(temporary / 'tmp')!r}\n"
        "from shardwise.torch import launch\n"
        f"launch._answers = lambda ranks: signal.raise_signal(signal.{name})"
    )
    process = start("run graph.json --mesh dp=1", before)
    process.communicate(timeout=120)  # until every process that has its pipes is gone
    assert process.returncode == (143 if name == "SIGTERM" else -signal.SIGKILL)
    assert not leftovers(temporary)


def test_only_the_temporary_folders_of_killed_runs_are_removed(tmp_path, monkeypatch):
    launch = pytest.importorskip("shardwise.torch.launch")
    monkeypatch.setattr(launch, "gettempdir", lambda: tmp_path)
    for folder in "pymp-killed/.shardwise-staging-1", "pymp-alive", "pymp-of-another-program":
        (tmp_path / folder).mkdir(parents=True)
    with scratch_folder(tmp_path / "pymp-alive"):
        launch._remove_folders_of_killed_runs()
    assert sorted(os.listdir(tmp_path)) == ["pymp-alive", "pymp-of-another-program"]


@pytest.mark.skipif(not find_spec("numpy"), reason="needs numpy")
def test_the_workers_of_a_killed_verify_end(start):
    before = (
        "from shardwise.cli import verify\n"
        "verify._progress = lambda total: lambda report: signal.raise_signal(signal.SIGKILL)"
    )
    process = start("verify relu tanh exp --jobs 2", before)
    assert process.wait(120) == -signal.SIGKILL
    assert select.select([process.stdout], [], [], 30)[0], "a worker still has the pipe open"
