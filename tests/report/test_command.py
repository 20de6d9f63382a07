"""`shardwise plan`, on a saved graph."""

import json
import subprocess
import sys
from pathlib import Path
from threading import Event

import pytest

from shardwise import ShardingError
from shardwise.cli import main
from shardwise.cli.progress import progress
from shardwise.plan import Plan
from tests.report.stack import LAYOUT, stack

pytest.importorskip("yaml")

USUAL = "graph.json --mesh dp=2,tp=4 --layout layout.yaml"


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stack().save("graph.json")
    Path("layout.yaml").write_text(LAYOUT)
    return lambda line: (main(["plan", *line.split()]), *capsys.readouterr())


def test_it_prints_the_report_and_writes_the_files(plan):
    status, out, _ = plan(
        f"{USUAL} --train --optimizer sgd --json p.json --html p.html --latency 0"
    )
    assert status == 0
    assert "layers.1-3 (3 layers), each:" in out
    collectives = json.loads(Path("p.json").read_text())["collectives"]
    on_tp = [each["phase"] for each in collectives if each["mesh_axes"] == ["tp"]]
    assert on_tp == ["forward"] * 4 + ["backward"] * 3
    saved = Plan.load("p.json")
    assert (saved.memory.optimizer, saved.links["tp"].latency) == (0, 0)
    assert Path("p.html").read_text(encoding="utf-8").startswith("<!doctype html>")


def test_several_meshes_are_compared_and_each_has_its_file(plan):
    status, out, _ = plan(f"{USUAL} --mesh dp=1,tp=8 --json p.json")
    assert (status, out.splitlines()[0]) == (0, "stack, forward pass on 2 meshes")
    assert str(Plan.load("p.dp=1,tp=8.json").mesh) == "dp=1,tp=8"
    assert str(Plan.load("p.dp=2,tp=4.json").mesh) == "dp=2,tp=4"


def test_several_layouts_are_compared_and_each_has_its_file(plan):
    status, out, _ = plan(f"{USUAL} --layout data-parallel --json p.json")
    assert status == 0
    assert ["layout", "layout.yaml", "data-parallel"] in map(str.split, out.splitlines())
    assert Plan.load("p.layout.json").collectives
    assert not Plan.load("p.data-parallel.json").collectives


@pytest.mark.parametrize("option", ["--json", "--html", "--save-graph"])
def test_a_dash_is_standard_output(plan, option):
    plan(f"{USUAL} {option} file")
    assert plan(f"{USUAL} {option} -") == (0, Path("file").read_text(encoding="utf-8"), "")
    assert not Path("-").exists()


@pytest.mark.parametrize("text", ["8k", "8K", "8,192", "8_192", "8192"])
def test_counts_sizes_and_optimizers_as_people_type_them(plan, text):
    assert "seq cannot be 8192" in plan(f"{USUAL} --seq {text}")[2]
    assert plan(f"{USUAL} --train --optimizer AdamW --device-memory 80gb")[0] == 0


def test_the_number_in_the_report_is_what_why_takes(plan):
    row = next(line for line in plan(f"{USUAL} --train")[1].splitlines() if " activation g" in line)
    status, out, _ = plan(f"{USUAL} --train --why {row.split()[-1]}")
    assert status == 0
    assert "all_reduce over tp, 1 KiB, backward, in layers.1" in out
    assert "layout.yaml:5" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("graph.json", "give a mesh"),
        ("graph.json --mesh 2x4", "write it like dp=2,tp=4"),
        ("missing.json --mesh dp=2", "missing.json: there is no such file"),
        ("./a/b --mesh dp=2", "./a/b: there is no such file"),
        ("layout.yaml --mesh dp=2", "layout.yaml: this is not a model"),
        ("graph.json --mesh dp=2 --layout tensor-paralel", "tensor-parallel"),
        ("graph.json --mesh dp=2 --layout hf", "no tensor-parallel plan"),
        ("graph.json --mesh dp=2 --layout layout.yaml", "'tp'"),
        (f"{USUAL} --batch 16", "exported with batch 8"),
        (f"{USUAL} --bandwidth tq=1GB/s", "'tq' is not one of the mesh's axes"),
        (f"{USUAL} --device-memory 80", "give a number and its unit"),
        (f"{USUAL} --why layers.0.upp --json p.json", "layers.0.up"),
        (f"{USUAL} --json graph.json", "would replace an input"),
        (f"{USUAL} --json p --html ./p", "would replace another output"),
        (f"{USUAL} --json p.json --html nowhere/p.html", "its folder does not exist"),
        (f"{USUAL} --json - --html -", "takes one thing"),
        (f"{USUAL} --json - --mesh dp=1,tp=8", "takes one thing"),
        (f"{USUAL} --html .", "this is a folder"),
        (f"{USUAL} --json plans/", "this is a folder"),
        (f"{USUAL} --bandwidth 400Gbit", "for a rate, write Gbit/s"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(plan, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, error = plan(line)
    assert (status, out) == (2, "")
    assert message in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("form", "cause"),
    [("```json\n{}\n```", "Markdown fence"), ("// a\n{}", "comment"), ("", "empty")],
)
def test_a_file_that_was_copied_badly_is_refused_with_the_cause(plan, form, cause):
    Path("copy.json").write_text(form.format(Path("graph.json").read_text()))
    assert cause in plan("copy.json --mesh dp=2")[2]
    with pytest.raises(ShardingError, match=cause):
        Plan.load("copy.json")


def test_a_layout_as_people_write_it(plan):
    Path("layout.yaml").write_text("version: 1.0\ninputs: {'*': Replicated}")
    assert plan(USUAL)[0] == 0
    Path("layout.yaml").write_text(f"```yaml\n{LAYOUT}```")
    assert "Markdown fence" in plan(USUAL)[2]
    Path("layout.yaml").write_text("version: 1\ninputs:\n\t'*': replicated")
    assert "not tabs" in plan(USUAL)[2]


@pytest.mark.parametrize(
    ("rest", "cause"), [("}", "comma"), ('"a": [1, ]}', "comma"), ('// b\n"a": 1}', "comments")]
)
def test_broken_json_is_blamed_on_its_line(plan, rest, cause):
    Path("config.json").write_text('{\n"model_type": "llama",\n' + rest)
    error = plan("config.json --mesh dp=2")[2]
    assert "this is not JSON" in error and cause in error
    assert "config.json:3:" in error or sys.version_info >= (3, 13)  # which points at the comma


def test_a_saved_graph_needs_no_extra_and_a_config_names_its_extra(plan, tmp_path):
    absent = dict.fromkeys(["torch", "transformers", "numpy", "yaml"])
    script = f"import sys; sys.modules.update({absent}); from shardwise.cli import main; main()"
    Path("config.json").write_text('{"model_type": "llama"}')

    def run(model):
        command = [sys.executable, "-c", script, "plan", tmp_path / model, "--mesh=dp=2"]
        return subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True
        )

    assert "Memory per device" in run("graph.json").stdout
    assert 'pip install "shardwise[hf]"' in run("config.json").stderr


def test_a_long_step_shows_progress(monkeypatch):
    shown, written = Event(), []

    class Log:
        def write(self, text):
            written.append(text)

        def flush(self):
            shown.set()

        def isatty(self):
            return False

    monkeypatch.setattr(sys, "stderr", Log())
    with progress("importing"):
        assert shown.wait(60)
    assert "".join(written) == "importing... 1 s\n"
