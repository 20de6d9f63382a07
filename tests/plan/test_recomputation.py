"""A plan that recomputes gives the same values, and holds less."""

from random import Random

import pytest

from shardwise import Mesh, ShardingError
from shardwise.plan import Compute, Graph, Layout, Plan, make_plan
from shardwise.plan.interpreter import Interpreter
from shardwise.plan.report import text_report
from tests.plan.helpers import assert_runs_as_on_one_device, kinds, mlp
from tests.plan.stacks import random_stack

TENSOR = Layout(parameters={"*.up.weight": [None, "tp"], "*.down.weight": ["tp", None]})


def saved_activations(plan):
    return {name for name in Interpreter(plan).saved if not name.endswith(("weight", "bias"))}


def test_full_recomputation_keeps_only_each_layers_input(tmp_path):
    graph = mlp(6)
    plain, full = (
        make_plan(graph, Mesh(tp=2), TENSOR, train=True, recompute=how) for how in ("none", "full")
    )
    assert saved_activations(full) == {"x", *[f"layers.{at}.add" for at in range(5)]}
    assert full.memory.activations < plain.memory.activations * 0.6
    assert kinds(full) == kinds(plain)  # no gradient reads a layer's last product
    assert "recomputation full" in text_report(full)
    assert "layers.0.up" in full.why(next(name for name in full.specs if "0.tanh#again" in name))
    full.save(tmp_path / "plan.json")
    loaded = Plan.load(tmp_path / "plan.json")
    assert (loaded.steps, loaded.releases) == (full.steps, full.releases)
    assert_runs_as_on_one_device(loaded)


def test_weights_in_shards_are_gathered_once_for_both_uses():
    plain, full = (
        make_plan(mlp(2), Mesh(dp=2), Layout.load("fully-sharded"), train=True, recompute=how)
        for how in ("none", "full")
    )
    gathered = [
        [each.tensor.partition("#")[0] for each in plan.collectives if each.kind == "all_gather"]
        for plan in (plain, full)
    ]
    assert [own.count("layers.0.up.weight") for own in gathered] == [2, 2]
    assert_runs_as_on_one_device(full)


@pytest.mark.parametrize("seed", range(8))
def test_any_regions_give_the_same_values(seed):
    (graph, mesh, layout), rng = random_stack(seed), Random(seed)
    regions = graph.metadata["checkpoints"] = [[], [], []]
    for node in graph.nodes:
        rng.choice([*regions, regions[0], []]).append(node.name)
    plan = make_plan(graph, mesh, layout, train=True)
    assert any(name.endswith("#again") for name in plan.specs)
    graph.metadata.clear()  # so that the one device recomputes nothing
    assert_runs_as_on_one_device(plan)


def test_only_a_checkpoints_own_nodes_run_again():
    graph = mlp(3)
    graph.metadata["checkpoints"] = [[n.name for n in graph.nodes if "layers.1" in n.module]]
    plan = make_plan(graph, Mesh(tp=2), TENSOR, train=True)
    assert "recomputation the model's own" in text_report(plan)
    steps = plan.steps
    again = [s for s in steps if isinstance(s, Compute) and (s.phase, s.op) == ("backward", "tanh")]
    assert [step.module for step in again] == ["layers.1"]


def test_what_cannot_be_recomputed_is_refused():
    graph = Graph("flat")
    graph.output(graph.call("tanh", graph.input("x", (2,), trainable=True)))
    for how, cause in ("full", "no numbered layers"), ("selective", "'none' or 'full'"):
        with pytest.raises(ShardingError, match=cause):
            make_plan(graph, Mesh(x=1), train=True, recompute=how)
    graph.metadata["checkpoints"] = [3]
    with pytest.raises(ShardingError, match="lists of nodes' names"):
        make_plan(graph, Mesh(x=1), train=True)
