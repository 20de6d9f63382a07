"""A digest of all that an import depends on, but for the batch and sequence sizes."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from shardwise import dtypes
from shardwise.engine import Op
from shardwise.errors import ShardingError

_CONFIG = "config.json"
_PACKAGE = Path(__file__).parents[2]
_VERSIONED = ("shardwise", "torch", "transformers")


def key_of(
    name: str,
    dtype: str | None,
    train: bool,
    ops: Iterable[Op],
    *,
    freeze: Iterable[str] = (),
    lora: int | None = None,
    revision: str | None = None,
) -> str | None:
    """None where something is amiss, which the import then reports in its own words."""
    schemas = [repr(op.schema) for op in ops]
    try:
        options = [dtype and dtypes.canonical(dtype), bool(train), sorted(freeze), lora, revision]
        versions = _versions(*_VERSIONED, *["peft"] * bool(lora))
        parts = [_config(name, revision), options, schemas, versions, _own_code()]
    except (ShardingError, OSError, ValueError, TypeError, RecursionError):
        return None
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _versions(*packages: str) -> list[list[str]]:
    """From the packages' metadata, since importing them is what the cache saves."""
    from importlib.metadata import distributions

    return [[each.version for each in distributions(name=name)] for name in packages]


def _config(name: str, revision: str | None) -> Any:
    path = Path(name, _CONFIG) if Path(name).is_dir() else Path(name)
    config = json.loads((path if Path(name).exists() else _from_hub(name, revision)).read_bytes())
    # Otherwise transformers goes by the path, or reads another file.
    if "model_type" not in config or "configuration_files" in config:
        raise ValueError(f"{name} does not describe the model alone")
    return config


def _from_hub(name: str, revision: str | None) -> Path:
    """The hub's current config, if it was fetched before. A first fetch is left to transformers."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        if isinstance(try_to_load_from_cache(name, _CONFIG, revision=revision), str):
            return Path(hf_hub_download(name, _CONFIG, revision=revision))
    except Exception as error:  # the hub's client has errors of many kinds
        raise ValueError(name) from error
    raise FileNotFoundError(name)


@cache
def _own_code() -> str:
    """Our source, which in a checkout changes while the version number does not."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
