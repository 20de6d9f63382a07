"""Any annotations on any graph give a plan that keeps them, and computes the right values."""

import random

import pytest

np = pytest.importorskip("numpy")

from shardwise import Mesh  # noqa: E402
from shardwise.plan import Compute, Graph, Layout, Plan, make_plan  # noqa: E402
from shardwise.sim.plans import simulate  # noqa: E402
from tests.plan.helpers import assert_runs_as_on_one_device, random_arrays  # noqa: E402
from tests.plan.random_ops import MESHES, SIZES, grow, sharding  # noqa: E402


def random_case(seed):
    rng, graph = random.Random(seed), Graph()
    mesh = rng.choice(MESHES)
    pool = [graph.input("x", rng.choices(SIZES, k=rng.choice([2, 3])), trainable=True)]
    for step in range(rng.randint(3, 10)):
        with graph.module(f"m{step}"):
            pool.append(grow(graph, rng, pool, f"m{step}"))
    graph.output(pool[-1], "last")
    graph.output(rng.choice(pool), "other")
    chosen = [
        value for value in graph.values.values() if value in pool or value.role == "parameter"
    ]
    tensors = {v.name: sharding(rng, v.shape, mesh) for v in chosen if rng.random() < 0.35}
    stored = {"*": mesh.names[0]} if rng.random() < 0.2 and len(chosen) > len(pool) else {}
    outputs = {"last": sharding(rng, pool[-1].shape, mesh)} if rng.random() < 0.3 else {}
    layout = Layout(tensors=tensors, outputs=outputs, fully_shard=stored)
    return make_plan(graph, mesh, layout, train=True), {} if stored else tensors, outputs


@pytest.mark.parametrize("seed", range(120))
def test_a_plan_keeps_its_annotations_and_gives_the_single_device_values(seed):
    plan, tensors, outputs = random_case(seed)
    for name, dims in [*tensors.items(), *((plan.outputs[k], v) for k, v in outputs.items())]:
        if name in plan.specs:  # else no output depends on it
            assert plan.specs[name].cuts == tuple(map(tuple, dims))
    for name, gradient in plan.gradients.items():
        assert plan.specs[gradient] == plan.specs[name]
    assert_runs_as_on_one_device(plan)


@pytest.mark.parametrize("seed", range(30))
def test_gradients_are_those_of_finite_differences(seed):
    plan, _, _ = random_case(seed)
    arrays, direction = random_arrays(plan.graph), random_arrays(plan.graph, seed=2)
    trainable = [name for name in arrays if plan.graph.values[name].trainable]
    weights = {
        label: np.random.default_rng(3).normal(size=plan.specs[name].shape)
        for label, name in plan.seeds.items()
    }
    forward = make_plan(plan.graph, Mesh(one=1))

    def loss(step):
        moved = arrays | {name: arrays[name] + step * direction[name] for name in trainable}
        outputs = simulate(forward, moved).outputs
        return sum((outputs[label] * weight).sum() for label, weight in weights.items())

    gradients = simulate(plan, arrays, weights).gradients
    slope = sum((gradient * direction[name]).sum() for name, gradient in gradients.items())
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_is_deterministic_and_survives_its_file(seed, tmp_path):
    plan, again = random_case(seed)[0], random_case(seed)[0]
    plan.save(tmp_path / "plan.json")
    loaded = Plan.load(tmp_path / "plan.json")
    for other in again, loaded:
        assert vars(other) | {"graph": None} == vars(plan) | {"graph": None}
    for number in range(len(plan.collectives)):
        assert loaded.why(number) == plan.why(number)
    assert any(isinstance(step, Compute) for step in loaded.steps)
