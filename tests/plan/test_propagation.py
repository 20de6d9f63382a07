"""Where layouts spread, and where tensors move."""

import pytest

from shardwise import Mesh, ShardingError, ops
from shardwise.plan import Compute, Graph, Layout, Move, make_plan
from shardwise.resharding import Link, reshard
from tests.plan.helpers import assert_runs_as_on_one_device, kinds, mlp

X = Mesh(x=4)
MEGATRON = {"*.up.weight": [None, "x"], "*.down.weight": ["x", None]}


def texts(plan, *names):
    return [str(plan.specs[name]) for name in names]


def partial_products(graph, count, dtype="float32"):
    """Products that are pending sums under ROWS."""
    x = graph.input("x", (64, 64), dtype)
    return [
        graph.call("matmul", x, graph.parameter(f"w{n}", (64, 64), dtype)) for n in range(count)
    ]


ROWS = Layout(inputs={"x": [None, "x"]}, parameters={"w*": ["x", None]})


def planned(graph, value, layout=ROWS, **options):
    graph.output(value, "y")
    plan = make_plan(graph, X, layout, **options)
    assert_runs_as_on_one_device(plan)
    return plan


@pytest.mark.parametrize("annotated", list(MEGATRON))
def test_one_annotation_spreads_both_ways(annotated):
    plan = make_plan(mlp(), X, Layout(parameters={annotated: MEGATRON[annotated]}), train=True)
    names = [f"layers.0.{name}" for name in ("up.weight", "up.bias", "down.weight", "down.bias")]
    assert texts(plan, *names) == ["f32[16, 64@x]", "f32[64@x]", "f32[64@x, 16]", "f32[16]"]
    assert [(each.phase, each.kind, each.module) for each in plan.collectives] == [
        ("forward", "all_reduce", "layers.0.down"),
        ("backward", "all_reduce", "layers.0.up"),
    ]
    assert_runs_as_on_one_device(plan)


def test_an_annotated_output_reaches_the_input():
    plan = make_plan(mlp(3), X, Layout(outputs={"y": ["x", ...]}))
    assert texts(plan, "x") == ["f32[8@x, 8, 16]"]
    assert kinds(plan) == []


def test_an_annotation_stands_even_where_it_costs():
    layout = Layout(parameters={"*.up.weight": [None, "x"], "*.down.weight": "replicated"})
    plan = make_plan(mlp(), X, layout, train=True)
    assert plan.specs["layers.0.down.weight"].is_replicated
    assert plan.specs[plan.gradients["layers.0.down.weight"]].is_replicated
    assert_runs_as_on_one_device(plan)


def test_a_conflict_is_settled_towards_where_the_output_is_headed():
    graph = Graph()
    total = graph.call("add", graph.input("a", (8, 8)), graph.input("b", (8, 8)))
    layout = Layout(inputs={"a": ["x", None], "b": [None, "x"]}, outputs={"y": [None, "x"]})
    plan = planned(graph, graph.call("tanh", total), layout)
    assert kinds(plan) == ["all_to_all"]


def test_one_reshard_serves_every_reader():
    graph = Graph()
    x = graph.input("x", (8, 8))
    readers = [graph.call(op, x, axis=0) for op in ("softmax", "log_softmax", "cumsum")]
    for number, value in enumerate(readers):
        graph.output(value, f"y{number}")
    plan = make_plan(graph, X, Layout(inputs={"x": ["x", None]}))
    assert len(plan.collectives) == 1


def test_a_copy_is_made_from_the_cheapest_one_at_hand():
    graph = Graph()
    x = graph.input("x", (8, 8))
    for name in "whole", "columns":
        with graph.module(name):
            graph.output(graph.call("tanh", x), name)
    modules = {"whole": {"input": "replicated"}, "columns": {"input": [None, "x"]}}
    plan = make_plan(graph, X, Layout(inputs={"x": ["x", None]}, modules=modules))
    moves = [step for step in plan.steps if isinstance(step, Move)]
    assert [(move.source, move.route.steps[0].kind) for move in moves] == [
        ("x", "all_gather"),
        ("x#1", "slice"),
    ]


@pytest.mark.parametrize("train", [False, True])
def test_partials_are_summed_before_one_all_reduce(train):
    graph = Graph()
    a, b, c = partial_products(graph, 3)
    total = graph.call("add", graph.call("subtract", a, graph.call("scale", b, 2)), c)
    assert kinds(planned(graph, total, train=train)) == ["all_reduce"]


def test_a_whole_term_joins_a_sum_that_another_partial_will():
    graph = Graph()
    a, b = partial_products(graph, 2)
    total = graph.call("add", graph.call("add", graph.buffer("residual", (64, 64)), a), b)
    assert kinds(planned(graph, total)) == ["all_reduce"]


