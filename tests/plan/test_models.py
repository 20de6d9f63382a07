"""Real architectures, imported from their configs."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

import numpy as np  # noqa: E402

from shardwise import Mesh  # noqa: E402
from shardwise.frontend import SymbolicModel, from_config  # noqa: E402
from shardwise.frontend.huggingface import build_model, example_inputs  # noqa: E402
from shardwise.frontend.modules import trace  # noqa: E402
from shardwise.plan import Layout, Planner, TrainingGraph, make_plan  # noqa: E402
from shardwise.resharding import Link  # noqa: E402
from shardwise.sim.plans import simulate  # noqa: E402
from tests.frontend.models import DENSE, deep_config, llama_8b_config, small_config  # noqa: E402
from tests.plan.helpers import assert_folding_agrees, assert_runs_as_on_one_device  # noqa: E402

MESH = Mesh(dp=2, tp=2)
GIB = 2**30


@cache
def small(name, dropout=False):
    """A model's graph, its arrays, and what PyTorch makes of them on one device."""
    torch.manual_seed(0)
    model = build_model(small_config(name, dropout=dropout), dtype="float64", train=True)
    with torch.no_grad():
        for parameter in model.parameters():  # or biases are zero, and hide a fault
            parameter += 0.05 * torch.randn_like(parameter)
    inputs = example_inputs(
        model, batch=4, seq=None if name in ("vit", "resnet") else 8, labels=True
    )
    imported = trace(model, (), inputs)
    given = dict(model.named_parameters()) | dict(model.named_buffers()) | imported.constants
    given |= imported.inputs((), inputs)
    arrays = {key: tensor.detach().numpy().copy() for key, tensor in given.items()}
    result = model(**inputs)
    result.loss.backward()
    return imported.graph, arrays, model, result


@cache
def llama_8b():
    return from_config(llama_8b_config(), batch=8, seq=2048, train=True)


def assert_matches_pytorch(name, plan, **options):
    _, arrays, model, result = small(name)
    outcome = simulate(plan, arrays, **options)
    expected = {key: p.grad for key, p in model.named_parameters() if p.grad is not None}
    assert outcome.gradients.keys() == expected.keys()
    expected |= {"loss": result.loss, "logits": result.logits}
    expected |= {key: model.get_buffer(key) for key in plan.updates}
    actual = outcome.gradients | outcome.outputs | outcome.updates
    for key, tensor in expected.items():  # models compute their norms and losses in float32
        np.testing.assert_allclose(actual[key], tensor.detach(), rtol=1e-3, atol=1e-5, err_msg=key)


def per_layer(plan):
    """The collectives on activations and their gradients, by decoder layer."""
    counts = {}
    for each in plan.collectives:
        layer = re.search(r"\.(?:layers|h)\.(\d+)", each.module)
        if layer and each.payload.startswith("activation"):
            counts.setdefault(layer[1], Counter())[each.phase, each.kind, each.mesh_axes] += 1
    return list(counts.values())


def each_way(**counts):
    phases = ("forward", "backward")
    return {(phase, kind, ("tp",)): count for phase in phases for kind, count in counts.items()}


LAYOUTS = [name for name in Layout.shipped() if not re.search("expert|context|hybrid", name)]
CASES = [(name, layout) for name in ("llama", "gpt2") for layout in LAYOUTS]
CASES += [
    (name, layout)
    for name in ("bert", "t5", "vit")
    for layout in ("tensor-parallel", "fully-sharded-sequence-parallel")
]
CASES += [("resnet", "data-parallel"), ("resnet", "fully-sharded")]


@pytest.mark.parametrize(("name", "layout"), CASES)
def test_the_simulated_mesh_gives_pytorchs_outputs_and_gradients(name, layout):
    assert_matches_pytorch(name, make_plan(small(name)[0], MESH, Layout.load(layout), train=True))


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_sizes_that_the_mesh_does_not_divide(name):
    layout = Layout.load("fully-sharded-sequence-parallel")
    assert_matches_pytorch(name, make_plan(small(name)[0], Mesh(dp=3, tp=3), layout, train=True))


