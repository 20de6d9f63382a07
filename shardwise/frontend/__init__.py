"""Imports models as graphs. PyTorch and transformers are loaded only by what needs them."""

from shardwise.frontend.huggingface import SymbolicModel, from_config
from shardwise.frontend.loading import load_model
from shardwise.frontend.modules import from_exported, from_module

__all__ = ["SymbolicModel", "from_config", "from_exported", "from_module", "load_model"]
