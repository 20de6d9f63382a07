"""The shipped layouts fit the families of models that the docs name."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from shardwise import Mesh  # noqa: E402
from shardwise.frontend import from_config, from_module  # noqa: E402
from shardwise.plan import Layout, make_plan  # noqa: E402
from tests.plan.helpers import assert_runs_as_on_one_device  # noqa: E402

MESH = Mesh(dp=2, tp=2)
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 96}


def graph_of(model_type):
    options = SMALL | {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 3}
    config = transformers.AutoConfig.for_model(model_type, **options)
    return from_config(config, batch=4, seq=8, train=True)


def in_second_layer(plan, phase):
    return sorted(
        (each.kind, *each.mesh_axes)
        for each in plan.collectives
        if each.phase == phase and ".1." in f"{each.module}." and "parameter" not in each.payload
    )


def assert_is_megatron(graph):
    expected = {
        "tensor-parallel": 2 * [("all_reduce", "tp")],
        "sequence-parallel": 2 * [("all_gather", "tp")] + 2 * [("reduce_scatter", "tp")],
    }
    for layout, collectives in expected.items():
        plan = make_plan(graph, MESH, Layout.load(layout), train=True)
        assert plan.warnings == ()
        assert in_second_layer(plan, "forward") == in_second_layer(plan, "backward") == collectives
    return plan


@pytest.mark.parametrize(
    "model_type",
    ["bloom", "deberta-v2", "distilbert", "glm4", "modernbert", "mpt", "opt", "roberta"],
)
def test_two_reductions_per_layer(model_type):
    assert_is_megatron(graph_of(model_type))


def test_pytorchs_own_layers():
    """Their attention flattens sequence x batch, so the batch is sharded in strides."""
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    assert_runs_as_on_one_device(assert_is_megatron(from_module(encoder, torch.ones(4, 8, 32))))


@pytest.mark.parametrize("model_type", ["cohere", "gpt_neox", "phi"])
def test_blocks_side_by_side_share_one_reduction(model_type):
    plan = make_plan(graph_of(model_type), MESH, Layout.load("tensor-parallel"))
    assert plan.warnings == ()
    assert in_second_layer(plan, "forward") == [("all_reduce", "tp")]
