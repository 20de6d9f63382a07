"""Files of version 1, which every later release must read. Never write them again: add new ones.

The graph is an imported module with a tied weight, a buffer, a constant and an op without a rule.
The plan is its training step under the layout.
"""

import json
from pathlib import Path

import pytest

from shardwise import Mesh
from shardwise.plan import Graph, Layout, Plan, make_plan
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


@pytest.mark.parametrize(("kind", "name"), [(Graph, "graph-1.json"), (Plan, "plan-1.json")])
def test_a_stored_file_loads_whole(kind, name, tmp_path):
    kind.load(STORED / name).save(tmp_path / name)
    assert_contains(*(json.loads((folder / name).read_text()) for folder in (tmp_path, STORED)))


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
