"""Configs of real architectures: small ones to compute with, and Llama-8B."""

import transformers

_TEXT = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
_TOKENS = {"vocab_size": 96, "bos_token_id": 1, "eos_token_id": 2}
_SMALL = {
    "llama": (
        "LlamaConfig",
        {**_TEXT, **_TOKENS, "num_hidden_layers": 2, "num_key_value_heads": 2},
    ),
    "gpt2": ("GPT2Config", {**_TOKENS, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 16}),
    "bert": ("BertConfig", {**_TEXT, "num_hidden_layers": 2, "vocab_size": 96}),
    "t5": (
        "T5Config",
        {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "vocab_size": 96},
    ),
    "vit": ("ViTConfig", {**_TEXT, "num_hidden_layers": 2, "image_size": 16, "patch_size": 4}),
    "resnet": (
        "ResNetConfig",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2], "image_size": 32},
    ),
}
DENSE = list(_SMALL)

_SPARSE = {**_TEXT, **_TOKENS, "num_hidden_layers": 1, "num_key_value_heads": 4}
_SPARSE |= {"num_experts_per_tok": 2}
_LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4}
_SMALL |= {
    "mixtral": ("MixtralConfig", {**_SPARSE, "num_local_experts": 8}),
    "qwen3_moe": (
        "Qwen3MoeConfig",
        {**_SPARSE, "num_experts": 6, "moe_intermediate_size": 16, "norm_topk_prob": True},
    ),
    "deepseek_v3": (
        "DeepseekV3Config",
        {**_SPARSE, **_LATENT, "v_head_dim": 8, "first_k_dense_replace": 0}
        | {"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "moe_intermediate_size": 16},
    ),
}


def small_config(name, *, dropout=True):
    kind, options = _SMALL[name]
    config = getattr(transformers, kind)(**options)
    if not dropout:
        config.update({key: 0.0 for key in config.to_dict() if "dropout" in key or "pdrop" in key})
    return config


_DECODER = {**_TEXT, **_TOKENS, "num_key_value_heads": 2, "head_dim": 8, "num_hidden_layers": 4}
_DEEP = {
    "llama": ("LlamaConfig", {**_DECODER, "num_hidden_layers": 3}),
    "bert": ("BertConfig", {**_SMALL["bert"][1], "num_hidden_layers": 3}),
    "t5": ("T5Config", {**_SMALL["t5"][1], "num_layers": 3}),
    "resnet": ("ResNetConfig", {**_SMALL["resnet"][1], "depths": [1, 3]}),
    "alternating windows": ("Gemma2Config", {**_DECODER, "sliding_window": 4}),
    "dense then sparse": (
        "Qwen3MoeConfig",
        {**_DECODER, "mlp_only_layers": [0, 1], "num_experts": 8, "moe_intermediate_size": 16},
    ),
    "per-layer scales": (
        "GPT2Config",
        {**_SMALL["gpt2"][1], "n_layer": 3, "scale_attn_by_inverse_layer_idx": True},
    ),
}


def deep_config(name):
    """One with enough layers for some to repeat."""
    kind, options = _DEEP[name]
    return getattr(transformers, kind)(**options)


def contents(graph):
    """All of a graph, in order, as lines that tell 1 from 1.0."""
    tables = graph.values, graph.aliases, graph.outputs, graph.updates
    items = [item for table in tables for item in table.items()]
    return [repr(each) for each in (graph.name, graph.loss, *graph.nodes, *items)]


def llama_8b_config():
    return transformers.LlamaConfig(
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        max_position_embeddings=8192,
        dtype="bfloat16",
    )