@pytest.mark.parametrize(("then_summed", "size"), [(False, 64 * 64 * 2), (True, 4)])
def test_a_partial_grows_only_on_the_way_to_something_smaller(then_summed, size):
    graph = Graph()
    wide = graph.call("cast", *partial_products(graph, 1, "bfloat16"), "float32")
    plan = planned(graph, graph.call("sum", wide) if then_summed else wide)
    assert [each.bytes for each in plan.collectives] == [size]


def test_a_partial_with_two_readers_is_reduced_once():
    graph = Graph()
    (a,) = partial_products(graph, 1)
    graph.output(graph.call("scale", a, 2), "doubled")
    assert kinds(planned(graph, graph.call("tanh", a))) == ["all_reduce"]


def test_a_partial_that_the_backward_phase_reads_is_reduced_once():
    graph = Graph()
    (a,) = partial_products(graph, 1)
    product = graph.call("multiply", a, graph.parameter("gain", (64, 64)))
    assert kinds(planned(graph, product, train=True)) == ["all_reduce"]


@pytest.mark.parametrize(
    "layout",
    [
        Layout(parameters={"w": [None, [3, "x"]]}),
        Layout(tensors={"split_with_num.*": [None, "x"]}),
    ],
)
def test_a_fused_qkv_projection_splits_for_free(layout):
    graph = Graph()
    fused = graph.call("matmul", graph.input("x", (2, 4)), graph.parameter("w", (4, 24)))
    q, k, v = graph.call("split_with_num", fused, 3, axis=1)
    plan = planned(graph, graph.call("add", graph.call("multiply", q, k), v), layout, train=True)
    assert texts(plan, fused.name, q.name) == ["f32[2, 24@(3,x)]", "f32[2, 8@x]"]
    assert kinds(plan) == []


def test_a_column_parallel_weight_gradient_needs_one_gather_of_the_input():
    graph = Graph()
    x, w = graph.input("x", (2, 8, 4)), graph.parameter("w", (4, 12))
    layout = Layout(inputs={"x": [None, "x", None]}, parameters={"w": [None, "x"]})
    plan = planned(graph, graph.call("matmul", x, w), layout, train=True)
    assert texts(plan, plan.seeds["y"]) == ["f32[2, 8, 12@x]"]
    assert [(each.kind, each.tensor) for each in plan.collectives] == [("all_gather", "x#1")]

    given = [plan.specs[name] for name in ("x", "w", plan.seeds["y"])]
    moves = map(reshard, given, ops.matmul_grad(*given).inputs)
    assert [[step.kind for step in move.collectives] for move in moves] == [["all_gather"], [], []]


def test_no_device_holds_the_whole_tensor_during_a_move():
    graph = Graph()
    graph.output(graph.input("t", (16, 16, 16)), "y")
    layout = Layout(inputs={"t": ["y", None, "x"]}, outputs={"y": [None, ["x", "y"], None]})
    plan = make_plan(graph, Mesh(x=4, y=2), layout)
    (move,) = plan.steps
    assert all(step.after.local_shape() != (16, 16, 16) for step in move.route.steps)
    assert_runs_as_on_one_device(plan)


def test_sequence_parallelism_follows_from_the_outputs_of_the_blocks():
    sequence = [None, "x", None]
    modules = {"*.down": {"output": sequence}}
    layout = Layout(inputs={"x": sequence}, parameters=MEGATRON, modules=modules)
    plan = make_plan(mlp(2), X, layout, train=True)
    on_activations = [each.kind for each in plan.collectives if "activation" in each.payload]
    assert on_activations == 4 * ["all_gather", "reduce_scatter"]
    assert_runs_as_on_one_device(plan)


@pytest.mark.parametrize(
    "sections", [{"fully_shard": {"*.weight": "x"}}, {"parameters": {"*.weight": ["x", ...]}}]
)
def test_a_fully_sharded_parameter_is_gathered_for_each_use(sections):
    plan = make_plan(mlp(), X, Layout(inputs={"x": ["x", ...]}, **sections), train=True)
    assert texts(plan, "layers.0.up.weight") == ["f32[16@x, 64]"]
    of_weight = [c for c in plan.collectives if c.tensor.startswith("layers.0.up.weight")]
    assert [(each.phase, each.kind, each.payload) for each in of_weight] == [
        ("forward", "all_gather", "parameter"),
        ("backward", "all_gather", "parameter"),
        ("backward", "reduce_scatter", "parameter_gradient"),
    ]
    assert all("parameter" in each.payload for each in plan.collectives)
    assert_runs_as_on_one_device(plan)


