"""Transformers' experts become one op where their gate is one that it has, and products if not."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS  # noqa: E402
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts  # noqa: E402
from transformers.models.mixtral.modeling_mixtral import MixtralExperts  # noqa: E402

from shardwise import Mesh  # noqa: E402
from shardwise.plan import Layout, make_plan  # noqa: E402
from shardwise.plan.report import text_report  # noqa: E402
from tests.frontend.agreement import assert_agrees  # noqa: E402

SIZES = {"hidden_size": 4, "intermediate_size": 3, "num_local_experts": 4}


def imported(kind, config, **options):
    """The graph, once it agrees with transformers' loop over the experts."""
    torch.manual_seed(0)
    module = kind(config(**SIZES, **options, experts_implementation="eager")).double()
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=3)  # past GPT-OSS's limit
    x, weights = (torch.randn(6, n, dtype=torch.float64, requires_grad=True) for n in (4, 2))
    index = torch.tensor([[0, 3], [3, 0], [0, 2], [2, 0], [0, 3], [3, 2]])
    known = dict(ALL_EXPERTS_FUNCTIONS)
    graph = assert_agrees(module, (x, index, weights)).graph
    assert dict(ALL_EXPERTS_FUNCTIONS) == known
    return graph


@pytest.mark.parametrize(
    ("name", "activation"), [("gelu", "gelu"), ("gelu_pytorch_tanh", "gelu_tanh"), ("relu", "relu")]
)
def test_the_activation_is_recognised(name, activation):
    [node] = imported(MixtralExperts, transformers.MixtralConfig, hidden_act=name).nodes
    assert (node.op, node.attributes["activation"]) == ("experts", activation)


def test_a_clamped_gate_with_biases():
    graph = imported(GptOssExperts, transformers.GptOssConfig)
    [found] = [node.attributes for node in graph.nodes if node.op == "experts"]
    assert (found["gate"], found["limit"], found["shift"]) == ("interleaved", 7, 1)
    plan = make_plan(graph, Mesh(ep=2), Layout.load("expert-parallel"))
    assert {each.kind for each in plan.collectives} == {"all_to_all"}


def test_another_gate_runs_between_grouped_products_and_the_plan_says_what_that_costs():
    graph = imported(MixtralExperts, transformers.MixtralConfig, hidden_act="tanh")
    assert [node.op for node in graph.nodes].count("grouped_matmul") == 2
    assert make_plan(graph, Mesh(dp=2), Layout.load("data-parallel")).collectives == ()
    plan = make_plan(graph, Mesh(ep=2), Layout.load("expert-parallel"))
    assert [warning.kind for warning in plan.warnings] == ["gathered_experts"] * 2
    assert "144 parameters in f64, 72 active" in text_report(plan)
