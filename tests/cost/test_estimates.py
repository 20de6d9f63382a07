"""Estimates of a small stack, against figures worked out by hand."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from shardwise import Mesh, ShardingError
from shardwise.cli import main
from shardwise.cost import Cluster, Estimator, Job, Trainer
from shardwise.plan import Graph, Layout, Plan
from tests.cost.models import DATA, H100, LAYER_WEIGHTS, SEQ, TENSOR, WIDTH, Stack

STACK = Estimator(Stack())
WEIGHTS = 8 * LAYER_WEIGHTS
TOKEN = 2 * SEQ * WIDTH  # the bytes of one example between two layers
MEGATRON = replace(Trainer.load("megatron"), workspace=0)


def estimate(mesh, layout=TENSOR, trainer=MEGATRON, cluster=H100, **job):
    return STACK.estimate(cluster, Mesh.from_string(mesh), layout, Job(**job), trainer)


@pytest.mark.parametrize("mesh", ["dp=1", "dp=8", "dp=2,tp=4", "pp=2,dp=2,tp=2"])
@pytest.mark.parametrize("recompute", ["none", "full"])
def test_flops_are_those_of_the_whole_step_whatever_the_layout(mesh, recompute):
    found = estimate(mesh, batch=32, micro_batch=2, recompute=recompute)
    assert found.flops == 6 * WEIGHTS * 32 * SEQ
    parts = found.compute_seconds + found.exposed_seconds + found.bubble_seconds
    assert parts == pytest.approx(found.step_seconds)
    assert 0 < found.mfu < 1


@pytest.mark.parametrize("sharding", [["tp", None], [None, "tp"]])
def test_a_weights_gradient_takes_as_long_where_its_input_needs_none(sharding):
    graph = Graph()
    x, weight = graph.input("x", (8192, 8192)), graph.parameter("w", (8192, 8192))
    graph.output(graph.call("matmul", x, weight), "y")
    cluster = Cluster(replace(H100.device, bf16=1e9, fp32=1e9))  # so that only FLOPs take time
    whole, sharded = (
        Estimator(graph).estimate(cluster, Mesh(tp=4), layout).compute_seconds
        for layout in (None, Layout(parameters={"w": sharding}))
    )
    assert whole / sharded == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize(
    ("trainer", "zero", "expected"),
    [
        ("megatron", 0, (2, 4, 12)),
        ("megatron", 1, (2, 4, 12 / 8)),
        ("deepspeed", 2, (2, 2 / 8, 12 / 8)),
        ("deepspeed", 3, (2 / 8, 2 / 8, 12 / 8)),
        ("pytorch", 0, (4, 4, 8)),
        ("torchtitan", 3, (4 / 8, 4 / 8, 8 / 8)),
    ],
)
def test_bytes_for_each_weight(trainer, zero, expected):
    found = estimate("dp=8", DATA, Trainer.load(trainer), batch=16, micro_batch=1, zero=zero)
    assert found.stages[0].memory[:3] == tuple(WEIGHTS * each for each in expected)


def test_a_fully_sharded_layout_is_stage_3():
    stored = estimate("dp=8", Layout.load("fully-sharded"), batch=8)
    assert stored.job.zero == 3
    assert stored.stages == estimate("dp=8", DATA, batch=8, zero=3).stages


def test_hybrid_sharding_holds_more_and_stays_in_the_node():
    slow = Cluster(H100.device, node_bandwidth=10e9)
    hybrid = estimate("dp=32", cluster=slow, batch=256, micro_batch=1, zero=3, shard_group=8)
    full = estimate("dp=32", cluster=slow, batch=256, micro_batch=1, zero=3)
    assert hybrid.stages[0].memory.optimizer == 4 * full.stages[0].memory.optimizer
    assert hybrid.step_seconds < full.step_seconds / 4


def test_recomputation_keeps_only_each_layers_input():
    plain, full = (estimate("dp=1", batch=16, recompute=each) for each in ("none", "full"))
    # A layer keeps its input and two tensors four times as wide. One layer is live in both.
    saved = plain.stages[0].memory.activations - full.stages[0].memory.activations
    assert saved == pytest.approx(7 * 8 * 16 * TOKEN, rel=0.02)
    assert 1.25 < full.step_seconds / plain.step_seconds < 1.36


@pytest.mark.parametrize("virtual_stages", [1, 2])
def test_the_bubble_is_that_of_the_schedule(virtual_stages):
    free = Cluster(H100.device, latencies={"pp": 0.0}, bandwidths={"pp": 1e18})
    found = estimate("pp=4", cluster=free, batch=512, micro_batch=16, virtual_stages=virtual_stages)
    share = found.bubble_seconds / found.compute_seconds
    assert share == pytest.approx(3 / 32 / virtual_stages, rel=0.1)


def test_an_earlier_stage_holds_more_micro_batches():
    stages = estimate("pp=4", batch=64, micro_batch=4).stages
    held = [stage.memory.activations for stage in stages]
    assert held[1] - held[2] == 2 * 9 * 4 * TOKEN
    assert [stage.memory.parameters for stage in stages] == [2 * WEIGHTS / 4] * 4


def test_a_group_that_leaves_the_node_is_slower():
    inside, outside = (estimate(mesh, batch=64) for mesh in ("dp=4,tp=8", "tp=8,dp=4"))
    assert outside.exposed_seconds > 1.5 * inside.exposed_seconds
    wide = Cluster(H100.device, devices_per_node=32)
    assert (
        len({estimate(m, cluster=wide, batch=64).stages for m in ("dp=4,tp=8", "tp=8,dp=4")}) == 1
    )


@pytest.mark.parametrize("zero", [1, 3])
def test_the_timeline_has_the_estimates_figures(zero):
    found = estimate("pp=2,dp=2,tp=2", batch=256, micro_batch=8, virtual_stages=2, zero=zero)
    events = found.events()
    assert max(each.start + each.seconds for each in events) == pytest.approx(found.step_seconds)
    assert {each.stream for each in events} == {"compute", "activations", "weights", "pipeline"}
    for first, second in pairwise(events):
        assert first[:2] != second[:2] or first.start + first.seconds <= second.start + 1e-12
    for number, stage in enumerate(found.stages):
        computing = sum(each.seconds for each in events if each[:2] == (number, "compute"))
        assert computing == pytest.approx(stage.compute_seconds, rel=0.02)


@pytest.mark.parametrize("mesh", ["dp=2", "pp=2,dp=2"])
@pytest.mark.parametrize("recompute", ["none", "full"])
def test_live_tensors_add_up_to_the_peak(mesh, recompute):
    found = estimate(mesh, batch=64, micro_batch=8, recompute=recompute)
    memory = max((stage.memory for stage in found.stages), key=lambda each: each.peak)
    for group in "parameters", "gradients", "optimizer", "activations":
        listed = sum(t.bytes * t.copies for t in found.live_tensors() if t.group == group)
        assert listed == pytest.approx(getattr(memory, group), rel=0.06)


def test_the_replicas_share_one_profile():
    model = Stack()
    estimator = Estimator(model)
    for dp in 1, 2, 64:
        estimator.estimate(H100, Mesh(pp=2, dp=dp, tp=2), TENSOR, Job(batch=128, micro_batch=1))
    assert model.lowered == 1


@pytest.mark.parametrize(
    ("mesh", "job", "message"),
    [
        ("dp=8", {"batch": 100}, "a batch of 96 or 104 can"),
        ("dp=2", {"batch": 24, "micro_batch": 5}, "micro-batch of 1, 2, 3, 4, 6 or 12 would"),
        ("pp=16", {}, "among 16 stages; pp of 1, 2, 4 or 8 divides .* up to 9 would"),
        ("dp=2", {"virtual_stages": 2}, "need a pipeline"),
        ("dp=8", {"zero": 3, "shard_group": 3}, "groups of 1, 2, 4 or 8 would work"),
        ("dp=2", {"precision": "bf16-mixd"}, "Did you mean 'bf16-mixed'"),
        ("dp=2", {"micro_batch": 0}, "1 or more"),
    ],
)
def test_a_job_that_cannot_be_divided_says_what_can(mesh, job, message):
    with pytest.raises(ShardingError, match=message):
        estimate(mesh, **job)


def test_uneven_stages_are_a_warning():
    found = estimate("pp=3", batch=6)
    assert [stage.layers for stage in found.stages] == [2, 3, 3]
    assert "pp of 1, 2, 4 or 8 divides them evenly" in found.warnings[0].message


def test_the_command_saves_the_estimate_with_the_plan(tmp_path, capsys):
    graph, saved = tmp_path / "graph.json", tmp_path / "plan.json"
    Stack().graph(batch=4).save(graph)
    command = ["plan", str(graph), "--tra", "--mesh", "pp=2,dp=2", "--layout", "data-parallel"]
    flags = [
        "--device",
        "h100-sxm",
        "--batch",
        "16",
        "--zero",
        "1",
        "--trainer",
        "megatron",
        "--json",
    ]
    assert main([*command, *flags, str(saved)]) == 0
    found = json.loads(saved.read_text())["estimate"]
    expected = estimate(
        "pp=2,dp=2", DATA, Trainer.load("megatron"), batch=16, micro_batch=2, zero=1
    )
    for key in "step_seconds", "flops", "peak_bytes", "reserved_bytes", "fits":
        assert found[key] == pytest.approx(getattr(expected, key))
    assert Plan.load(saved).warnings == ()

    assert main([*command, "--device", "80GiB", "--json", str(saved)]) == 0
    assert "estimate" not in json.loads(saved.read_text())
    assert main([*command, "--device", "a100"]) == 2
    assert "Did you mean 'a100-40gb' or 'a100-80gb'" in capsys.readouterr().err


def test_a_thin_product_runs_at_the_rate_of_memory_and_a_large_one_at_that_of_arithmetic():
    device = replace(H100.device, kernel_latency=0.0)
    trainer = replace(MEGATRON, launch_time=0.0)
    forward = Estimator(Stack(), train=False)
    thin, large = (
        forward.estimate(Cluster(device), Mesh(dp=1), DATA, Job(batch=1, seq=seq), trainer)
        for seq in (1, 1 << 16)
    )
    reading = 2 * WEIGHTS / (device.memory_bandwidth * device.streaming_efficiency)
    assert thin.step_seconds == pytest.approx(reading, rel=0.02)
    assert 0.5 < large.mfu / device.matmul_efficiency < 1


def test_a_fusing_trainer_adds_a_gradient_in_the_product_that_makes_it():
    def backward_kernels(is_fused):
        trainer = replace(MEGATRON, fused_elementwise=is_fused)
        layer = estimate("dp=1", trainer=trainer, batch=2)._rates()._profile.parts[3]
        return [task.op for task in layer.backward.tasks]

    assert backward_kernels(False) == ["matmul_grad", "gelu_grad", "matmul_grad", "add"]
    assert backward_kernels(True) == ["matmul_grad", "gelu_grad", "matmul_grad"]


def test_tensor_parallel_devices_may_each_send_a_part_to_the_next_stage():
    slow = Cluster(H100.device, node_bandwidth=1e8)

    def send(splits):
        trainer = replace(MEGATRON, splits_sends=splits)
        events = estimate("pp=2,tp=8", trainer=trainer, cluster=slow, batch=32, micro_batch=16)
        return max(each.seconds for each in events.events() if each.stream == "pipeline")

    assert 4 < send(False) / send(True) < 8


def test_a_trainer_that_repeats_keys_keeps_them_for_every_query_head():
    graph = Graph("attention")
    q = graph.input("q", (1, 8, SEQ, 64), "bfloat16", trainable=True)
    k, v = (graph.input(name, (1, 2, SEQ, 64), "bfloat16", trainable=True) for name in "kv")
    out = graph.call("scaled_dot_product_attention", q, k, v)
    graph.output(graph.call("mean", out), "loss", loss=True)
    plain, repeated = (
        Estimator(graph).memory(Mesh(dp=1), trainer=replace(MEGATRON, repeats_keys=each))[0].peak
        for each in (False, True)
    )
    assert repeated - plain == 2 * (8 - 2) * SEQ * 64 * 2