@pytest.mark.parametrize("name", DENSE)
@pytest.mark.parametrize("train", [False, True])
def test_every_op_has_a_rule(name, train):
    plan = make_plan(small(name)[0], Mesh(dp=2), Layout.load("data-parallel"), train=train)
    assert plan.warnings == ()
    assert set(each.kind for each in plan.collectives) == {"all_reduce"}


@pytest.mark.parametrize(("name", "dropout"), [("llama", False), ("gpt2", False), ("gpt2", True)])
@pytest.mark.parametrize("mesh", [MESH, Mesh(tp=2)])
def test_megatron_counts(name, dropout, mesh):
    graph = small(name, dropout)[0]
    plan = make_plan(graph, mesh, Layout.load("tensor-parallel"), train=True)
    assert per_layer(plan) == 2 * [each_way(all_reduce=2)]
    plan = make_plan(graph, mesh, Layout.load("sequence-parallel"), train=True)
    assert per_layer(plan) == 2 * [each_way(all_gather=2, reduce_scatter=2)]


def test_dropout_draws_the_same_on_any_mesh():
    graph, arrays, _, _ = small("gpt2", True)
    plan = make_plan(graph, MESH, Layout.load("sequence-parallel"), train=True)
    loss = assert_runs_as_on_one_device(plan, arrays).outputs["loss"]
    assert loss != simulate(plan, arrays, seed=1).outputs["loss"]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("llama", {"*.{o,down}_proj.weight": [None, "tp"]}),
        ("llama", {"*.{q,up}_proj.weight": ["tp", None]}),
        ("gpt2", {"*.c_proj.weight": ["tp", None]}),
    ],
)
def test_one_weight_of_each_block_implies_the_megatron_layout(name, parameters):
    graph, mesh = small(name)[0], Mesh(tp=2)
    few = make_plan(graph, mesh, Layout(parameters=parameters), train=True)
    full = make_plan(graph, mesh, Layout.load("tensor-parallel"), train=True)
    in_layers = [key for key in few.gradients if re.search(r"\.\d+\.", key)]
    assert [few.specs[key] for key in in_layers] == [full.specs[key] for key in in_layers]
    assert per_layer(few) == 2 * [each_way(all_reduce=2)]


def attentions(plan):
    return [
        step for step in plan.steps if getattr(step, "op", "") == "scaled_dot_product_attention"
    ]


@pytest.mark.parametrize(
    ("name", "layout"), [("llama", "fully-sharded-context-parallel"), ("gpt2", "context-parallel")]
)
def test_context_parallelism_moves_only_keys_and_values(name, layout):
    plan = make_plan(small(name)[0], Mesh(dp=2, cp=2), Layout.load(layout), train=True)
    moved = {("forward", "all_gather", ("cp",)): 2, ("backward", "reduce_scatter", ("cp",)): 2}
    assert (per_layer(plan), plan.warnings) == (2 * [moved], ())
    assert_matches_pytorch(name, plan)


def test_stripes_balance_causal_attention_and_their_lack_is_warned_of():
    def plan_and_imbalance(layout):
        plan = make_plan(llama_8b(), Mesh(cp=8), layout)
        q = attentions(plan)[0].result.inputs.q
        pairs = [sum(sum(rows) + len(rows) for rows in q.local_ranges(at)[2]) for at in range(8)]
        return [each for each in plan.warnings if each.kind == "unbalanced"], max(pairs) / np.mean(
            pairs
        )

    warned, imbalance = plan_and_imbalance(Layout.load("context-parallel"))
    assert not warned and imbalance < 1.06
    (warning,), imbalance = plan_and_imbalance(Layout(inputs={"*": [None, "cp"]}))
    assert f"{imbalance:.1f} times its share" in warning.message


def test_hybrid_sharding_sends_only_shards_of_gradients_between_nodes():
    links = {"dp": Link(2e-5, 25e9), "fsdp": Link(2e-6, 300e9)}
    layout = Layout.load("hybrid-sharded")
    plan = make_plan(llama_8b(), Mesh(dp=2, fsdp=4), layout, train=True, links=links)
    assert round(plan.memory.parameters / GIB, 2) == 3.74
    between = [each for each in plan.collectives if "dp" in each.mesh_axes]
    assert {each.kind for each in between} == {"all_reduce"}
    assert sum(each.bytes for each in between) == pytest.approx(plan.memory.gradients, rel=1e-3)


