"""Small Hugging Face models, and their plans."""

from functools import cache

from shardwise import Mesh
from shardwise.cost import Cluster, Device, Estimator, Job, Trainer
from shardwise.emit import emit
from shardwise.frontend import SymbolicModel
from shardwise.frontend.loading import layout_for
from shardwise.plan import Layout

H100 = Cluster(Device.load("h100-sxm"))
SEQ, VOCABULARY = 32, 256
MLP_ONLY = """
parameters:
  "*.{gate,up}_proj.weight": [tp, null]
  "*.down_proj.weight": [null, tp]
"""
_TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
_DECODER = {
    **_TOKENS,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 16,
}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 10000,
    "factor": 40.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "original_max_position_embeddings": 4096,
}
_EXPERTS = {"moe_intermediate_size": 48, "num_experts_per_tok": 2}
# Each is a model type, and its config's arguments.
MODELS = {
    "llama": ("llama", _DECODER),
    "llama-3.2": (
        "llama",
        _DECODER
        | {"tie_word_embeddings": True, "rope_parameters": _LLAMA3_ROPE}
        | {"max_position_embeddings": 131072, "num_hidden_layers": 7},
    ),
    "llama-7-layers": ("llama", _DECODER | {"num_hidden_layers": 7}),
    "mistral": ("mistral", _DECODER | {"sliding_window": 16}),
    "qwen2": ("qwen2", _DECODER),
    "qwen3": ("qwen3", _DECODER),
    "gemma2": ("gemma2", _DECODER),
    "olmo2": ("olmo2", _DECODER),
    "phi3": ("phi3", _DECODER | {"head_dim": 8}),
    "mixtral": ("mixtral", _DECODER | {"num_local_experts": 8}),
    "qwen3_moe": ("qwen3_moe", _DECODER | _EXPERTS | {"num_experts": 8, "mlp_only_layers": [1]}),
    "deepseek_v3": (
        "deepseek_v3",
        {key: value for key, value in _DECODER.items() if key != "head_dim"}
        | _EXPERTS
        | {"num_key_value_heads": 8, "n_routed_experts": 8, "n_group": 2, "topk_group": 1}
        | {"q_lora_rank": 24, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8}
        | {"v_head_dim": 16, "first_k_dense_replace": 1, "rope_parameters": _YARN}
        | {"max_position_embeddings": 163840},
    ),
    "gpt2": ("gpt2", _TOKENS | {"n_embd": 64, "n_layer": 4, "n_head": 8, "n_positions": 64}),
}


def config_of(name):
    from transformers import AutoConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    kind, arguments = MODELS[name]
    architectures = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[kind]]
    return AutoConfig.for_model(kind, architectures=architectures, **arguments)


@cache
def symbolic(name):
    return SymbolicModel(config_of(name), dtype="bfloat16", train=True)


@cache
def estimator_of(name):
    return Estimator(symbolic(name))


def layout_of(name, layout):
    """A shipped layout's name, hf, or the text of a file."""
    if layout == "hf":
        return layout_for(symbolic(name).graph(seq=SEQ), layout)
    return Layout.parse(f"version: 1\n{layout}") if ":" in layout else Layout.load(layout)


def planned(name, mesh, layout, trainer="pytorch", **settings):
    """The plan and its estimate."""
    job = Job(**{"batch": 32, "micro_batch": 2, "seq": SEQ, **settings})
    arguments = H100, Mesh.from_string(mesh), layout_of(name, layout), job
    estimator = estimator_of(name)
    return estimator.plan(*arguments), estimator.estimate(*arguments, Trainer.load(trainer))


def emitted(target, name, mesh, layout, **settings):
    return emit(target, *planned(name, mesh, layout, **settings))
