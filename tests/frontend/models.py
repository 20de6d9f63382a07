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
    "mixtral": (
        "MixtralConfig",
        {
            **_TEXT,
            **_TOKENS,
            "num_hidden_layers": 1,
            "num_key_value_heads": 2,
            "num_local_experts": 4,
        },
    ),
}
DENSE = [name for name in _SMALL if name != "mixtral"]


def small_config(name, *, dropout=True):
    kind, options = _SMALL[name]
    config = getattr(transformers, kind)(**options)
    if not dropout:
        config.update({key: 0.0 for key in config.to_dict() if "dropout" in key or "pdrop" in key})
    return config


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
