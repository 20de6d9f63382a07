"""Mixtures of experts, planned and run on the simulated mesh."""

import json
from collections import Counter
from functools import cache

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

import numpy as np  # noqa: E402

from shardwise import Mesh, ShardingError  # noqa: E402
from shardwise.cli import main  # noqa: E402
from shardwise.frontend import from_config  # noqa: E402
from shardwise.frontend.huggingface import build_model, example_inputs  # noqa: E402
from shardwise.frontend.loading import layout_for  # noqa: E402
from shardwise.frontend.modules import trace  # noqa: E402
from shardwise.plan import Graph, Layout, Plan, Planner, TrainingGraph, make_plan  # noqa: E402
from shardwise.plan.report import html_report, text_report  # noqa: E402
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


@pytest.mark.parametrize("name", ["mixtral", "deepseek_v3"])
def test_experts_spread_over_the_tensor_parallel_ranks_too(name):
    plan = checked_plan(name, "dp=2,ep=2,tp=2", "sequence-expert-parallel")
    trips = {(*key, "tp"): count for key, count in TRIPS.items()}
    assert sent(plan, "activation", EXPERTS) == trips
    assert {key[2:] for key in sent(plan, "parameter", EXPERTS)} == {("dp",)}
    assert plan.warnings == ()


def test_the_configs_own_plan_with_quantized_experts():
    config = small_config("mixtral")
    config.quantization_config = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    graph = from_config(config, batch=4, seq=6, dtype="bfloat16")
    for mesh in Mesh(ep=4), Mesh(dp=2, ep=2, tp=2):
        plan = make_plan(graph, mesh, layout_for(graph, "hf"))
        assert sent(plan, "activation", EXPERTS) == {("forward", "all_to_all", "ep"): 2}
        assert sent(plan, "parameter") == {}
        assert plan.specs[f"{EXPERTS}.down_proj_scale"].dims[0] == ("ep",)
    assert plan.specs["model.layers.0.self_attn.q_proj.weight"].dims[0] == ("tp",)


def test_the_report_counts_active_parameters_and_states_its_assumption():
    graph, layout = small("mixtral")[0], Layout.load("expert-parallel")
    total = sum(x.size for key, x in small("mixtral")[1].items() if key in small("mixtral")[2])
    unpicked = (8 - 2) * 3 * 32 * 64
    for report in text_report, html_report:
        shown = report(make_plan(graph, Mesh(ep=4), layout))
        assert f"{total:,} parameters in f64, {total - unpicked:,} active" in shown
        assert "taken to be balanced" in shown
        assert "1.5 times" in report(make_plan(graph, Mesh(ep=4), layout, imbalance=1.5))
    assert "balanced" not in text_report(make_plan(graph, Mesh(ep=1), layout))


def layer(stored="float32"):
    """64 tokens of width 16 pick 2 of 8 experts of width 32."""
    graph = Graph("experts")
    x, index = graph.input("x", (64, 16), trainable=True), graph.input("index", (64, 2), "int64")
    up, down = (
        graph.call("cast", graph.parameter(name, shape, stored), "float32")
        for name, shape in (("gate_up_proj", (8, 64, 16)), ("down_proj", (8, 16, 32)))
    )
    graph.output(graph.call("experts", x, index, graph.input("p", (64, 2)), up, down, None), "y")
    return graph


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(("imbalance", "load"), [(1, 1), (1.5, 1.5), (100, 4)])
def test_imbalance_scales_the_rows_that_travel_and_are_held(imbalance, load, train, tmp_path):
    arguments, rows = (Mesh(ep=4), Layout.load("expert-parallel")), 16 * 2
    balanced = make_plan(layer(), *arguments, train=train)
    planner = Planner(TrainingGraph(layer(), train=train), imbalance=imbalance)
    plan = planner.plan(*arguments)
    trips = [each.bytes for each in plan.collectives if each.payload != "routing"]
    assert trips == [load * rows * 16 * 4] * (4 if train else 2)
    assert plan.memory.peak - balanced.memory.peak == (load - 1) * rows * (16 + 64) * 4
    assert planner.evaluate(*arguments).memory.peak == plan.memory.peak
    plan.save(tmp_path / "plan.json")
    loaded = Plan.load(tmp_path / "plan.json")
    assert (loaded.imbalance, loaded.collectives) == (imbalance, plan.collectives)
    assert "experts needs it inside" in loaded.why(1)
    assert text_report(loaded) == text_report(plan)


@pytest.mark.parametrize("imbalance", [0.5, float("nan"), float("inf"), "2", True, None])
def test_an_imbalance_is_a_number_from_one_up(imbalance):
    with pytest.raises(ShardingError, match=r"imbalance is .*from 1 up"):
        make_plan(layer(), Mesh(ep=4), imbalance=imbalance)


def test_the_option_reaches_the_plan_and_the_estimate(tmp_path, capsys):
    layer().save(path := tmp_path / "graph.json")
    command = ["plan", str(path), "--mesh=ep=4", "--layout=expert-parallel", "--train", "--json=-"]

    def saved(*options):
        assert main([*command, *options]) == 0
        return json.loads(capsys.readouterr().out)

    assert saved("--imbalance=1.5x")["imbalance"] == 1.5
    even, skewed = (saved("--device=h100-sxm", f"--imbalance={n}")["estimate"] for n in (1, 3))
    assert skewed["flops"] == even["flops"]
    assert skewed["step_seconds"] > even["step_seconds"]
    assert skewed["peak_bytes"] > even["peak_bytes"]
    with pytest.raises(SystemExit):
        main([*command, "--imbalance=50%"])
    assert "write 1.5" in capsys.readouterr().err


def test_experts_stay_where_they_are_stored_in_another_type():
    plan = make_plan(layer("bfloat16"), Mesh(ep=4), Layout.load("expert-parallel"), train=True)
    assert sent(plan, "activation", "") == TRIPS
    assert sent(plan, "parameter", "") == {}


def test_layers_outside_the_experts_are_meant_to_be_whole():
    graph = layer()
    graph.parameter("lm_head.weight", (4096, 4096))
    assert make_plan(graph, Mesh(ep=4), Layout.load("expert-parallel")).warnings == ()


def test_flops_count_the_picked_experts_only():
    plan = make_plan(layer(), Mesh(ep=1), train=True)
    flops = {step.op: step.result.bound_rule.flops for step in plan.steps}
    assert flops["experts"] == 2 * 64 * 2 * 3 * 16 * 32 == flops["experts_grad"] // 2
