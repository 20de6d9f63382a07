"""Another import path of `shardwise.frontend`."""

from shardwise.frontend import from_config, from_exported, from_module, load_model

__all__ = ["from_config", "from_exported", "from_module", "load_model"]
