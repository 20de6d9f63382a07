"""Runs a block again in the backward pass, in place of keeping its activations."""

from collections import Counter
from functools import partial, wraps
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

__all__: list[str] = []

_PRODUCTS = torch.ops.aten.mm.default, torch.ops.aten.addmm.default


def recompute(block: nn.Module, kind: str) -> None:
    """PyTorch's wrapper module would change the names of the parameters."""
    forward = block.forward
    options = {"context_fn": _selective} if kind == "selective" else {}

    @wraps(forward)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        caches = [x for x in (*args, *kwargs.values()) if _is_cache(x)]
        if not (block.training and torch.is_grad_enabled()) or any(
            x.get_seq_length() for x in caches
        ):
            return forward(*args, **kwargs)
        # A second run would add to a key/value cache again, so it stays empty, as in transformers.
        given = [None if _is_cache(x) else x for x in args]
        named = {name: None if _is_cache(x) else x for name, x in kwargs.items()}
        return checkpoint(partial(forward, **named), *given, use_reentrant=False, **options)

    block.forward = checkpointed


def _selective() -> Any:
    """Keeps attention and every second product, as torchtitan does and the estimates assume."""
    seen: Counter[bool] = Counter()

    def is_kept(context: Any, op: Any, *args: Any, **kwargs: Any) -> bool:
        if op not in _PRODUCTS:
            return bool(op.name().startswith("aten::_scaled_dot_product"))
        seen[context.is_recompute] += 1
        return seen[context.is_recompute] % 2 == 1

    return create_selective_checkpoint_contexts(is_kept)


def _is_cache(value: object) -> bool:
    return hasattr(value, "get_seq_length")
