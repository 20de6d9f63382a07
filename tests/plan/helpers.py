"""Small graphs, and the comparison of a plan with one device."""

from collections import Counter

import pytest

from shardwise import Mesh, dtypes
from shardwise.plan import Graph, Planner, TrainingGraph, make_plan


def mlp(layers=1, *, batch=8, seq=8, width=16):
    """Residual blocks of a norm and two linear layers, whose weights are [in, out]."""
    graph = Graph("mlp")
    x = graph.input("x", (batch, seq, width), trainable=True)
    for layer in range(layers):
        name = f"layers.{layer}"
        with graph.module(name):
            with graph.module("norm"):
                scale = graph.parameter(f"{name}.norm.weight", (width,))
                h = graph.call("native_layer_norm", x, scale, None, begin_norm_axis=2)
            h = graph.call("tanh", linear(graph, name, "up", h, 4 * width))
            x = graph.call("add", x, linear(graph, name, "down", h, width))
    graph.output(x, "y")
    return graph


def linear(graph, parent, name, x, width):
    with graph.module(name):
        weight = graph.parameter(f"{parent}.{name}.weight", (x.shape[-1], width))
        return graph.call(
            "linear_v2", x, weight, graph.parameter(f"{parent}.{name}.bias", (width,))
        )


def kinds(plan, phase=None):
    return [each.kind for each in plan.collectives if phase in (None, each.phase)]


def random_arrays(graph, seed=0):
    generator = pytest.importorskip("numpy").random.default_rng(seed)
    return {
        name: (
            generator.normal(size=value.shape) / 2
            if dtypes.is_floating(value.dtype)
            else generator.integers(2, size=value.shape)
        )
        for name, value in graph.values.items()
        if value.role != "activation"
    }


def assert_runs_as_on_one_device(plan, arrays=None, **options):
    np = pytest.importorskip("numpy")
    from shardwise.sim.plans import simulate

    graph = plan.graph
    arrays = random_arrays(graph) if arrays is None else arrays
    generator = np.random.default_rng(1)
    seeds = {label: generator.normal(size=plan.specs[n].shape) for label, n in plan.seeds.items()}
    alone = simulate(make_plan(graph, Mesh(one=1), train=plan.train), arrays, seeds, **options)
    together = simulate(plan, arrays, seeds, **options)
    for expected, actual in zip(alone, together):
        assert actual.keys() == expected.keys()
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], 1e-7, 1e-9, err_msg=name)
    return together


def assert_folding_agrees(graph, mesh, layout, train=True):
    """Folded against unfolded in every field, and the evaluation against the plan's own lists."""
    planner = Planner(TrainingGraph(graph, train=train))
    plan, evaluation = planner.plan(mesh, layout), planner.evaluate(mesh, layout)
    unfolded = TrainingGraph(graph, train=train, fold=False)
    assert len(unfolded.instances) == 1
    assert vars(plan) == vars(Planner(unfolded).plan(mesh, layout))

    calls, sizes = Counter(), Counter()
    for each in plan.collectives:
        key = each.kind, each.phase, each.mesh_axes, each.payload
        calls[key] += 1
        sizes[key] += each.bytes
    totals = {total[:4]: (total.calls, total.bytes) for total in evaluation.collectives}
    assert totals == {key: (calls[key], sizes[key]) for key in calls}
    assert evaluation.seconds == pytest.approx(sum(each.seconds for each in plan.collectives))
    assert evaluation.memory == plan.memory._replace(timeline=())
    return plan
