import pytest

from benchmarks.search_graphs import H100, SLOW, TRAINERS, every_layout, small_graph
from shardwise import Mesh, ShardingError
from shardwise.cost import Cluster, Device, Estimator, Job
from shardwise.plan import Graph, Layout, make_plan
from shardwise.search import find_layout
from tests.cost.models import DATA, Stack
from tests.plan.helpers import assert_runs_as_on_one_device, mlp
from tests.plan.stacks import random_stack

pytest.importorskip("highspy")

TP = Mesh(tp=8)
FUSED = Layout(parameters={"*.m1": [None, [3, "tp"]], "*.m3": [None, "tp"]})


def nameless(layers=12, batch=1, seq=2048, width=4096, heads=32):
    """A transformer with one projection for q, k and v, whose names say nothing."""
    graph = Graph("nameless")
    x = graph.input("x", (batch, seq, width), "bfloat16", trainable=True)

    def project(x, name, size):
        weight = graph.parameter(f"b.{layer}.{name}", (x.shape[-1], size), "bfloat16")
        return graph.call("matmul", x, weight)

    for layer in range(layers):
        with graph.module(f"b.{layer}"):
            fused = project(graph.call("tanh", x), "m1", 3 * width)
            parts = graph.add("split_with_num", (fused, 3, 2), {}).outputs["out"]
            parts = [graph.call("reshape", part, [batch, seq, heads, -1]) for part in parts]
            parts = [graph.call("transpose", part, [0, 2, 1, 3]) for part in parts]
            mixed = graph.call("scaled_dot_product_attention", *parts)
            mixed = graph.call("reshape", graph.call("transpose", mixed, [0, 2, 1, 3]), x.shape)
            x = graph.call("add", x, project(mixed, "m2", width))
            hidden = graph.call("gelu", project(graph.call("tanh", x), "m3", 4 * width))
            x = graph.call("add", x, project(hidden, "m4", width))
    graph.output(x, "y")
    return graph


@pytest.fixture(scope="module")
def estimator():
    return Estimator(nameless())


def specs(found, graph, mesh=TP):
    return make_plan(graph, mesh, Layout.parse(found.text), train=True).specs


@pytest.mark.parametrize("trainer", TRAINERS.values(), ids=TRAINERS)
def test_it_matches_megatron_without_names(estimator, trainer):
    found = find_layout(estimator, H100, TP, trainer=trainer)
    by_hand = estimator.estimate(H100, TP, FUSED, trainer=trainer)
    assert found.estimate.step_seconds <= by_hand.step_seconds * (1 + 1e-9)
    assert (found.fits, found.gap, found.strays) == (True, 0, ())
    assert '"b.*.m1": [null, [3, tp]]' in found.text and len(found.text.splitlines()) < 20


def test_the_file_gives_the_estimate_and_is_the_same_every_time(estimator, tmp_path):
    found, afresh = find_layout(estimator, H100, TP), Estimator(nameless())
    (tmp_path / "found.yaml").write_text(found.text)
    assert afresh.estimate(H100, TP, Layout.load(tmp_path / "found.yaml")) == found.estimate
    assert find_layout(afresh, H100, TP).text == found.text


@pytest.mark.parametrize(
    ("mesh", "calls", "activations", "seeds"),
    [
        (Mesh(tp=4), 2, True, [0, 3]),
        (Mesh(tp=4), 3, False, [1, 2, 7, 9]),
        (Mesh(tp=4), 5, False, [9]),
        (Mesh(dp=2, tp=4), 1, False, [0, 1]),
    ],
    ids=str,
)
def test_no_layout_of_a_small_graph_is_faster(mesh, calls, activations, seeds):
    for graph in [small_graph(seed, calls) for seed in seeds]:
        estimator, layouts = Estimator(graph), every_layout(graph, mesh.names, activations)
        best = min(estimator.estimate(H100, mesh, layout).step_seconds for layout in layouts)
        found = find_layout(estimator, H100, mesh, memory=1e18)
        assert found.estimate.step_seconds <= best * (1 + 1e-6), graph.name


def test_it_trades_time_for_memory():
    # Its memory is so fast that sharding the sequence saves less time than an all-reduce does.
    h200 = Cluster(Device.load("h200"))
    estimator = Estimator(nameless(batch=8, seq=1024))
    free = find_layout(estimator, h200, TP).estimate
    least = find_layout(estimator, h200, TP, memory=1)
    assert not least.fits and least.estimate.reserved_bytes < 0.9 * free.reserved_bytes
    cap = (least.estimate.reserved_bytes + free.reserved_bytes) / 2
    capped = find_layout(estimator, h200, TP, memory=cap)
    assert capped.fits and capped.estimate.reserved_bytes <= cap
    assert free.step_seconds < capped.estimate.step_seconds <= least.estimate.step_seconds


