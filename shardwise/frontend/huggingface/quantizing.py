"""Finds the weights of a model that are stored quantized."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from shardwise import dtypes
from shardwise.frontend.huggingface import schemes
from shardwise.frontend.huggingface.building import text_config
from shardwise.frontend.huggingface.schemes import EXPERTS, HEAD, LINEAR, NotUnderstood, Scheme
from shardwise.frontend.program import Quantization
from shardwise.plan.layout.patterns import unwrapped

# Of the narrow types, these hold no weight: one has no sign, and one is two numbers.
_NOT_FOR_WEIGHTS = ("float8_e8m0fnu", "float4_e2m1fn_x2")


class _Weight(NamedTuple):
    name: str
    layer: str  # as a config names it
    kind: str
    tensor: Any
    has_inputs_first: bool


def is_storage_type(dtype: str | None) -> bool:
    """Whether weights can be kept in it, although no model computes in it."""
    name = dtypes.canonical(dtype or "float32")
    return dtypes.is_floating(name) and dtypes.bits(name) <= 8 and name not in _NOT_FOR_WEIGHTS


def quantized_weights(
    model: Any, config: Any, dtype: str | None, train: bool
) -> tuple[dict[str, Quantization], list[str]]:
    """By the parameters' names, and warnings. A narrow `dtype` outranks the config."""
    settings = _settings(config)
    try:
        if dtype and is_storage_type(dtype):
            cause, warnings = f"dtype {dtypes.canonical(dtype)}", []
            found = _matched(model, [schemes.scheme_for(dtypes.canonical(dtype))], [])
        elif not settings:
            return {}, []
        else:
            cause = "quantization_config"
            found = _matched(model, schemes.schemes_of(settings), schemes.skipped(settings))
            warnings = [
                f"{cause}: {key} is not understood, and the bytes are counted without it"
                for key in schemes.unfollowed(settings)
            ]
            if not found and not settings.get("dequantize"):
                warnings.append(f"{cause} covers none of the layers, so no weight is quantized")
    except NotUnderstood as error:
        return {}, [
            f"quantization_config: {error} is not understood, so the weights are counted "
            f"unquantized, in {dtypes.canonical(model.dtype)}"
        ]
    kept = {each.name: how for each, how in found if not (train and each.tensor.requires_grad)}
    if trained := len(found) - len(kept):
        warnings.append(
            f"{cause} is left out for {trained:,} weights that are trained, which quantized ones "
            f"cannot be; they are counted in {dtypes.canonical(model.dtype)}. With --lora or "
            "--freeze they stay quantized"
        )
    return kept, warnings


def _settings(config: Any) -> Any:
    for part in config, text_config(config):
        if settings := getattr(part, "quantization_config", None):
            return settings.to_dict() if hasattr(settings, "to_dict") else settings
    return None


def _matched(
    model: Any, options: Sequence[Scheme], skipped: Sequence[str]
) -> list[tuple[_Weight, Quantization]]:
    skipped = [*skipped, *(model._keep_in_fp32_modules or ())]
    found = []
    for weight in _weights(model):
        fitting = (
            scheme.stored
            for scheme in options
            if weight.kind in scheme.kinds
            and (not scheme.targets or _is_named(weight.layer, scheme.targets))
        )
        if (stored := next(fitting, None)) and not _is_named(weight.layer, skipped):
            found.append((weight, _on_axes(stored, weight)))
    return found


def _is_named(layer: str, patterns: Sequence[str]) -> bool:
    """As in transformers, a pattern is a name's start or end. With `re:` it is a regex."""
    for pattern in patterns:
        is_regex = pattern.startswith("re:")
        regex = pattern[3:] if is_regex else rf"(?:{pattern})(?:(?<=\.)|\.|$)"
        try:
            if layer.endswith(pattern) or re.match(regex, layer):
                return True
        except re.error:
            raise NotUnderstood(f"the pattern {pattern!r}") from None
    return False


def _weights(model: Any) -> Iterator[_Weight]:
    """Those of linear layers and experts, but for tied ones and adapters."""
    from torch import nn
    from transformers.pytorch_utils import Conv1D

    head, tied = model.get_output_embeddings(), model.all_tied_weights_keys
    shared = {*tied, *tied.values()}
    for path, module in model.named_modules():
        for key, tensor in module.named_parameters(recurse=False):
            name = f"{path}.{key}".removeprefix(".")
            layer = unwrapped(name).removesuffix(".weight")
            if unwrapped(name) in shared or ".lora_" in path:
                continue
            if key == "weight" and isinstance(module, nn.Linear | Conv1D):
                kind = HEAD if module is head else LINEAR
                yield _Weight(name, layer, kind, tensor, isinstance(module, Conv1D))
            elif tensor.ndim == 3 and "Experts" in type(module).__name__:
                is_transposed = getattr(module, "is_transposed", True)
                yield _Weight(name, layer, EXPERTS, tensor, is_transposed)


def _on_axes(stored: Quantization, weight: _Weight) -> Quantization:
    shape = weight.tensor.shape
    block = [1] * (len(shape) - 2) + [*stored.block[:: -1 if weight.has_inputs_first else 1]]
    return stored._replace(
        block=tuple([length or max(size, 1) for length, size in zip(block, shape)]),
        scale_dtype=stored.scale_dtype or dtypes.canonical(weight.tensor.dtype),
    )
