"""Tokens travel between real ranks, however unevenly they pick their experts."""

import pytest

from shardwise import Mesh

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from transformers import GptOssConfig, MixtralConfig  # noqa: E402
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts  # noqa: E402
from transformers.models.mixtral.modeling_mixtral import MixtralExperts  # noqa: E402

from shardwise.plan import Graph, Layout  # noqa: E402
from shardwise.torch import parallelize, trial_step  # noqa: E402
from tests.runtime.ranks import assert_close, gradients, on_ranks  # noqa: E402

BATCH = {"*": [["dp", "ep"], ...]}
# By mesh: a layout for Mixtral's experts. None of the sizes below divides by 4.
LAYOUTS = {
    "ep=4": "expert-parallel",
    "dp=2,ep=2": "fully-sharded-expert-parallel",
    "ep=2,tp=2": {"gate_up_proj": ["ep", [2, "tp"], None], "down_proj": ["ep", None, "tp"]},
    "tp=2,ep=2": {"*": [["ep", "tp"], ...]},
}


def assert_same_steps(kind, config, mesh):
    sizes = {"hidden_size": 4, "intermediate_size": 6, "num_local_experts": 6}
    plain = kind(config(**sizes, experts_implementation="eager"))
    for parameter in plain.parameters():
        torch.nn.init.normal_(parameter)
    layout = LAYOUTS[mesh]
    if isinstance(layout, dict):
        layout = Layout(inputs=BATCH, parameters=layout, optional_axes=["dp"])
    x, weights = torch.randn(5, 4), torch.rand(5, 2)
    picks = [torch.rand(5, 6).topk(2).indices, torch.tensor([[0, 1]] * 5)]  # then all for one rank
    parallel = parallelize(plain, (x, picks[0], weights), Mesh.from_string(mesh), layout)
    for index in picks:
        results = []
        for module in parallel, plain:
            module.zero_grad()
            given = {"x": x.clone().requires_grad_(), "weights": weights.clone().requires_grad_()}
            out = module(given["x"], index, given["weights"])
            out.square().sum().backward()
            results.append({"out": out} | gradients(module) | {k: v.grad for k, v in given.items()})
        assert_close(*results)
    assert "all_to_all" in {each.kind for each in parallel.plan.collectives}


@pytest.mark.parametrize("mesh", LAYOUTS)
def test_outputs_and_gradients_are_those_of_one_process(mesh):
    on_ranks(4, assert_same_steps, MixtralExperts, MixtralConfig, mesh)


def test_experts_with_biases_and_transposed_weights():
    on_ranks(4, assert_same_steps, GptOssExperts, GptOssConfig, "ep=4")


@pytest.mark.parametrize("tokens", [8, 7])
def test_a_trial_accounts_for_every_row_and_measures_the_imbalance(tokens, tmp_path):
    """A graph's made-up indices are 0 and 1, so the first rank gets all the rows."""
    graph = Graph("experts")
    x = graph.input("x", (tokens, 4), trainable=True)
    routes = graph.input("index", (tokens, 2), "int64"), graph.input("weights", (tokens, 2))
    up, down = graph.parameter("gate_up_proj", (8, 6, 4)), graph.parameter("down_proj", (8, 4, 3))
    graph.output(graph.call("experts", x, *routes, up, down, None), "y")
    graph.save(tmp_path / "graph.json")
    setup = trial_step.Setup(str(tmp_path / "graph.json"), "expert-parallel", train=True)
    seen = on_ranks(4, trial_step.run_in_parallel, setup, Mesh(ep=4))[0]
    assert seen.predicted == seen.observed
    assert [each.bytes for each in seen.observed[1:]] == [tokens * 2 * 4 * 4 // 4] * 4
    assert seen.imbalance == 4
