"""What a module may do in plain PyTorch, but a trace would lose without a word."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from shardwise.errors import ShardingError
from shardwise.torch.tracing.state import is_library

__all__: list[str] = []

_BACKWARD = "it calls backward(); call that outside the module"
_NODE_HOOK = "it hooks a node of autograd's graph; call register_hook on the tensor instead"
_REFUSED = {
    Tensor.grad.__get__: "it reads .grad, which a trace lacks; pass the gradient as an input",
    Tensor.retain_grad: "it calls retain_grad(); use register_hook on that tensor instead",
    Tensor.backward: _BACKWARD,
    torch.autograd.backward: _BACKWARD,
}
_SETTING_REQUIRES_GRAD = Tensor.requires_grad_, Tensor.requires_grad.__set__
_ENTER_HOOKS = saved_tensors_hooks.__enter__


def check_function(func: Callable[..., Any]) -> None:
    if func in _REFUSED:
        raise ShardingError(_REFUSED[func])
    if str(getattr(func, "__module__", "")).startswith("torch.distributed.") or "c10d" in str(
        getattr(func, "namespace", "")
    ):
        raise ShardingError(
            f"it calls the collective {func.__name__}, but its code already stands for all ranks "
            "and the whole batch; leave the collective out, and the plan will add what is needed"
        )


def check_stays_trainable(name: str, tensor: Tensor, func: Any, args: Any, kwargs: Any) -> None:
    """For a call whose first argument is a parameter or a buffer."""
    if (
        func in _SETTING_REQUIRES_GRAD
        and [*args, *kwargs.values(), True][0] != tensor.requires_grad
    ):
        raise ShardingError(
            f"it sets requires_grad of {name} as it runs; set that before the call, or use "
            "detach() for one use without a gradient"
        )


def check_not_transformed(tensor: Tensor) -> None:
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise ShardingError(
            "it uses a transform of torch.func, which a graph cannot hold; write the batched "
            "ops in place of vmap, and torch.autograd.grad in place of grad"
        )


def refuse_backward_hook() -> NoReturn:
    raise ShardingError(
        "a submodule has a backward hook, which a plan does not run; call register_hook on the "
        "submodule's output in a forward hook instead"
    )


def guarded_node(node: Any, reader: str) -> Any:
    """A tensor's `grad_fn`, for the Python module that asks for it."""
    if reader == "torch.autograd.graph":  # as for register_multi_grad_hook
        raise ShardingError(_NODE_HOOK)
    return node if node is None or is_library(reader) else _Node(node)


class _Node:
    def __init__(self, node: Any) -> None:
        self._node = node

    def __getattr__(self, name: str) -> Any:
        if name in ("register_hook", "register_prehook", "next_functions"):
            raise ShardingError(_NODE_HOOK)
        return getattr(self._node, name)


@contextmanager
def refusing() -> Iterator[None]:
    """For what no `TorchFunctionMode` sees."""
    with (
        patch.object(saved_tensors_hooks, "__enter__", _enter_hooks),
        patch.object(torch, "cond", _refuse_cond),
    ):
        yield


def _refuse_cond(*args: object, **kwargs: object) -> NoReturn:
    raise ShardingError("it calls torch.cond, but a plan has no branches; use torch.where")


def _enter_hooks(self: Any) -> None:
    """A plan decides by itself what is saved for the backward pass."""
    if not is_library(getattr(self.pack_hook, "__module__", "torch")):
        raise ShardingError(
            "it uses saved_tensors_hooks, which would not see what the plan saves; put them "
            "around the call of the parallel module"
        )
    _ENTER_HOOKS(self)
