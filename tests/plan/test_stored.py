"""Files of version 1, which every later release must read. Never write them again: add new ones.

graph-1 is an imported module with a tied weight, a buffer, a constant and an op without a rule, and
plan-1 is its training step under layout-1. The other plans, all saved by release 7feb0df, have ops
without a rule, a package's own ops, and fewer key/value heads than devices (alone, and in a Llama).
"""

import json
from pathlib import Path

import pytest

from shardwise import Mesh
from shardwise.cli import main
from shardwise.plan import Graph, Layout, Plan, make_plan
from shardwise.plan.report import html_report, text_report
from tests.plan.helpers import assert_runs_as_on_one_device

STORED = Path(__file__).with_name("stored")


def assert_contains(new, old):
    """A later version may add keys, but may lose or change nothing else."""
    if isinstance(old, dict):
        for key in old.keys() - {"version"}:
            assert_contains(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_contains(*pair)
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old)


def assert_opens_whole(path, folder, registry=None):
    plan, stored = Plan.load(path, registry=registry), json.loads(path.read_text())
    assert {name: str(spec) for name, spec in plan.specs.items()} == stored["specs"]
    assert plan.memory.peak == stored["memory"]["peak"]
    for number, collective in enumerate(stored["collectives"]):
        assert collective["kind"] in plan.why(number)
    for name in list(plan.specs)[-40:]:
        assert stored["specs"][name] in plan.why(name)
    for report in text_report(plan), html_report(plan):
        assert all(each["kind"] in report for each in stored["collectives"])
    plan.save(folder / "again.json")
    assert_contains(json.loads((folder / "again.json").read_text()), stored)
    return plan


@pytest.mark.parametrize("path", sorted(STORED.glob("plan-*.json")), ids=lambda path: path.stem)
def test_a_stored_plan_opens_whole(path, tmp_path):
    assert_opens_whole(path, tmp_path)


def test_the_command_reports_a_stored_plan_as_it_was_saved(tmp_path, capsys):
    path = STORED / "plan-1-own-ops.json"
    assert main(["plan", str(path), "--json", str(tmp_path / "again.json")]) == 0
    assert capsys.readouterr().out == text_report(Plan.load(path)) + "\n"
    assert_contains(*(json.loads(each.read_text()) for each in (tmp_path / "again.json", path)))
    assert main(["plan", str(path), "--why", "head.scores"]) == 0
    assert "out: f32[4@dp, 8@tp]" in capsys.readouterr().out
    assert main(["plan", str(path), "--train"]) == 2
    assert "which --train cannot change; give a mesh" in capsys.readouterr().err


def test_the_command_plans_a_stored_plans_graph_again(capsys):
    assert main(["plan", str(STORED / "plan-1-grouped-heads.json"), "--mesh", "tp=8"]) == 0
    assert "grouped heads, forward pass on tp=8" in capsys.readouterr().out


def test_the_stored_graph_opens_whole(tmp_path):
    name = "graph-1.json"
    Graph.load(STORED / name).save(tmp_path / name)
    assert_contains(*(json.loads((folder / name).read_text()) for folder in (tmp_path, STORED)))


@pytest.mark.parametrize("name", ["grouped-heads", "llama"])
def test_a_stored_plans_graph_can_be_planned_again(name):
    stored = Plan.load(STORED / f"plan-1-{name}.json")
    layout = Layout(tensors={name: stored.specs[name].dims for name in stored.causes})
    plan = make_plan(stored.graph, stored.mesh, layout, train=True)
    assert assert_runs_as_on_one_device(plan).gradients.keys() == stored.gradients.keys()


def test_the_stored_plan_still_runs():
    np = pytest.importorskip("numpy")
    plan = Plan.load(STORED / "plan-1.json")
    outcome = assert_runs_as_on_one_device(plan, opaque=lambda _, x: [np.i0(x["inputs"][0])])
    assert (len(outcome.outputs), len(outcome.gradients), list(outcome.updates)) == (
        3,
        6,
        ["steps"],
    )


def test_the_stored_layout_means_the_same():
    pytest.importorskip("yaml")
    graph, layout = Graph.load(STORED / "graph-1.json"), Layout.load(STORED / "layout-1.yaml")
    plan = make_plan(graph, Mesh(dp=2, tp=2), layout)
    assert {name: str(plan.specs[name]) for name in plan.causes} == {
        "tokens": "i64[2@dp, 4]",
        "embed.weight": "f32[6, 4]",
        "layers.0.norm.weight": "f32[4]",
        "layers.0.qkv.weight": "f32[24@(3,tp), 4]",
        "layers.0.down.weight": "f32[4@dp, 8@tp]",
        "layers.0.down.linear_v2": "f32[2@dp, 4@tp, 4]",
    }
    assert str(plan.specs[plan.outputs["logits"]]) == "f32[2@dp, 4, 6]"
