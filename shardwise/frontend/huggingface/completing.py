"""Some configs leave a setting empty that their own model needs."""

from __future__ import annotations

import re
from copy import deepcopy
from typing import Any


def completed(config: Any, error: Exception) -> Any | None:
    """A copy in which empty settings have the meaning that they have elsewhere in transformers.

    None if it has no such setting. No size is made up.
    """
    config = deepcopy(config)
    heads, width = (getattr(config, key, None) for key in ("num_attention_heads", "hidden_size"))
    layers = getattr(config, "num_hidden_layers", None)
    usual: dict[str, Any] = {
        "head_dim": heads and width and width // heads,
        "num_key_value_heads": heads,
        "layer_types": layers and ["full_attention"] * layers,
    }
    found = {key: value for key, value in usual.items() if value and _is_empty(config, key)}
    rope, kinds = getattr(config, "rope_parameters", None), getattr(config, "layer_types", None)
    if kinds and isinstance(rope, dict) and rope.keys().isdisjoint(kinds):
        # The angles are no part of a plan.
        shared = {"rope_type": "default", "rope_theta": config.default_theta} | rope
        found["rope_parameters"] = rope | {kind: dict(shared) for kind in kinds}
    if "is_decoder=True" in str(error):  # which the class of a causal model implies
        found["is_decoder"] = True
    config.update(found)
    return config if found else None


def advice(config: Any, error: BaseException) -> str:
    """A sentence to append to a message, if a count that is None may be the error's cause."""
    counts = [key for key in vars(config) if re.search("^n_|^num_|_heads$|_dim$", key)]
    empty = [key for key in counts if _is_empty(config, key)]
    if not empty or not isinstance(error.__cause__ or error, TypeError):
        return ""
    return f". The config leaves {', '.join(empty)} empty; set those that the model needs"


def _is_empty(config: Any, key: str) -> bool:
    return getattr(config, key, "absent") is None