def test_storage_axes_keep_off_strides():
    layout = Layout(parameters={"*.up.weight": [None, [2, "x"]]}, fully_shard={"*": "dp"})
    plan = make_plan(mlp(), Mesh(dp=2, x=2), layout, train=True)
    stored = texts(plan, "layers.0.up.weight", "layers.0.up.bias")
    assert stored == ["f32[16@dp, 64@(2,x)]", "f32[64@(2,x)]"]
    assert_runs_as_on_one_device(plan)


def test_a_tied_parameter_has_one_gradient_reduced_once():
    graph = Graph()
    table = graph.parameter("embed.weight", (12, 4))
    graph.tie("head.weight", table)
    hidden = graph.call("embedding", graph.input("ids", (8, 3), "int64"), table)
    logits = graph.call("matmul", hidden, "head.weight", transpose_y=True)
    plan = planned(graph, logits, Layout(inputs={"ids": ["x", None]}), train=True)
    assert list(plan.gradients) == ["embed.weight"]
    assert kinds(plan) == ["all_reduce"]


def test_frozen_parameters_and_dead_code_cost_nothing():
    graph = Graph()
    x = graph.input("x", (8, 4))
    frozen = graph.call("matmul", x, graph.parameter("frozen", (4, 4), trainable=False))
    graph.call("softmax", frozen, axis=0)
    out = graph.call("matmul", frozen, graph.parameter("w", (4, 4)))
    plan = planned(graph, out, Layout(inputs={"x": ["x", None]}), train=True)
    ran = [step.op for step in plan.steps if isinstance(step, Compute)]
    assert ran == ["matmul", "matmul", "matmul_grad"]
    assert list(plan.gradients) == ["w"]


def test_the_batch_is_sharded_again_after_an_op_that_needs_it_whole():
    graph = Graph()
    whole = graph.call("cumsum", graph.input("x", (8, 4)), axis=0)
    out = graph.call("matmul", whole, graph.parameter("w", (4, 4)))
    plan = planned(graph, out, Layout(inputs={"x": ["x", None]}), train=True)
    assert texts(plan, plan.outputs["y"]) == ["f32[8@x, 4]"]


def test_the_batch_stays_whole_between_ops_without_a_rule():
    graph = Graph()
    value = graph.input("x", (8, 4))
    for _ in range(2):
        value = graph.call("tanh", *graph.opaque("custom", [value], [((8, 4), "float32")]))
    graph.output(value, "y")
    plan = make_plan(graph, X, Layout(inputs={"x": ["x", None]}))
    assert (kinds(plan), texts(plan, plan.outputs["y"])) == (["all_gather"], ["f32[8@x, 4]"])


def test_statistics_of_a_sharded_batch_are_exchanged_and_update_their_buffers():
    graph = Graph()
    mean, variance = graph.buffer("mean", (3,)), graph.buffer("variance", (3,))
    scale, bias = graph.parameter("scale", (3,)), graph.parameter("bias", (3,))
    x = graph.input("x", (8, 3, 2, 2))
    node = graph.add("native_batch_norm", (x, mean, variance, scale, bias))
    graph.update(mean, node.outputs["mean_out"])
    plan = planned(graph, node.outputs["out"], Layout(inputs={"x": ["x", ...]}), train=True)
    assert list(plan.updates) == ["mean"]
    assert set(kinds(plan, "forward")) == {"all_reduce"}


def test_links_price_the_collectives():
    links = {"x": Link(latency=1.0, bandwidth=1024)}
    (reduction,) = make_plan(mlp(), X, Layout(parameters=MEGATRON), links=links).collectives
    assert reduction.bytes == 8 * 8 * 16 * 4
    assert reduction.seconds == 1.0 + 2 * (3 / 4) * reduction.bytes / 1024


def test_a_mesh_of_any_size_takes_the_same_steps():
    layout = Layout(inputs={"x": ["dp", ...]}, parameters=MEGATRON)
    few, many = (
        make_plan(mlp(batch=10**9), Mesh(dp=size, x=4), layout, train=True) for size in (2, 10**9)
    )
    assert kinds(few) == kinds(many)


def test_bad_requests():
    with pytest.raises(ShardingError, match="has no output"):
        make_plan(Graph(), X)
    with pytest.raises(ShardingError, match="Did you mean 'adamw'"):
        make_plan(mlp(), X, optimizer="adamww")
    with pytest.raises(TypeError, match="expected a Layout"):
        make_plan(mlp(), X, "tensor-parallel")
    with pytest.raises(ShardingError, match="'y' is not an axis"):
        make_plan(mlp(), X, links={"y": Link()})
    graph = Graph()
    graph.output(graph.call("share_data", graph.parameter("w", (4,))))
    with pytest.raises(ShardingError, match="depend on no trainable parameter"):
        make_plan(graph, X, train=True)
    graph.freeze("w")
    with pytest.raises(ShardingError, match="has no trainable parameter; leave some unfrozen"):
        make_plan(graph, X, train=True)
