"""Memory, warnings and traces."""

import subprocess
import sys
from pathlib import Path

import pytest

from shardwise import Mesh, ShardingError
from shardwise.plan import Graph, Layout, make_plan
from tests.plan.helpers import assert_runs_as_on_one_device, linear, mlp

X = Mesh(x=4)
BATCH = Layout(inputs={"x": ["x", ...]})
ROOT = Path(__file__).parents[2]


def chain(*ops):
    graph = Graph()
    value = graph.call("matmul", graph.input("x", (8, 4)), graph.parameter("w", (4, 100)))
    for op, *attributes in ops:
        value = graph.call(op, value, *attributes)
    graph.output(value, "y")
    return graph


def only_warning(graph, layout, mesh=X, **options):
    (warning,) = make_plan(graph, mesh, layout, **options).warnings
    return warning


def test_memory_step_by_step():
    x, w, h = 2 * 4 * 4, 4 * 100 * 4, 2 * 100 * 4
    plan = make_plan(chain(["sin"], ["cos"]), X, BATCH, train=True)
    assert plan.memory[:4] == (w, 0, w, 2 * w)
    assert [held - x - 3 * w for held in plan.memory.timeline] == [
        h,  # matmul
        2 * h,  # sin, whose input is kept for its gradient
        3 * h,  # cos
        5 * h,  # cos_grad, with the seed
        4 * h,  # sin_grad
        2 * h + w,  # matmul_grad
        h + 2 * w,  # the all-reduce
    ]
    assert (plan.memory.peak, plan.memory.activations) == (x + 3 * w + 5 * h, x + 5 * h)


def test_inference_keeps_no_activation_and_a_view_takes_no_memory():
    x, h = 2 * 4 * 4, 2 * 100 * 4
    assert make_plan(chain(["sin"], ["cos"], ["sin"]), X, BATCH).memory.activations == x + 2 * h
    assert make_plan(chain(["reshape", [8, 10, 10]]), X, BATCH).memory.activations == x + h


def test_the_optimizer_decides_the_state():
    sizes = [
        make_plan(chain(), X, BATCH, train=True, optimizer=name).memory.optimizer
        for name in ("sgd", "momentum", "adamw")
    ]
    assert sizes == [0, 1600, 3200]


def test_a_gathered_parameter_is_not_held_between_its_uses():
    layout = Layout(inputs={"x": ["x", ...]}, fully_shard={"*": "x"})
    graph = mlp(8, batch=4, seq=1, width=256)
    plain, sharded = (make_plan(graph, X, each, train=True).memory for each in (BATCH, layout))
    assert sharded.parameters == plain.parameters // 4
    assert sharded.activations < plain.parameters // 4


def test_every_op_without_a_rule_is_listed_with_its_module_and_bytes():
    graph = Graph()
    x = graph.input("x", (4, 3, 3), trainable=True)
    with graph.module("solve"):
        inverse = graph.add("inverse", [x], results=[((4, 3, 3), "float32")]).outputs["out"]
    with graph.module("custom"):
        (doubled,) = graph.opaque("my.double", [inverse], [((4, 3, 3), "float32")])
    graph.output(doubled, "y")
    plan = make_plan(graph, X, BATCH, train=True)
    assert [(w.kind, w.op, w.module, w.bytes) for w in plan.warnings] == [
        ("no_rule", "inverse", "solve", 288),
        ("no_rule", "my.double", "custom", 288),
    ]
    assert "144 B in collectives" in plan.warnings[0].message

    def double(step, inputs):
        (last,) = list(inputs.values())[-1] if "double" in step.op else list(inputs.values())[-1:]
        return [2 * last]

    assert_runs_as_on_one_device(plan, opaque=double)
    with pytest.raises(ShardingError, match=r"inverse in solve .* opaque="):
        assert_runs_as_on_one_device(plan)


def test_a_gradient_that_stops_is_warned_of():
    graph = chain()
    graph.output(graph.call("view_slice", "w", 0, 2), "rows")
    warning = only_warning(graph, BATCH, train=True)
    assert (warning.kind, warning.op) == ("no_gradient", "view_slice")


def test_a_gathered_output_is_warned_of():
    layout = Layout(parameters={"w": [None, "x"]}, outputs={"y": "replicated"})
    warning = only_warning(chain(), layout)
    assert (warning.kind, warning.bytes) == ("gathered_output", 3200)


def test_large_replicated_weights_are_warned_of_once_for_all_layers():
    layout = Layout(inputs={"x": ["x", ...]}, fully_shard={"*.down.*": "x"})
    warning = only_warning(mlp(3, width=1024), layout)
    assert warning.message.startswith("layers.*.up.weight (3 tensors) is whole on every device")
    assert warning.bytes == 3 * 16 * 2**20


def test_weights_that_the_layout_means_to_be_whole_are_not_warned_of():
    graph, batch = mlp(2, width=1024), {"x": ["x", ...]}
    assert not make_plan(graph, Mesh(dp=4), Layout.load("data-parallel"), train=True).warnings
    whole = {"*.up.weight": "replicated"}
    layout = Layout(inputs=batch, parameters=whole, fully_shard={"*.down.*": "x"})
    assert not make_plan(graph, X, layout).warnings
    layout = Layout(parameters=whole | {"*.down.weight": ["x", None]})
    assert not make_plan(graph, X, layout).warnings


def test_an_idle_device_is_warned_of_though_it_is_not_the_last():
    graph = Graph()
    graph.output(graph.call("tanh", graph.input("x", (17, 4))), "y")
    layout = Layout(inputs={"x": [["dp", "tp"], None]})
    assert only_warning(graph, layout, Mesh(dp=2, tp=4)).kind == "empty_shards"


