"""Keeps the meaning that some of PyTorch's features have in eager mode, and lose in an export."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.utils.checkpoint import CheckpointFunction, check_backward_validity

from shardwise.errors import ShardingError

_ENTER_INFERENCE_MODE = torch.inference_mode.__enter__


@contextmanager
def eager_semantics() -> Iterator[None]:
    with (
        patch.object(FakeTensor, "data", property(lambda x: x.detach(), _set_data)),
        patch.object(torch.inference_mode, "__enter__", _enter_as_no_grad),
        patch.object(CheckpointFunction, "apply", _run_checkpointed),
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


def _run_checkpointed(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
    """A reentrant checkpoint runs under `no_grad`, and gets its gradients by running again."""
    if not torch.is_grad_enabled():
        return function(*args)
    if any(isinstance(x, Tensor) and x.requires_grad for x in args):
        warn_of_checkpoint()
        return function(*args)
    check_backward_validity(args)  # PyTorch's warning that there will be no gradients
    with torch.no_grad():
        return function(*args)


def warn_of_checkpoint() -> None:
    warnings.warn(
        "torch.utils.checkpoint inside the module saves no memory: the plan keeps the block's "
        "activations and recomputes nothing. Its gradients are right.",
        stacklevel=1,
    )
