"""Mixtures of experts, planned and run on the simulated mesh."""

from collections import Counter
from functools import cache

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

import numpy as np  # noqa: E402

from shardwise import Mesh  # noqa: E402
from shardwise.frontend.huggingface import build_model, example_inputs  # noqa: E402
from shardwise.frontend.modules import trace  # noqa: E402
from shardwise.plan import Layout, make_plan  # noqa: E402
from shardwise.sim.plans import simulate  # noqa: E402
from tests.frontend.models import small_config  # noqa: E402

MODELS = ["mixtral", "qwen3_moe", "deepseek_v3"]


@cache
def small(name):
    """A model's graph, its arrays, and its results in transformers' own loop over the experts."""
    torch.manual_seed(0)
    model = build_model(small_config(name), dtype="float64", train=True)
    model.set_experts_implementation("eager")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    inputs = example_inputs(model, batch=4, seq=6, labels=True)
    imported = trace(model, (), inputs)
    given = dict(model.named_parameters()) | dict(model.named_buffers()) | imported.constants
    given |= imported.inputs((), inputs)
    result = model(**inputs)
    result.loss.backward()
    expected = {key: p.grad for key, p in model.named_parameters()}
    expected |= {"loss": result.loss.detach(), "logits": result.logits.detach()}
    return imported.graph, {key: x.detach().numpy() for key, x in given.items()}, expected


def checked_plan(name, mesh, layout):
    graph, arrays, expected = small(name)
    plan = make_plan(graph, Mesh.from_string(mesh), Layout.load(layout), train=True)
    outcome = simulate(plan, arrays)
    actual = outcome.gradients | outcome.outputs
    for key, tensor in expected.items():  # models compute their norms and losses in float32
        np.testing.assert_allclose(actual[key], tensor, rtol=1e-3, atol=1e-5, err_msg=key)
    return plan


def sent(plan, payload, module="model.layers"):
    return Counter(
        (each.phase, each.kind, *each.mesh_axes)
        for each in plan.collectives
        if each.payload.startswith(payload) and each.module.startswith(module)
    )


TRIPS = {("forward", "all_to_all", "ep"): 2, ("backward", "all_to_all", "ep"): 2}
EXPERTS = "model.layers.0.mlp.experts"


@pytest.mark.parametrize("name", MODELS)
def test_tokens_travel_and_experts_stay(name):
    plan = checked_plan(name, "ep=4", "expert-parallel")
    assert sent(plan, "activation") == TRIPS
    assert sent(plan, "routing") == {("forward", "all_to_all", "ep"): 1}
    assert sent(plan, "parameter", EXPERTS) == {}
    assert {warning.kind for warning in plan.warnings} <= {"indivisible"}


@pytest.mark.parametrize("name", MODELS)
def test_fully_sharded_experts_are_gathered_among_their_replicas_only(name):
    plan = checked_plan(name, "dp=2,ep=2", "fully-sharded-expert-parallel")
    assert sent(plan, "activation") == TRIPS
    assert {key[2:] for key in sent(plan, "parameter", EXPERTS)} == {("dp",)}


@pytest.mark.parametrize("layout", ["data-parallel", "fully-sharded"])
@pytest.mark.parametrize("name", MODELS)
def test_data_parallelism_moves_no_token(name, layout):
    plan = checked_plan(name, "dp=4", layout)
    assert sent(plan, "activation") == sent(plan, "routing") == {}
