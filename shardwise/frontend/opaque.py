"""Calls that no op of ours expresses: how a node stores one, and how PyTorch runs it again."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import reduce
from typing import Any

from shardwise.errors import ShardingError
from shardwise.frontend.builder import Tensor
from shardwise.frontend.program import Block, Symbol


def stored(arguments: Mapping[str, Any]) -> tuple[list[Tensor], str]:
    """The tensors among the arguments, and all arguments as JSON that points at them."""
    tensors: list[Tensor] = []

    def plain(given: Any) -> Any:
        if isinstance(given, Tensor):
            tensors.append(given)
            return {"tensor": len(tensors) - 1}
        if isinstance(given, Block):
            return {"unknown": "graph"}
        if isinstance(given, Symbol):
            return {given.kind: given.name}
        return [plain(item) for item in given] if isinstance(given, list) else given

    return tensors, json.dumps({name: plain(given) for name, given in arguments.items()})


def run_opaque(op: str, attributes: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
    """Run an imported opaque node on whole PyTorch tensors.

    It gets contiguous copies: it may write to them, or depend on how they lie in memory.
    """
    import torch

    def live(given: Any) -> Any:
        match given:
            case list():
                return [live(item) for item in given]
            case {"tensor": position}:
                return inputs[position].clone(memory_format=torch.contiguous_format)
            case {"device": name}:
                return inputs[0].device if inputs else torch.device(name)
            case {"dtype": name} | {"layout": name} | {"memory_format": name}:
                return getattr(torch, name)
            case {"unknown": what}:
                raise ShardingError(f"{op} can be planned but not run: an argument is a {what}")
        return given

    arguments = {name: live(given) for name, given in json.loads(attributes["arguments"]).items()}
    with ExitStack() as modes:
        for device_type, dtype in attributes.get("autocast", ()):
            modes.enter_context(torch.autocast(device_type, getattr(torch, dtype)))
        results = torch.utils._pytree.tree_leaves(_function(op)(**arguments))
    return [result for result in results if isinstance(result, torch.Tensor)]


def may_be_random(op: str) -> bool:
    """ATen tags its random ops. Nobody knows about the others."""
    import torch

    return not op.startswith("aten.") or torch.Tag.nondeterministic_seeded in _function(op).tags


def _function(op: str) -> Any:
    import torch

    return reduce(getattr, op.split("."), torch.ops)
