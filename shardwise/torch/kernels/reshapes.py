"""Ops that give the same elements, in the same order, another shape."""

from torch import Tensor

from shardwise.torch.kernels.table import kernel


@kernel("flatten", "reshape", "squeeze", "unsqueeze")
@kernel("squeeze", variant="unchanged")
def reshape(x: Tensor, like: Tensor) -> Tensor:
    return x.reshape(like.shape)


@kernel("flatten_grad", "reshape_grad", "squeeze_grad", "unsqueeze_grad")
def reshape_grad(out_grad: Tensor, like: Tensor) -> Tensor:
    return out_grad.reshape(like.shape)