def test_a_partial_layout_is_kept():
    graph, mesh = mlp(4), Mesh(dp=2, tp=2)
    partial = Layout(
        inputs={"x": ["dp", ...]},
        parameters={"layers.*.up.weight": ["tp", None], "layers.1.down.weight": "replicated"},
        modules={"layers.*.down": {"input": ["dp", "tp", None]}},
        outputs={"y": "replicated"},
        fully_shard={"*.down.weight": "dp"},
    )
    estimator = Estimator(graph)
    found = find_layout(estimator, SLOW, mesh, partial)
    assert found.estimate.step_seconds < estimator.estimate(SLOW, mesh, partial).step_seconds
    plan = make_plan(graph, mesh, Layout.parse(found.text), train=True)
    assert plan.specs["x"].dims == (("dp",), (), ())
    assert {plan.specs[f"layers.{at}.up.weight"].dims for at in range(4)} == {(("tp",), ())}
    assert plan.specs["layers.1.down.weight"].dims == (("dp",), ())
    assert plan.specs[plan.outputs["y"]].is_replicated
    assert '"layers.*.down": {input: [dp, tp, ...]' in found.text
    assert_runs_as_on_one_device(plan)


def test_a_batch_that_is_best_sharded_is_written_as_data_parallelism():
    found = find_layout(Estimator(Stack(2)), H100, Mesh(dp=4), job=Job(batch=256))
    assert '"*": [dp, ...]' in found.text and found.text.count("dp") == 1


def test_the_job_stays_as_it_is_in_a_pipeline():
    mesh, job = Mesh(pp=2, dp=4, tp=2), Job(batch=256, micro_batch=8, zero=1, recompute="full")
    estimator = Estimator(Stack(4))
    found = find_layout(estimator, H100, mesh, DATA, job)
    start = estimator.estimate(H100, mesh, DATA, job)
    assert found.estimate.job == start.job and len(found.estimate.stages) == 2
    assert found.estimate.step_seconds < 0.7 * start.step_seconds


def test_a_gradient_is_not_added_up_for_nothing_on_an_axis_that_shards_no_input():
    estimator, mesh = Estimator(Stack(2).graph(batch=8)), Mesh(dp=4)
    declared = estimator.estimate(H100, mesh, DATA)
    implied = estimator.estimate(H100, mesh, Layout(tensors={"x": ["dp", ...]}))
    assert implied.exposed_seconds >= declared.exposed_seconds > 0


def test_inference():
    estimator = Estimator(nameless(2), train=False)
    found = find_layout(estimator, H100, TP)
    by_hand = estimator.estimate(H100, TP, FUSED)
    assert found.estimate.step_seconds <= by_hand.step_seconds * (1 + 1e-9)


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_oddly_wired_stacks_get_layouts_that_compute_the_same(seed):
    graph, _, _ = random_stack(seed)
    estimator, mesh = Estimator(graph), Mesh(tp=2)
    found = find_layout(estimator, SLOW, mesh)
    assert found.estimate.step_seconds <= estimator.estimate(SLOW, mesh).step_seconds
    assert_runs_as_on_one_device(make_plan(graph, mesh, Layout.parse(found.text), train=True))


def test_a_last_line_fits_the_tensors_that_earlier_lines_take():
    graph = Graph()
    x = graph.input("x", (2, 64))
    for name in "abc":
        x = graph.call("matmul", x, graph.parameter(name, (64, 64)))
    graph.output(graph.call("add", x, graph.parameter("bias", (64,))), "y")
    partial = Layout(parameters={"{a,b,c}": [None, "tp"], "bias": ["tp"]})
    laid_out = specs(find_layout(Estimator(graph), SLOW, TP, partial), graph)
    assert (laid_out["a"].dims, laid_out["bias"].dims) == (((), ("tp",)), (("tp",),))


def test_names_stay_text():
    graph, mesh = Graph(), Mesh(tp=2)
    x = graph.input("x: ", (2, 64))
    for name in 'a{1,2}"', "*", "é, [0]\\":
        x = graph.call("tanh", graph.call("matmul", x, graph.parameter(name, (64, 64))))
    graph.output(x, "null")
    found = find_layout(Estimator(graph), SLOW, mesh)
    laid_out = specs(found, graph, mesh)
    assert not found.strays
    assert not any(laid_out[name].is_replicated for name in ('a{1,2}"', "*", "é, [0]\\"))


def test_a_time_limit_gives_the_best_so_far_and_a_gap(estimator):
    whole = estimator.estimate(H100, TP)
    found = find_layout(estimator, H100, TP, time_limit=1e-9)
    assert found.estimate.step_seconds == whole.step_seconds
    best = find_layout(estimator, H100, TP).estimate.step_seconds
    assert 1 - best / whole.step_seconds <= found.gap < 1


@pytest.mark.parametrize("name", ["memory", "time_limit"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), "80GiB", True])
def test_a_bad_limit_is_refused(estimator, name, value):
    with pytest.raises(ShardingError, match=f"{name} is .* must be a number"):
        find_layout(estimator, H100, TP, **{name: value})
