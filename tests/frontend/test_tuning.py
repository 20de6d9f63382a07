"""Frozen parameters, adapters, and the wrappers that PEFT puts around layers."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

from shardwise import Mesh, ShardingError  # noqa: E402
from shardwise.cli import main  # noqa: E402
from shardwise.frontend import from_config, from_module, load_model  # noqa: E402
from shardwise.frontend.huggingface import build_model  # noqa: E402
from shardwise.plan import Layout, Plan, make_plan  # noqa: E402
from tests.frontend.models import small_config  # noqa: E402
from tests.plan.helpers import assert_runs_as_on_one_device  # noqa: E402


def trained(graph):
    return {name for name, value in graph.values.items() if value.trainable}


def test_a_shipped_layout_shards_a_peft_model_and_its_adapters():
    config = small_config("llama")
    config.num_hidden_layers = 1
    options = peft.LoraConfig(r=2, target_modules=["q_proj", "o_proj"], modules_to_save=["lm_head"])
    model = peft.get_peft_model(build_model(config, train=True), options)
    graph = from_module(model, (), {"input_ids": torch.zeros(2, 4, dtype=torch.long)})
    plan = make_plan(graph, Mesh(tp=2), Layout.load("sequence-parallel"), train=True)
    prefix = "base_model.model.model.layers.0.self_attn."
    expected = {
        "q_proj.base_layer.weight": "f32[32@tp, 32]",
        "q_proj.lora_A.default.weight": "f32[2, 32]",
        "q_proj.lora_B.default.weight": "f32[32@tp, 2]",
        "o_proj.base_layer.weight": "f32[32, 32@tp]",
        "o_proj.lora_A.default.weight": "f32[2, 32@tp]",
        "o_proj.lora_B.default.weight": "f32[32, 2]",
    }
    assert {name: str(plan.specs[prefix + name]) for name in expected} == expected
    head = "base_model.model.lm_head.modules_to_save.default.weight"
    assert str(plan.specs[head]) == "f32[96@tp, 32]"
    assert "parameter" not in {each.payload for each in plan.collectives}
    assert_runs_as_on_one_device(plan)


def test_adapters_on_quantized_layers(tmp_path):
    config = small_config("llama")
    config.quantization_config = {"load_in_4bit": True, "llm_int8_skip_modules": ["k_proj"]}
    config.save_pretrained(tmp_path)
    options = ["--mesh=tp=2", "--layout=hf", "--train", "--batch=1", "--seq=4", "--no-cache"]
    tuning = ["--lora=4", "--freeze=*.mlp", "--freeze=*.layers.0.*_A.*"]
    assert main(["plan", str(tmp_path), *options, *tuning, f"--json={tmp_path / 'plan.json'}"]) == 0
    plan = Plan.load(tmp_path / "plan.json")
    assert set(plan.gradients) == {
        f"model.layers.{layer}.self_attn.{name}_proj.lora_{side}.default.weight"
        for layer, side in [(0, "B"), (1, "A"), (1, "B")]
        for name in "qkvo"
    }
    weight = "model.layers.1.self_attn.{}_proj.base_layer.weight".format
    assert str(plan.specs[weight("q")]) == "f4e2m1fn[32@tp, 32]"
    assert str(plan.specs[weight("k")]) == "f32[16@tp, 32]"
    assert not {each.kind for each in plan.warnings} & {"quantization", "no_gradient"}


def test_a_saved_graph_is_frozen_as_its_config_is(tmp_path):
    config, path = small_config("gpt2"), tmp_path / "graph.json"
    (whole := from_config(config, batch=1, seq=2, train=True)).save(path)
    patterns = ["lm_head", "*.h.1"]  # the head is tied to the embedding
    left = {name for name in trained(whole) if ".h.1." not in name and ".wte." not in name}
    assert trained(load_model(path, freeze=patterns)) == left
    assert trained(from_config(config, batch=1, seq=2, train=True, freeze=patterns)) == left
    for options, message in [
        ({"freeze": "wpe"}, r"'wpe' matches no parameter or module. Did you mean '\*.wpe'"),
        ({"lora": 4}, "lora is for a Hugging Face model"),
        ({"revision": "v2"}, "revision is for a Hugging Face model"),
    ]:
        with pytest.raises(ShardingError, match=message):
            load_model(path, **options)


def test_a_rank_is_positive():
    with pytest.raises(ShardingError, match="lora is 0, but a rank must be at least 1"):
        from_config(small_config("gpt2"), lora=0)


def test_a_revision_is_asked_of_the_hub(tmp_path, monkeypatch):
    def fetch(name, *, revision, trust_remote_code):
        asked.append((name, revision))
        return small_config("gpt2")

    asked = []
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", fetch)
    graph = tmp_path / "graph.json"
    options = ["--revision=v2", "--no-cache", "--seq=1", f"--save-graph={graph}"]
    assert main(["plan", "some/model", *options]) == 0
    assert asked == [("some/model", "v2")]
    with pytest.raises(ShardingError, match="is not a hub name, so it has no revision 'v2'"):
        load_model(tmp_path, revision="v2")
