"""Fine-tuning part of a model: frozen parameters, and LoRA adapters."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from operator import index
from typing import Any

from shardwise.errors import ShardingError
from shardwise.frontend.modules import summary
from shardwise.plan.layout.patterns import NameList, suggestion

_RANK_LIMIT = 2**20


def patterns_of(freeze: str | Iterable[str]) -> tuple[str, ...]:
    return (freeze,) if isinstance(freeze, str) else tuple(freeze)


def frozen(patterns: Sequence[str], parameters: Iterable[str]) -> set[str]:
    """The parameters that a pattern names, or that are in a module which it names."""
    names, found = NameList(parameters), set[str]()
    for pattern in patterns:
        matched = {*names.matching(pattern), *names.matching(f"{pattern}.*")}
        if not matched:
            modules = [name.rpartition(".")[0] for name in names.names]
            raise ShardingError(
                f"freeze: {pattern!r} matches no parameter or module."
                + suggestion(pattern, [*names.names, *modules])
            )
        found |= matched
    return found


def freeze_in(module: Any, patterns: Sequence[str]) -> None:
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for name in frozen(patterns, parameters):
        parameters[name].requires_grad_(False)


def checked_rank(rank: int | None) -> int | None:
    if rank is not None and not 1 <= index(rank) < _RANK_LIMIT:
        raise ShardingError(f"lora is {rank}, but a rank must be at least 1 and below 2**20")
    return rank and index(rank)


def add_adapters(model: Any, rank: int) -> None:
    """PEFT gives every linear layer but the head an adapter, in place, and freezes all else."""
    import peft
    import torch

    # In a plain container, as PEFT would otherwise add each adapter to a copy of all the experts.
    holder, head = torch.nn.Sequential(model), model.get_output_embeddings()
    heads = [name for name, module in holder.named_modules() if module is head]
    options = peft.LoraConfig(r=rank, target_modules="all-linear", exclude_modules=heads)
    try:
        with warnings.catch_warnings(action="ignore"):  # of settings that it corrects itself
            peft.get_peft_model(holder, options)
    except (ValueError, TypeError) as error:
        raise ShardingError(
            f"PEFT cannot add adapters to {type(model).__name__}: {summary(error)}"
        ) from error
