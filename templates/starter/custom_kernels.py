"""A PyTorch operator, where yours would call Triton or CUDA. It knows nothing of sharding."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu


@torch.library.custom_op("custom::swiglu_linear", mutates_args=())
def swiglu_linear(gate: Tensor, up: Tensor, weight: Tensor) -> Tensor:
    return (silu(gate) * up) @ weight


@swiglu_linear.register_fake
def _(gate: Tensor, up: Tensor, weight: Tensor) -> Tensor:
    return gate.new_empty(gate.shape[0], weight.shape[1])


def backward(ctx: Any, out_grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    gate, up, weight = ctx.saved_tensors
    hidden_grad = out_grad @ weight.T
    gate_grad = torch.ops.aten.silu_backward(hidden_grad * up, gate)
    return gate_grad, hidden_grad * silu(gate), (silu(gate) * up).T @ out_grad


swiglu_linear.register_autograd(
    backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)
