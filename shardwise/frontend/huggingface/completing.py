"""Some configs leave a setting empty that their own model needs."""

from __future__ import annotations

import re
import traceback
from copy import deepcopy
from typing import Any


def completed(config: Any) -> Any | None:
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
    config.update(found)
    return config if found else None


def advice(config: Any, error: BaseException) -> str:
    """A sentence to append to a message, if the code that failed names a setting that is empty."""
    while error.__cause__:
        error = error.__cause__
    frames = [each for each in traceback.extract_tb(error.__traceback__) if "modeling_" in each[0]]
    if not frames or not isinstance(error, TypeError):
        return ""
    with open(frames[-1].filename, encoding="utf-8") as file:
        read = set(re.findall(r"config\.(\w+)", file.read()))
    empty = [key for key in vars(config) if key in read and _is_empty(config, key)]
    sizes = [key for key in empty if key.startswith(("n_", "num_")) or key.endswith("_dim")]
    return f". The config leaves {', '.join(sizes)} empty; set what the model needs" * bool(sizes)


def _is_empty(config: Any, key: str) -> bool:
    return getattr(config, key, "absent") is None
