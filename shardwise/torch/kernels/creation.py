"""Ops that make new tensors."""

from typing import Any

import torch
from torch import Tensor

from shardwise.torch.kernels.table import kernel


@kernel("full", "full_like")
def full(value: Any, like: Tensor, device: torch.device) -> Tensor:
    return torch.full(like.shape, value, dtype=like.dtype, device=device)


@kernel("arange")
def arange(start: float, step: float, like: Tensor, device: torch.device) -> Tensor:
    exact = torch.int64 if isinstance(start + step, int) else torch.float64
    return start + step * torch.arange(len(like), dtype=exact, device=device)
