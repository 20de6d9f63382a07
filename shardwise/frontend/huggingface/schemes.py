"""Reads a `quantization_config`: which layers each method quantizes, and how it stores them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from shardwise import dtypes
from shardwise.frontend.program import Quantization

LINEAR, EXPERTS, HEAD = "linear", "experts", "head"
WHOLE = 0  # as a block's length: one scale for the whole axis

_FP8, _FP4, _EXPONENT = "float8_e4m3fn", "float4_e2m1fn", "float8_e8m0fnu"
_MXFP4 = Quantization(_FP4, (1, 32), _EXPONENT)
_MXFP8 = Quantization(_FP8, (1, 32), _EXPONENT)
_NVFP4 = Quantization(_FP4, (1, 16), _FP8)
# Settings that change what is stored, and that no scheme here follows.
_UNFOLLOWED = (
    "block_name_to_quantize dynamic extra_config kv_cache_scheme llm_int8_has_fp16_weight "
    "modules_in_block_to_quantize modules_to_convert sparsity_config"
)
_SKIP_LISTS = ("modules_to_not_convert", "llm_int8_skip_modules", "ignored_layers", "ignore")

Settings = Mapping[str, Any]


class NotUnderstood(Exception):
    """Its message is the setting and its value."""


class Scheme(NamedTuple):
    """A block is given as (outputs, inputs). An empty `scale_dtype` is the weight's own."""

    stored: Quantization
    kinds: tuple[str, ...] = (LINEAR, EXPERTS)
    targets: Sequence[str] = ()  # the layers' names, if it is not for all of these kinds


def schemes_of(settings: Settings) -> list[Scheme]:
    """The first that fits a layer is its own."""
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):  # older ones name no method
        return _bitsandbytes(settings)
    method = settings.get("quant_method")
    read = _METHODS.get(str(getattr(method, "value", method)).lower())
    if read is None:
        raise NotUnderstood(f"quant_method {getattr(method, 'value', method)!r}")
    return [] if settings.get("dequantize") else read(settings)


def scheme_for(dtype: str) -> Scheme:
    """The usual way to keep weights in a floating-point type of 8 bits or fewer."""
    return Scheme(_MXFP4 if dtypes.bits(dtype) < 8 else Quantization(dtype, (1, WHOLE), "float32"))


def skipped(settings: Settings) -> list[str]:
    return [name for key in _SKIP_LISTS for name in _names(settings, key)]


def unfollowed(settings: Settings) -> list[str]:
    return [key for key in _UNFOLLOWED.split() if settings.get(key)]


def _names(settings: Settings, key: str) -> list[str]:
    names = settings.get(key) or []
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise NotUnderstood(f"{key} {names!r}")
    return list(names)


def _choice(settings: Settings, key: str, default: object, options: Mapping[Any, Any]) -> Any:
    given = settings.get(key, default)
    if not isinstance(given, str | int | None) or given not in options:
        raise NotUnderstood(f"{key} {given!r}")
    return options[given]


def _group(settings: Settings, key: str = "group_size") -> tuple[int, int]:
    size = settings.get(key, 128)
    if type(size) is not int or not (size > 0 or size == -1):
        raise NotUnderstood(f"{key} {size!r}")
    return 1, max(size, WHOLE)


def _block(settings: Settings, key: str) -> tuple[int, ...]:
    block = settings.get(key, (128, 128))
    if block is None:
        return WHOLE, WHOLE
    is_pair = isinstance(block, list | tuple) and len(block) == 2
    if not is_pair or not all(type(length) is int and length > 0 for length in block):
        raise NotUnderstood(f"{key} {block!r}")
    return tuple(block)


def _fp8(settings: Settings) -> list[Scheme]:
    scales = {"float": "float32", None: "float32", "ue8m0": _EXPONENT}
    scale = _choice(settings, "scale_fmt", None, scales)
    stored = Quantization(_FP8, _block(settings, "weight_block_size"), scale)
    experts = _choice(settings, "expert_dtype", None, {None: stored, "fp8": stored, "fp4": _MXFP4})
    return [Scheme(stored, (LINEAR,)), Scheme(experts, (EXPERTS,))]


def _grouped_integers(settings: Settings) -> list[Scheme]:
    """GPTQ's and AWQ's files hold zero points even where they are all the same."""
    key = "w_bit" if "w_bit" in settings else "bits"
    dtype = _choice(settings, key, 4, {bits: f"uint{bits}" for bits in (2, 3, 4, 8)})
    block = _group(settings, "q_group_size" if "q_group_size" in settings else "group_size")
    kinds = (LINEAR, EXPERTS, HEAD) if settings.get("lm_head") else (LINEAR, EXPERTS)
    return [Scheme(Quantization(dtype, block, "float16", dtype), kinds)]


def _bitsandbytes(settings: Settings) -> list[Scheme]:
    """It replaces linear layers, and so leaves experts that share one parameter as they are."""
    if not settings.get("load_in_4bit"):
        return [Scheme(Quantization("int8", (1, WHOLE), "float32"), (LINEAR,))]
    dtype = _choice(settings, "bnb_4bit_quant_type", "fp4", {"fp4": _FP4, "nf4": "uint4"})
    scale = "uint8" if settings.get("bnb_4bit_use_double_quant") else "float32"
    return [Scheme(Quantization(dtype, (1, 64), scale), (LINEAR,))]


def _compressed_tensors(settings: Settings) -> list[Scheme]:
    groups, schemes = settings.get("config_groups") or {}, []
    if not isinstance(groups, Mapping):
        raise NotUnderstood(f"config_groups {groups!r}")
    for name, group in groups.items():
        if not isinstance(group, Mapping) or not isinstance(group.get("weights"), Mapping | None):
            raise NotUnderstood(f"the group {name!r} of config_groups")
        if group.get("weights"):
            targets = _names(group, "targets")
            named = () if "Linear" in targets else targets
            schemes.append(Scheme(_compressed(group["weights"]), (LINEAR, EXPERTS, HEAD), named))
    return sorted(schemes, key=lambda scheme: not scheme.targets)  # names outrank classes


def _compressed(weights: Settings) -> Quantization:
    by_bits = {"int": {4: "int4", 8: "int8"}, "float": {4: _FP4, 8: _FP8}}
    dtype = _choice(weights, "num_bits", 8, _choice(weights, "type", "int", by_bits))
    blocks: dict[str, Callable[[], tuple[int, ...]]] = {
        "tensor": lambda: (WHOLE, WHOLE),
        "channel": lambda: (1, WHOLE),
        "group": lambda: _group(weights),
        "tensor_group": lambda: _group(weights),
        "block": lambda: _block(weights, "block_structure"),
    }
    block = _choice(weights, "strategy", "tensor", blocks)()
    for standard in _MXFP4, _MXFP8, _NVFP4:
        if standard[:2] == (dtype, block):
            return standard
    return Quantization(dtype, block, "", None if weights.get("symmetric", True) else dtype)


_METHODS: dict[str, Callable[[Settings], list[Scheme]]] = {
    **dict.fromkeys(("gptq", "awq", "auto-round"), _grouped_integers),
    "compressed-tensors": _compressed_tensors,
    "eetq": lambda _: [Scheme(Quantization("int8", (1, WHOLE), "float16"), (LINEAR,))],
    "fbgemm_fp8": lambda _: [scheme_for(_FP8)],
    "fp8": _fp8,
    "mxfp4": lambda _: [Scheme(_MXFP4, (EXPERTS,))],
    "mxfp8": lambda _: [Scheme(_MXFP8)],
    "nvfp4": lambda _: [Scheme(_NVFP4, (LINEAR,))],
}