def test_layers_that_the_layout_misses_are_warned_of():
    graph = mlp(2)
    graph.output(linear(graph, "top", "head", graph.values[graph.outputs["y"]], 8), "logits")
    head = {"*.head.weight": [None, "x"]}
    warning = only_warning(graph, Layout(parameters=head))
    assert (warning.kind, warning.bytes) == ("unsharded_layers", 4 * 16 * 64 * 4)
    assert warning.message.startswith(
        "100% of the layers' weights are not sharded on x: layers.*.up.weight, layers.*.down.weight"
    )
    one_layer = Layout(parameters={"layers.0.up.weight": [None, "x"]})
    assert only_warning(graph, one_layer).message.startswith("50% ")
    assert not make_plan(graph, X, Layout(parameters=head | {"*.up.weight": [None, "x"]})).warnings


def test_idle_devices_are_warned_of():
    assert only_warning(chain(), BATCH, Mesh(x=4, y=2)).kind == "unused_axis"
    assert only_warning(chain(), BATCH, Mesh(x=16)).kind == "empty_shards"


def test_a_split_across_shards_suggests_strides():
    graph = chain()
    for number, part in enumerate(graph.call("split", "matmul", [20] * 5, 1)):
        graph.output(graph.call("multiply", part, graph.parameter(f"g{number}", ())), f"y{number}")
    warning = only_warning(graph, Layout(parameters={"w": [None, "x"]}))
    assert warning.kind == "needs_strides"
    assert warning.message.endswith("[5, x]")
    assert make_plan(graph, X, Layout(parameters={"w": [None, [5, "x"]]})).collectives == ()


@pytest.mark.parametrize("call", [("unsqueeze", [0]), ("dropout",), ("reshape", [2, 50])])
def test_a_gather_from_storage_is_not_blamed_on_the_op(call):
    graph = Graph()
    op, *attributes = call
    graph.output(graph.call("matmul", graph.input("x", (8, 4)), graph.parameter("w", (4, 4))))
    graph.output(graph.call(op, graph.parameter("bias", (100,)), *attributes), "y")
    for section in {"fully_shard": {"*": "x"}}, {"parameters": {"bias": ["x"]}}:
        plan = make_plan(graph, X, Layout(inputs={"x": ["x", None]}, **section))
        assert "bias#1" in [each.tensor for each in plan.collectives]
        assert plan.warnings == ()


@pytest.mark.parametrize(("heads", "working"), [(1, "1"), (2, "1, 2"), (10, "1, 2, 5, 10")])
def test_heads_that_the_mesh_does_not_divide(heads, working):
    graph = chain()
    with graph.module("attention"):
        weights = graph.call("softmax", graph.call("reshape", "matmul", [8, heads, -1]))
    graph.output(graph.call("multiply", weights, graph.parameter("gain", ())), "z")
    warning = only_warning(graph, Layout(parameters={"w": [None, "x"]}))
    assert (warning.kind, warning.module) == ("indivisible", "attention")
    assert warning.message.endswith(
        f"{heads} does not divide by 4 (x=4); sizes of x that work: {working}"
    )


@pytest.fixture(scope="module")
def plan():
    layout = Layout(inputs={"x": ["dp", ...]}, parameters={"*.up.weight": [None, "tp"]})
    return make_plan(mlp(6), Mesh(dp=2, tp=4), layout, train=True)


def test_why_traces_each_mesh_axis_to_its_annotation(plan):
    text = plan.why("layers.5.tanh")
    assert text.startswith("layers.5.tanh: f32[8@dp, 8, 64@tp]\n  made by tanh in layers.5")
    by_dp, by_tp = text.split("dp comes from:")[1].split("tp comes from:")
    assert "annotated by inputs 'x': [dp, ...]" in by_dp
    assert "annotated by parameters '*.up.weight': [null, tp]" in by_tp


def test_why_explains_an_inferred_parameter(plan):
    text = plan.why("layers.0.down.weight")
    assert "not annotated" in text
    assert text.splitlines()[-1].startswith("    layers.0.up.weight")


def test_why_explains_a_collective_by_number_module_or_kind(plan):
    text = plan.why(0)
    assert text.startswith("collective 0: all_reduce over tp, 2 KiB, forward, in layers.0.down")
    assert "annotated by parameters '*.up.weight'" in text
    assert plan.why("0") == text
    assert plan.why("layers.0.down").startswith(text)
    assert plan.why("all_reduce").startswith(text)


def test_why_names_both_annotations_of_a_conflict():
    layout = Layout(inputs={"x": [None, "x", None]}, parameters={"*.up.weight": [None, "x"]})
    text = make_plan(mlp(), X, layout).why(0)
    assert text.startswith("collective 0: all_gather over x")
    assert "annotated by inputs 'x'" in text
    assert "annotated by parameters '*.up.weight'" in text


def test_why_refuses_what_the_plan_lacks(plan):
    with pytest.raises(ShardingError, match=r"Did you mean 'layers\.\*\.up\.weight'"):
        plan.why("layers.0.up.wieght")
    with pytest.raises(ShardingError, match="there is no collective"):
        plan.why(10**6)


def test_the_example_runs_on_the_standard_library_alone():
    command = [sys.executable, "-S", "-m", "examples.plan_transformer"]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "bf16[4096, 12288@(3,tp)]" in output
    assert output.count("all_reduce  64 MiB") == 8
