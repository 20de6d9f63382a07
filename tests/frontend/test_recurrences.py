"""A loop over the tokens becomes one op, with the values and gradients of transformers' own."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tests.frontend.agreement import assert_agrees  # noqa: E402


def mamba():
    config = transformers.MambaConfig(hidden_size=4, state_size=3, num_hidden_layers=1)
    return transformers.models.mamba.modeling_mamba.MambaMixer(config, 0), ()


def griffin():
    config = transformers.RecurrentGemmaConfig(hidden_size=4, num_attention_heads=2)
    file = transformers.models.recurrent_gemma.modeling_recurrent_gemma
    return file.RecurrentGemmaRglru(config), (torch.tensor([[0, 1, 2, 0, 1]] * 2),)


def rwkv():
    config = transformers.RwkvConfig(hidden_size=4, num_hidden_layers=1)
    return transformers.models.rwkv.modeling_rwkv.RwkvSelfAttention(config), ()


@pytest.mark.parametrize(("layer", "scans"), [(mamba, 1), (griffin, 1), (rwkv, 2)])
def test_a_recurrent_layer(layer, scans):
    torch.manual_seed(0)
    module, others = layer()
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    plan = assert_agrees(module.eval(), (torch.randn(2, 5, 4), *others), tolerance=1e-4)
    assert [node.op for node in plan.graph.nodes].count("linear_recurrence") == scans
