"""A package that release 7feb0df generated, with its sources. Never write `stored/` again."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

from shardwise import Mesh
from shardwise.cli import main
from shardwise.plan import Plan

STORED = Path(__file__).with_name("stored")
MESH = Mesh(dp=2, tp=2)


@pytest.fixture
def package(monkeypatch):
    monkeypatch.syspath_prepend(STORED)
    yield lambda name: import_module(f"stored_ops.{name}")
    for name in [name for name in sys.modules if name.startswith("stored_")]:
        del sys.modules[name]


def texts(tensors):
    return " ".join(map(str, tensors))


@pytest.mark.parametrize(
    ("op", "given", "outputs"),
    [
        ("weighted_sum", ["[4@dp, 6@tp]", "[6]"], "f32[4@dp]{tp:sum}"),
        ("weighted_sum_grad", ["[4@dp, 6@tp]", "[6]", "[4]"], "f32[4@dp, 6@tp] f32[6@tp]{dp:sum}"),
        ("scores", ["[4@dp, 6@tp]", "[8, 6]"], "f32[4@dp, 8]{tp:sum}"),
        (
            "scores_grad",
            ["[4@dp, 6]", "[8@tp, 6]", "[4, 8]"],
            "f32[4@dp, 6]{tp:sum} f32[8@tp, 6]{dp:sum}",
        ),
        ("whitened", ["[6@tp]", "[4@dp, 6]"], "f32[4, 6]"),
    ],
)
def test_its_ops_answer(op, given, outputs, package):
    assert texts(getattr(package("ops"), op)(*map(MESH.parse, given)).outputs) == outputs


def test_its_lists_defaults_and_reverse_work(package):
    ops, x = package("ops"), MESH.parse("[4@dp, 6@tp]")
    assert str(ops.joined([x, x], axis=1).outputs.out) == "f32[4@dp, 12]"
    with pytest.raises(TypeError, match="x is missing"):
        ops.whitened()
    whole = x.replicated()
    result = package("reverse").scores(whole, whole, out=MESH.parse("[4@dp, 4@tp]"))
    assert texts(result.inputs) == "f32[4@dp, 6] f32[4@tp, 6]"
    assert package("registry").get("scores").backward.name == "scores_grad"


def test_the_command_line_takes_it(package, capsys):
    words = ["infer", "scores", "[4@dp,6]", "[8@tp,6]", "--mesh", "dp=2,tp=2"]
    assert main([*words, "--package", str(STORED / "stored_ops")]) == 0
    assert "out: f32[4@dp, 8@tp]" in capsys.readouterr().out


def test_a_plan_of_its_ops_is_answered_by_its_rules(package):
    path = STORED.parents[1] / "plan" / "stored" / "plan-1-own-ops.json"
    plan = Plan.load(path, registry=package("registry").OPS)
    assert plan.steps[0].result.local(0).op == "scores"
    assert "the rule WeightedSumInferSpmd" in plan.why("head.weighted_sum")


def test_its_yaml_still_generates(package, tmp_path):
    pytest.importorskip("jinja2")
    from shardwise.generator import generate

    sources = [STORED / "ops.yaml"], [STORED / "backward.yaml"]
    generate(*sources, out=tmp_path / "again", rules=["stored_rules"])
    text = (tmp_path / "again" / "ops.py").read_text(encoding="utf-8")
    assert all(f"def {name}(" in text for name in package("ops").__all__)
