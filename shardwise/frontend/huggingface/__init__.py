"""Builds Hugging Face models from their configs, and imports them."""

from shardwise.frontend.huggingface.building import (
    DEFAULT_BATCH,
    DEFAULT_SEQ,
    build_model,
    example_inputs,
    expert_parallel_plan,
    load_config,
    tensor_parallel_plan,
    text_config,
)
from shardwise.frontend.huggingface.importing import SymbolicModel, from_config

__all__ = [
    "DEFAULT_BATCH",
    "DEFAULT_SEQ",
    "SymbolicModel",
    "build_model",
    "example_inputs",
    "expert_parallel_plan",
    "from_config",
    "load_config",
    "tensor_parallel_plan",
    "text_config",
]
