"""Neither folding equal blocks nor evaluating without a plan ever changes an answer."""

import gc
from collections import Counter
from types import SimpleNamespace

import pytest

from shardwise import Mesh, ShardingError
from shardwise.plan import Graph, Layout, Planner, TrainingGraph, make_plan
from tests.plan.helpers import assert_folding_agrees, assert_runs_as_on_one_device, linear, mlp
from tests.plan.stacks import random_stack

SEEDS = range(60)
MESH = Mesh(dp=2, tp=2)
TENSOR_PARALLEL = {"*.up.weight": [None, "tp"], "*.down.weight": ["tp", None]}


def counts(training):
    """How many instances each block has, in order."""
    return list(Counter(block for _, block in training).values())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_stack_gives_the_same_plan_folded_and_unfolded(seed):
    assert_folding_agrees(*random_stack(seed), train=seed % 5 > 0)


def test_many_of_the_random_stacks_have_a_run_that_is_skipped():
    graphs = [TrainingGraph(random_stack(seed)[0], train=False) for seed in SEEDS]
    assert sum(any(len(run.instances) > 3 for run in graph.runs) for graph in graphs) > 20


@pytest.mark.parametrize("layer", [0, 1, 4, 7, 8])
@pytest.mark.parametrize(
    "sections",
    [
        lambda name: {"parameters": {f"{name}.up.weight": ["tp", None], **TENSOR_PARALLEL}},
        lambda name: {"modules": {name: {"output": ["dp", "tp", None]}}},
        lambda name: {"modules": {f"{name}.up": {"input": [None, None, "tp"]}}},
        lambda name: {"fully_shard": {f"{name}.*": "dp"}},
    ],
    ids=["parameter", "output", "input", "storage"],
)
def test_one_layer_may_have_a_layout_of_its_own(layer, sections):
    graph, usual = mlp(9), {"inputs": {"x": ["dp", "..."]}, "parameters": TENSOR_PARALLEL}
    plan = assert_folding_agrees(graph, MESH, Layout(**usual | sections(f"layers.{layer}")))
    assert plan.collectives != make_plan(graph, MESH, Layout(**usual), train=True).collectives


def stack(widths, masks=1, frozen=0):
    """A layer for each hidden width. The layers take turns among the masks."""
    graph = Graph()
    x = graph.input("x", (4, 8))
    windows = [graph.input(f"mask{at}", (4, 8)) for at in range(masks)]
    for at, width in enumerate(widths):
        name = f"layers.{at}"
        with graph.module(name):
            scale = graph.parameter(f"{name}.scale", (8,), trainable=at >= frozen)
            h = graph.call("multiply", graph.call("add", x, windows[at % masks]), scale)
            h = graph.call("tanh", linear(graph, name, "up", h, width))
            x = graph.call("add", x, linear(graph, name, "down", h, 8))
    graph.output(x, "y")
    return graph


@pytest.mark.parametrize(
    "build",
    [
        lambda depth: stack([16] * depth),
        lambda depth: stack([16] * 3 + [32] * depth),
        lambda depth: stack([16, 32] * depth),
        lambda depth: stack([16] * 2 * depth, masks=2),
        lambda depth: stack([16] * 2 * depth, frozen=depth),
    ],
    ids=["equal", "dense then sparse", "alternating widths", "alternating masks", "half frozen"],
)
def test_the_number_of_blocks_does_not_grow_with_depth(build):
    shallow, deep = TrainingGraph(build(8)), TrainingGraph(build(24))
    assert (len(deep.blocks), len(deep.runs)) == (len(shallow.blocks), len(shallow.runs))
    assert max(counts(deep)) >= 20
    layout = Layout(inputs={"*": ["dp", None]}, parameters=TENSOR_PARALLEL)
    assert_runs_as_on_one_device(assert_folding_agrees(shallow.graph, MESH, layout))


def test_a_planner_answers_as_a_new_one_would_whatever_it_was_asked_before():
    graph, mesh, layout = random_stack(3)
    questions = [
        (mesh, layout),
        (mesh, Layout(inputs={"x": ["a", None]})),
        (Mesh(a=2, b=4), layout),
    ]
    planner = Planner(TrainingGraph(graph))
    for question in questions + questions[::-1]:
        assert vars(planner.plan(*question)) == vars(make_plan(graph, *question, train=True))


@pytest.mark.parametrize(("optimizer", "states"), [("adamw", 2), ("momentum", 1), ("sgd", 0)])
def test_each_trainable_parameter_has_one_optimizer_node_after_its_gradient(optimizer, states):
    graph = stack([16] * 6, frozen=2)
    updated = []
    for instance, block in TrainingGraph(graph, optimizer=optimizer):
        for at, node in enumerate(block.backward):
            if node.role == "optimizer":
                gradient, parameter, *state = node.inputs
                assert block.values[gradient][1:4] == ("gradient", False, parameter)
                assert [block.values[each].role for each in state] == ["optimizer_state"] * states
                assert any(gradient in earlier.outputs for earlier in block.backward[:at])
                assert not any(gradient in later.outputs for later in block.backward[at:])
                updated.append(instance.names[parameter])
    assert sorted(updated) == sorted(name for name, v in graph.values.items() if v.trainable)


def test_without_training_there_is_only_a_forward_phase():
    assert not any(block.backward for block in TrainingGraph(mlp(4), train=False).blocks)


def test_a_model_with_open_sizes_is_planned_at_each_size_that_is_asked_for():
    asked = []

    def graph(*, batch, seq):
        asked.append((batch, seq))
        return mlp(5, batch=batch or 8, seq=seq or 8)

    planner = Planner(TrainingGraph(SimpleNamespace(graph=graph), optimizer="sgd", seq=6))
    layout = Layout(inputs={"x": ["dp", "..."]}, parameters=TENSOR_PARALLEL)
    for batch in 1, 4, 1:
        expected = make_plan(mlp(5, batch=batch, seq=6), MESH, layout, train=True, optimizer="sgd")
        plan = planner.at(batch=batch).plan(MESH, layout)
        assert (plan.steps, plan.memory) == (expected.steps, expected.memory)
    assert asked == [(None, 6), (1, 6), (4, 6)]


def test_sizes_are_refused_for_a_graph_that_has_its_own():
    with pytest.raises(ShardingError, match=r"are fixed; .* give a SymbolicModel"):
        Planner(TrainingGraph(mlp())).at(batch=2)
    with pytest.raises(TypeError, match="expected a Graph or a SymbolicModel, but got <Plan"):
        TrainingGraph(make_plan(mlp(), MESH))


@pytest.mark.parametrize("is_enabled", [True, False])
def test_planning_leaves_the_garbage_collector_as_it_was_even_on_an_error(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(ShardingError):
            make_plan(mlp(), MESH, Layout(inputs={"missing": ["dp"]}))
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
