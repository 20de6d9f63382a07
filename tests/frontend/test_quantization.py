"""Quantized weights are counted as they are stored, or a warning says why not."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from shardwise import Mesh, ShardingError  # noqa: E402
from shardwise.frontend import from_config, from_module, load_model  # noqa: E402
from shardwise.frontend.huggingface import build_model  # noqa: E402
from shardwise.frontend.huggingface.quantizing import quantized_weights  # noqa: E402
from shardwise.plan import Layout, make_plan  # noqa: E402
from shardwise.plan.report import text_report  # noqa: E402
from tests.frontend.agreement import Function  # noqa: E402
from tests.frontend.models import small_config  # noqa: E402
from tests.plan.helpers import assert_runs_as_on_one_device  # noqa: E402

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 8}
FP8, FP4, EXPONENT = "float8_e4m3fn", "float4_e2m1fn", "float8_e8m0fnu"
DOWN, EXPERTS = "model.layers.0.mlp.down_proj.weight", "model.layers.0.mlp.experts.down_proj"


def quantized(name, settings):
    config = small_config(name, dropout=False)
    config.update({"quantization_config": settings, "dtype": torch.bfloat16})
    return config


def read(settings, name="llama", dtype=None, train=False):
    with torch.device("meta"):
        model = build_model(config := quantized(name, settings))
    return quantized_weights(model, config, dtype, train)


def compressed(targets=("Linear",), **weights):
    groups = {"group_0": {"targets": list(targets), "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ["lm_head"]}


@pytest.mark.parametrize(
    ("settings", "stored"),
    [
        (GPTQ, ("uint4", (1, 8), "float16", "uint4")),
        (GPTQ | {"bits": 3, "group_size": -1}, ("uint3", (1, 64), "float16", "uint3")),
        ({"quant_method": "AWQ"}, ("uint4", (1, 128), "float16", "uint4")),
        ({"quant_method": "fp8"}, (FP8, (128, 128), "float32", None)),
        ({"quant_method": "fp8", "weight_block_size": None}, (FP8, (32, 64), "float32", None)),
        (transformers.FineGrainedFP8Config(scale_fmt="ue8m0"), (FP8, (128, 128), EXPONENT, None)),
        ({"load_in_8bit": True}, ("int8", (1, 64), "float32", None)),
        ({"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, (FP4, (1, 64), "uint8", None)),
        (
            compressed(num_bits=4, strategy="group", group_size=16),
            ("int4", (1, 16), "bfloat16", None),
        ),
        (
            compressed(num_bits=4, type="float", strategy="tensor_group", group_size=16),
            (FP4, (1, 16), FP8, None),
        ),
    ],
)
def test_each_method_covers_the_layers_and_not_the_head(settings, stored):
    found, warnings = read(settings)
    assert (found[DOWN], len(found), warnings) == (stored, 14, [])


def test_which_weights_are_covered():
    assert len(read(GPTQ | {"modules_to_not_convert": ["model.layers.1", "q_proj"]})[0]) == 6
    assert len(read(compressed([r"re:.*mlp\..*"], num_bits=8))[0]) == 6
    assert "lm_head.weight" in read(GPTQ | {"lm_head": True})[0]
    assert "lm_head.weight" not in read(GPTQ | {"lm_head": True}, "gpt2")[0]  # it is tied
    assert read(GPTQ, "gpt2")[0]["transformer.h.0.mlp.c_fc.weight"].block == (8, 1)
    found = read({"quant_method": "mxfp4"}, "mixtral")[0]
    assert (found[EXPERTS], len(found)) == ((FP4, (1, 1, 32), EXPONENT, None), 2)
    assert EXPERTS not in read({"load_in_4bit": True}, "mixtral")[0]
    assert read({"quant_method": "fp8", "dequantize": True}) == ({}, [])


@pytest.mark.parametrize(
    ("settings", "named", "count"),
    [
        ({"quant_method": "aqlm"}, "quant_method 'aqlm' is not understood", 0),
        (GPTQ | {"bits": 5}, "bits 5 is not", 0),
        (GPTQ | {"bits": [4]}, "bits [4] is not", 0),
        (GPTQ | {"group_size": 0}, "group_size 0 is not", 0),
        (GPTQ | {"modules_to_not_convert": ["("]}, "the pattern '(' is not", 0),
        (GPTQ | {"dynamic": {"-:.*mlp.*": {}}}, "dynamic is not", 14),
        (compressed(strategy="token"), "strategy 'token' is not", 0),
        ({"quant_method": "mxfp4"}, "covers none of the layers", 0),
    ],
)
def test_a_warning_names_what_is_not_understood(settings, named, count):
    found, [warning] = read(settings)
    assert named in warning and len(found) == count


def test_trained_weights_are_not_quantized():
    found, [warning] = read(GPTQ, train=True)
    assert not found and "14 weights that are trained" in warning


def test_the_bytes_and_the_warnings_are_in_the_plan_also_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDWISE_CACHE_DIR", str(tmp_path / "cache"))
    quantized("llama", GPTQ | {"dynamic": {"+:.*": {}}}).save_pretrained(tmp_path)
    first, again = (load_model(tmp_path, batch=1, seq=1, cache=True) for _ in range(2))
    assert (first.values, first.nodes, first.metadata) == (
        again.values,
        again.nodes,
        again.metadata,
    )
    layout = Layout.load("tensor-parallel")
    plan = make_plan(again, Mesh(tp=2), layout)
    layers, vocabulary, norms = 2 * (2 * 32 * 32 + 2 * 16 * 32 + 3 * 32 * 64), 2 * 96 * 32, 5 * 32
    sharded = layers / 2 + layers / 8 * (2 + 1 / 2) + vocabulary * 2
    assert plan.memory.parameters == sharded / 2 + norms * 2
    assert f"{layers + vocabulary + norms:,} parameters in bf16/u4;" in text_report(plan)
    assert {each.payload for each in plan.collectives} == {"activation"}
    assert [each.kind for each in plan.warnings] == ["quantization"]
    assert "dequantize" not in {node.op for node in again.nodes}
    assert_runs_as_on_one_device(plan)
    warned = " ".join(each.message for each in make_plan(again, Mesh(tp=8), layout).warnings)
    assert "8 equal shards on tp would cut through its 4 blocks" in warned


def test_quantized_experts_stay_on_their_devices_and_are_not_kept_dequantized():
    config = quantized("mixtral", {"quant_method": "fp8", "weight_block_size": [16, 16]})
    pytest.importorskip("peft")
    config.num_hidden_layers = 1
    graph = from_config(config, batch=2, seq=2, train=True, lora=2)
    plan = make_plan(graph, Mesh(ep=2), Layout.load("expert-parallel"), train=True)
    assert str(plan.specs[EXPERTS]) == "f8e4m3fn[8@ep, 32, 64]"
    assert str(plan.specs[f"{EXPERTS}_scale"]) == "f32[8@ep, 2, 4]"
    assert "all_gather" not in {each.kind for each in plan.collectives}
    phases = [step.phase for step in plan.steps if getattr(step, "op", "") == "dequantize"]
    assert phases == ["forward"] * 2 + ["backward"] * 2
    assert_runs_as_on_one_device(plan)


def test_a_narrow_dtype_is_that_of_the_layers_weights():
    config = quantized("gpt2", GPTQ)
    values = from_config(config, batch=1, seq=2, dtype=FP8).values
    assert values["transformer.h.0.mlp.c_fc.weight"].dtype == FP8
    assert values["transformer.h.0.mlp.c_fc.weight_scale"].shape == (1, 128)
    assert values["transformer.wte.weight"].dtype == "bfloat16"
    with pytest.raises(ShardingError, match="in which no model computes"):
        from_config(config, dtype=EXPONENT)


def test_a_buffer_of_exponents(tmp_path):
    module = Function(lambda x: x * module.scale.float())
    module.register_buffer("scale", torch.ones(4).to(torch.float8_e8m0fnu))
    torch.export.save(torch.export.export(module, (torch.ones(4),)), tmp_path / "model.pt2")
    for graph in from_module(module, (torch.ones(4),)), load_model(tmp_path / "model.pt2"):
        assert graph.values["scale"].dtype == EXPONENT
        assert make_plan(graph, Mesh(dp=1)).memory.buffers == 4
