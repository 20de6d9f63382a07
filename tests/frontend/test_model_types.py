"""Models whose configs or code need more than a trace. `benchmarks.model_types` tries them all."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from shardwise import Mesh, ShardingError  # noqa: E402
from shardwise.frontend import from_config  # noqa: E402
from shardwise.frontend.huggingface import build_model  # noqa: E402
from shardwise.frontend.huggingface.languages import use_default_language  # noqa: E402
from shardwise.plan import Layout, make_plan  # noqa: E402
from tests.frontend.agreement import assert_agrees  # noqa: E402

SMALL = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 32}


def test_an_empty_head_size_is_the_usual_one():
    config = transformers.HunYuanDenseV1Config(**SMALL, num_attention_heads=2)
    assert build_model(config).model.layers[0].self_attn.head_dim == 8
    assert config.head_dim is None


def test_an_empty_size_with_no_usual_value_is_named():
    with pytest.raises(ShardingError, match=r"The config leaves .*n_routed_experts.* empty"):
        from_config(transformers.Dots1Config(num_hidden_layers=1))


def test_experts_that_split_their_tokens_by_count():
    torch.manual_seed(0)
    config = transformers.JetMoeConfig(**SMALL, num_key_value_heads=2, kv_channels=4)
    config.initializer_range, config.num_local_experts = 0.5, 3
    inputs = {"input_ids": torch.randint(32, (2, 3))}
    graph = assert_agrees(build_model(config), (), inputs, tolerance=1e-3).graph
    assert make_plan(graph, Mesh(dp=2), Layout.load("data-parallel")).collectives == ()


@pytest.mark.parametrize("options", [{}, {"adapter_layer_norm": True, "ln_before_adapter": False}])
def test_adapters_by_language(options):
    languages = {"languages": ["en_XX", "de_DE"], "default_language": "de_DE"}
    config = transformers.XmodConfig(**SMALL, num_attention_heads=2, **languages, **options)
    model, tokens = build_model(config), torch.randint(32, (2, 3))
    expected = model(tokens).logits
    use_default_language(model)
    torch.testing.assert_close(model(tokens).logits, expected)


def test_a_part_whose_package_is_missing_is_left_out_with_a_warning(monkeypatch):
    def missing(*_, **__):
        raise ImportError("it requires the timm library")

    monkeypatch.setattr(transformers.CLIPVisionModel, "__init__", missing)
    text = transformers.LlamaConfig(**SMALL, num_attention_heads=2)
    graph = from_config(transformers.LlavaConfig(text_config=text, dtype="bfloat16"), seq=2)
    assert (graph.name, graph.values["lm_head.weight"].dtype) == ("LlamaForCausalLM", "bfloat16")
    [warning] = make_plan(graph, Mesh(dp=1)).warnings
    assert warning.kind == "missing_part" and "timm" in warning.message
