"""A Hugging Face config as the flags with which Megatron-LM builds the same model."""

from collections.abc import Mapping
from typing import Any

from shardwise.emit.handover import Handover

__all__: list[str] = []

_Flags = dict[str, Any]
_TYPES = ("deepseek_v3", "gpt2", "llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe")
_GELUS = ("gelu", "gelu_new", "gelu_pytorch_tanh")
# What Megatron has as constants.
_LLAMA3 = {"low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}
_LATENT_YARN = {"beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 4096}
_GPT2 = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}


def model_flags(job: Handover) -> _Flags:
    config, graph = job.usage.config, job.usage.graph
    if not config:
        job.refuse("a graph without its config, which gives the shape: plan from a config.json")
        return {}
    if config.get("model_type") not in _TYPES:
        job.refuse(
            f"a model of the type {config.get('model_type')}: flags are written for "
            + ", ".join(_TYPES)
        )
        return {}
    is_tied = "lm_head.weight" in graph.aliases
    job.refuse(
        f"{graph.name}, which has no lm_head: it trains language models",
        not is_tied and "lm_head.weight" not in graph.values,
    )
    try:
        flags = _gpt2(job, config) if config["model_type"] == "gpt2" else _llama(job, config)
        vocabulary, tensor = config["vocab_size"], job.size(job.usage.tensor)
        padded = -(-vocabulary // tensor) * tensor
    except KeyError as error:
        job.refuse(f"a config without {error}")
        return {}
    except (TypeError, ValueError) as error:
        job.refuse(f"a damaged config: {error}")
        return {}
    job.note(f"It pads the vocabulary of {vocabulary} to {padded}.", padded != vocabulary)
    return flags | {
        "vocab-size": vocabulary,
        "padded-vocab-size": padded,
        "make-vocab-size-divisible-by": 1,
        "untie-embeddings-and-output-weights": not is_tied,
        "init-method-std": config.get("initializer_range"),
    }


def _gpt2(job: Handover, config: Mapping[str, Any]) -> _Flags:
    _require(job, config, _GPT2 | {"embd_pdrop": config["resid_pdrop"]})
    activation = config["activation_function"]
    job.refuse(f"the activation {activation} in GPT-2", activation not in _GELUS)
    return {
        "num-layers": config["n_layer"],
        "hidden-size": config["n_embd"],
        "ffn-hidden-size": config["n_inner"] or 4 * config["n_embd"],
        "num-attention-heads": config["n_head"],
        "max-position-embeddings": config["n_positions"],
        "position-embedding-type": "learned_absolute",
        "normalization": "LayerNorm",
        "norm-epsilon": config["layer_norm_epsilon"],
        "no-bias-gelu-fusion": activation == "gelu",  # the fused one is the approximation
        "attention-dropout": config["attn_pdrop"],
        "hidden-dropout": config["resid_pdrop"],
    }


def _llama(job: Handover, config: Mapping[str, Any]) -> _Flags:
    _require(job, config, {"hidden_act": "silu"})
    return {
        "num-layers": config["num_hidden_layers"],
        "hidden-size": config["hidden_size"],
        "ffn-hidden-size": config["intermediate_size"],
        "num-attention-heads": config["num_attention_heads"],
        **(_latent_attention(job, config) if "kv_lora_rank" in config else _attention(job, config)),
        "max-position-embeddings": max(config["max_position_embeddings"], job.seq or 0),
        **_rope(job, config),
        "normalization": "RMSNorm",
        "norm-epsilon": config["rms_norm_eps"],
        "swiglu": True,
        **_biases(job),
        "attention-dropout": config["attention_dropout"],
        "hidden-dropout": 0.0,
        **(_experts(job, config) if job.usage.experts_steps else {}),
    }


def _attention(job: Handover, config: Mapping[str, Any]) -> _Flags:
    heads = config["num_attention_heads"]
    groups = config["num_key_value_heads"] or heads
    flags = {
        "group-query-attention": groups != heads,
        "num-query-groups": groups if groups != heads else None,
        "kv-channels": config.get("head_dim") or config["hidden_size"] // heads,
        "qk-layernorm": _has(job, ".q_norm.weight"),
    }
    slides = [int(kind == "sliding_attention") for kind in config.get("layer_types") or ()]
    if (window := config.get("sliding_window")) and (any(slides) or not slides):
        flags["window-size"] = f"{window - 1},0"  # it does not count the token itself
        flags["window-attn-skip-freq"] = None if all(slides) else _pattern(slides)
    return flags


def _latent_attention(job: Handover, config: Mapping[str, Any]) -> _Flags:
    _require(job, config, {"attention_bias": False})
    return {
        "multi-latent-attention": True,
        "q-lora-rank": config["q_lora_rank"],
        "kv-lora-rank": config["kv_lora_rank"],
        "qk-head-dim": config["qk_nope_head_dim"],
        "qk-pos-emb-head-dim": config["qk_rope_head_dim"],
        "v-head-dim": config["v_head_dim"],
        "qk-layernorm": True,
    }


def _rope(job: Handover, config: Mapping[str, Any]) -> _Flags:
    rope, is_latent = config["rope_parameters"], "kv_lora_rank" in config
    kind, base = rope.get("rope_type", "default"), rope["rope_theta"]
    job.refuse(f"the rope_theta {base}: it takes a whole number", base != int(base))
    _require(job, rope, {"partial_rotary_factor": 1, "attention_factor": None})
    flags: _Flags = {"position-embedding-type": "rope", "rotary-base": int(base)}
    if kind == "default":
        return flags | {"rope-type": "rope" if is_latent else None}
    if kind == "llama3" and not is_latent:
        _require(job, rope, _LLAMA3)
        return flags | {"use-rope-scaling": True, "rope-scaling-factor": rope["factor"]}
    if kind == "linear" and not is_latent and rope["factor"] == int(rope["factor"]):
        return flags | {"rotary-seq-len-interpolation-factor": int(rope["factor"])}
    if kind == "yarn" and is_latent:
        _require(job, rope, _LATENT_YARN)
        return flags | {
            "rope-type": "yarn",
            "rotary-scaling-factor": rope["factor"],
            "mscale": rope.get("mscale"),
            "mscale-all-dim": rope.get("mscale_all_dim"),
        }
    job.refuse(f"rotary embeddings of the type {kind} in this model")
    return flags


def _biases(job: Handover) -> _Flags:
    first, output, mlp = [_has(job, f".{name}_proj.bias") for name in ("q", "o", "down")]
    job.refuse(
        "biases on some linear layers: they are on all, on q, k and v alone, or on none",
        output != mlp or (mlp and not first),
    )
    return {"disable-bias-linear": not mlp, "add-qkv-bias": first and not mlp}


def _experts(job: Handover, config: Mapping[str, Any]) -> _Flags:
    usage, steps = job.usage, job.usage.experts_steps
    count = usage.plan.specs[str(steps[0].inputs["up"])].shape[0]
    shares = job.size(usage.experts)
    job.refuse(f"{count} experts in {shares} equal shares", count % shares)
    width = config.get("moe_intermediate_size", config["intermediate_size"])
    numbers = {word for step in steps for word in step.module.split(".")}
    sparse = [int(str(at) in numbers) for at in range(config["num_hidden_layers"])]
    flags = {
        "num-experts": count,
        "moe-ffn-hidden-size": width,
        "moe-layer-freq": None if all(sparse) else _pattern(sparse),
        "moe-router-topk": config["num_experts_per_tok"],
        "moe-grouped-gemm": True,
    }
    _require(job, config, {"router_jitter_noise": 0})
    if config["model_type"] != "deepseek_v3":
        # A softmax over the chosen experts is the same as normalizing their probabilities.
        is_normalized = config.get("norm_topk_prob", True)
        job.refuse(
            "a normalized weight for one expert", is_normalized and flags["moe-router-topk"] == 1
        )
        return flags | {
            "moe-router-pre-softmax": not is_normalized,
            "moe-aux-loss-coeff": config["router_aux_loss_coef"],
        }
    _require(job, config, {"norm_topk_prob": True})
    return flags | {
        "moe-shared-expert-intermediate-size": width * config["n_shared_experts"] or None,
        "moe-router-score-function": "sigmoid",
        "moe-router-enable-expert-bias": True,
        "moe-router-num-groups": config["n_group"],
        "moe-router-group-topk": config["topk_group"],
        "moe-router-topk-scaling-factor": config["routed_scaling_factor"],
        "moe-router-dtype": "fp32",
    }


def _require(job: Handover, config: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    for key, value in fixed.items():
        given = config.get(key)
        job.refuse(f"{key} of {given}: it has {value}", given not in (None, value))


def _has(job: Handover, ending: str) -> bool:
    return any(name.endswith(ending) for name in job.usage.parameters)


def _pattern(bits: list[int]) -> str:
    return f"[{','.join(map(str, bits))}]"
