"""Keeps the meaning that some of PyTorch's features have in eager mode, and lose in an export."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from shardwise.errors import ShardingError
from shardwise.frontend.checkpoints import checkpoints_marked

_ENTER_INFERENCE_MODE = torch.inference_mode.__enter__


@contextmanager
def eager_semantics() -> Iterator[None]:
    with (
        patch.object(FakeTensor, "data", property(lambda x: x.detach(), _set_data)),
        patch.object(torch.inference_mode, "__enter__", _enter_as_no_grad),
        checkpoints_marked(),
    ):
        yield


def _set_data(tensor: Tensor, value: Tensor) -> None:
    if (tensor.shape, tensor.dtype) != (value.shape, value.dtype):
        raise ShardingError(
            "it gives a tensor another shape or dtype through .data; make a new tensor instead"
        )
    tensor.detach().copy_(value.detach())


def _enter_as_no_grad(self: Any) -> None:
    """An export records `no_grad`, but not `inference_mode`."""
    if sys._getframe(1).f_globals["__name__"].startswith("torch._"):  # the tracer's own use
        _ENTER_INFERENCE_MODE(self)
    else:
        self._inference_mode_context = torch.set_grad_enabled(not self.mode)