def test_llama_8b_needs_memory_in_proportion_to_its_sequence():
    config, layout = llama_8b_config(), Layout.load("tensor-parallel")
    config.num_hidden_layers = 2
    graphs = [from_config(config, batch=1, seq=seq, train=True) for seq in (8192, 131072)]
    short, long = (make_plan(graph, Mesh(tp=8), layout, train=True).memory for graph in graphs)
    assert long.activations / short.activations == pytest.approx(16, rel=0.02)


def test_two_key_value_heads_on_four_devices():
    plan = make_plan(small("llama")[0], Mesh(tp=4), Layout.load("tensor-parallel"), train=True)
    warning = next(warning for warning in plan.warnings if warning.kind == "indivisible")
    assert warning.module == "model.layers.0.self_attn"
    assert "k_proj" in warning.message
    assert "2 does not divide by 4" in warning.message
    assert warning.message.endswith("sizes of tp that work: 1, 2")
    assert {step.result.inputs.q.dims[1] for step in attentions(plan)} == {("tp",)}
    assert per_layer(plan)[0]["forward", "all_gather", ("tp",)] == 2  # of keys and values
    assert_matches_pytorch("llama", plan)


def test_llama_8b():
    mesh = Mesh(dp=2, tp=4)
    plan = make_plan(llama_8b(), mesh, Layout.load("tensor-parallel"), train=True)
    assert round(plan.memory.parameters / GIB, 2) == 3.74
    assert per_layer(plan) == 32 * [each_way(all_reduce=2)]
    in_layers = [c for c in plan.collectives if "layers" in c.module and c.mesh_axes == ("tp",)]
    assert {each.bytes for each in in_layers} == {64 * 2**20}
    assert plan.warnings == ()


@pytest.mark.parametrize("base", ["tensor", "sequence"])
def test_llama_8b_peaks_are_as_the_docs_say(base):
    name = f"fully-sharded-{base}-parallel"
    page = (Path(__file__).parents[2] / "docs/planning.md").read_text(encoding="utf-8")
    row = re.search(rf"^\| `{name}` \| ([\d.]+) \| ([\d.]+) \|", page, re.MULTILINE)
    stated = [*map(float, row.groups())]
    gathered = f"version: 1\nextends: {name}\nmodules: {{lm_head: {{output: [dp, ...]}}}}"
    peaks = [
        make_plan(llama_8b(), Mesh(dp=2, tp=4), layout, train=True).memory.peak / GIB
        for layout in (Layout.load(name), Layout.parse(gathered))
    ]
    assert peaks == pytest.approx(stated, abs=0.05)


def test_the_models_own_plan_gathers_the_logits_and_is_warned_of():
    graph = llama_8b()
    plan = make_plan(graph, Mesh(dp=2, tp=4), Layout.from_hf(graph.metadata["tp_plan"]), train=True)
    assert per_layer(plan) == 32 * [each_way(all_reduce=2)]
    (warning,) = plan.warnings
    assert (warning.kind, warning.module) == ("gathered_output", "lm_head")
    assert warning.bytes == 4 * 2048 * 128256 * 2


@pytest.mark.parametrize("name", ["alternating windows", "dense then sparse"])
def test_a_model_with_two_kinds_of_layer_folds_and_keeps_its_plan(name):
    graph = from_config(deep_config(name), batch=4, seq=8, train=True)
    stored = sum(len(block.forward) for block in TrainingGraph(graph).blocks)
    assert stored < len(TrainingGraph(graph, fold=False).blocks[0].forward)
    assert_folding_agrees(graph, MESH, Layout.load("fully-sharded-sequence-parallel"))


def test_a_symbolic_model_gives_the_training_graph_of_an_import_at_those_sizes():
    config, layout = small_config("llama"), Layout.load("tensor-parallel")
    training = TrainingGraph(SymbolicModel(config, train=True), batch=4, seq=8).at(seq=12)
    expected = make_plan(from_config(config, batch=4, seq=12, train=True), MESH, layout, train=True)
    plan = Planner(training).plan(MESH, layout)
    assert (plan.collectives, plan.memory) == (expected.collectives, expected.memory)
