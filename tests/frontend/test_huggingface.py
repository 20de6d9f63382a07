"""From a config on disk to a graph."""

import json

import pytest

transformers = pytest.importorskip("transformers")

from shardwise import ShardingError  # noqa: E402
from shardwise.cli import main  # noqa: E402
from shardwise.frontend import from_config, load_model  # noqa: E402
from shardwise.frontend.huggingface import build_model, load_config  # noqa: E402
from shardwise.frontend.loading import model_kind  # noqa: E402
from shardwise.plan import Graph  # noqa: E402
from tests.frontend.models import small_config  # noqa: E402


def folder_with(folder, name, **changes):
    (folder / "config.json").write_text(json.dumps(small_config(name).to_dict() | changes))
    return folder


def test_the_command_plans_a_folder_with_its_own_layout_and_saves_the_graph(tmp_path, capsys):
    folder = folder_with(tmp_path, "llama", dtype="bfloat16")
    options = ["--mesh=dp=3,tp=2", "--layout=hf", "--seq=4", "--train"]
    assert main(["plan", str(folder), *options, f"--save-graph={tmp_path / 'graph.json'}"]) == 0
    report = capsys.readouterr().out
    assert "in bf16; input_ids i64[9, 4]" in report  # the default batch, rounded up for dp
    assert "model.layers.0-1 (2 layers), each:" in report
    assert "the output logits" in report
    assert main(["plan", str(tmp_path / "graph.json"), *options]) == 0
    assert capsys.readouterr().out == report
    assert Graph.load(tmp_path / "graph.json").loss is not None


def test_the_named_class_is_built(tmp_path):
    folder_with(tmp_path, "bert", architectures=["BertForSequenceClassification"])
    graph = load_model(tmp_path / "config.json", batch=3, seq=4, train=True)
    assert graph.name == "BertForSequenceClassification"
    assert graph.values["labels"].shape == (3,)


@pytest.mark.parametrize("named", [["set_seed"], ["LlamaModel"], ["NoSuchModel"]])
def test_a_name_that_is_no_model_of_this_config_is_passed_over(tmp_path, named):
    config = load_config(folder_with(tmp_path, "bert", architectures=named))
    assert type(build_model(config)).__name__ == "BertForMaskedLM"
    assert config.use_cache  # the caller's config is left as it was


def test_a_part_without_fused_attention():
    decoder = transformers.TrOCRConfig(d_model=32, decoder_layers=1, vocab_size=96)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        small_config("vit"), decoder, architectures=["VisionEncoderDecoderModel"]
    )
    assert from_config(config, batch=2, seq=4).values["decoder_input_ids"].shape == (2, 4)


def test_the_language_model_of_a_larger_config():
    config = transformers.Llama4Config(text_config={"num_hidden_layers": 1}, dtype="bfloat16")
    model = _on_meta(config)
    assert (type(model).__name__, str(model.dtype)) == ("Llama4ForCausalLM", "torch.bfloat16")


def test_a_config_with_two_text_parts():
    parts = {
        "text_encoder": small_config("t5"),
        "audio_encoder": transformers.EncodecConfig(),
        "decoder": transformers.MusicgenDecoderConfig(num_hidden_layers=1),
    }
    assert _on_meta(transformers.MusicgenConfig(**parts)).config.num_codebooks == 4


def _on_meta(config):
    with pytest.importorskip("torch").device("meta"):
        return build_model(config)


def test_training_runs_every_layer_of_a_model_with_layerdrop():
    """This model also makes one parameter on the CPU, whatever the default device."""
    config = transformers.Wav2Vec2Config(num_hidden_layers=3, layerdrop=0.9)
    modules = {node.module for node in from_config(config, batch=2, train=True).nodes}
    assert modules >= {f"encoder.layers.{layer}.attention.q_proj" for layer in range(3)}


def test_code_from_the_repository_is_never_run(tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    with pytest.raises(ShardingError, match="needs code from its own repository"):
        load_model(folder_with(tmp_path, "llama", model_type="custom", auto_map=code))
    kernels = dict.fromkeys(["attn_implementation", "_attn_implementation"], "someone/kernel")
    model = build_model(load_config(folder_with(tmp_path, "llama", auto_map=code, **kernels)))
    assert type(model) is transformers.LlamaForCausalLM
    assert model.config._attn_implementation == "sdpa"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"model_type": "lama"}, {}, "cannot read its config: .*lama"),
        ({"hidden_size": "wide"}, {}, "cannot read its config: .*hidden_size"),
        ({"hidden_act": "nothing"}, {}, "cannot build LlamaForCausalLM"),
        ({}, {"batch": 0}, "batch is 0, but it must be at least 1"),
        ({}, {"seq": 10**20}, "seq is 10+, but it must be .* below"),
        ({}, {"dtype": "int8"}, "weights need a floating-point type"),
        ({}, {"dtype": "bfloat"}, "Did you mean 'bfloat16'"),
    ],
)
def test_bad_configs_and_options_are_refused(tmp_path, changes, options, message):
    with pytest.raises(ShardingError, match=message):
        load_model(folder_with(tmp_path, "llama", **changes), **options)


def test_an_image_model_has_no_seq():
    with pytest.raises(ShardingError, match="takes images, so it has no seq"):
        from_config(small_config("vit"), seq=8)


def test_a_folder_needs_a_config(tmp_path):
    with pytest.raises(ShardingError, match=r"the folder has no config\.json"):
        load_model(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_read(tmp_path, encoding):
    path = tmp_path / "small.json"
    path.write_text(small_config("gpt2").to_json_string(), encoding, newline="\r\n")
    assert model_kind(path) == "config"
    assert load_config(path).n_embd == 32
