"""Four fused ops and their gradients, as PyTorch operators in the namespace `fused`.

The bodies are plain PyTorch, where a real project calls its Triton or CUDA kernels. They know
nothing of sharding: that is the one line of notation that each op has in ops.yaml.
"""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op
from torch.nn.functional import pad

BLOCK = 128


@custom_op("fused::add_rms_norm", mutates_args=())
def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor]:
    summed = x + residual
    return summed * _inverse_rms(summed, epsilon) * weight, summed


@custom_op("fused::add_rms_norm_grad", mutates_args=())
def add_rms_norm_grad(
    summed: Tensor, weight: Tensor, out_grad: Tensor, summed_grad: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    scale = _inverse_rms(summed, epsilon)
    normed, normed_grad = summed * scale, out_grad * weight
    x_grad = summed_grad + scale * (normed_grad - normed * (normed_grad * normed).mean(-1, True))
    return x_grad, x_grad.clone(), _rows(out_grad * normed).sum(0)


def _inverse_rms(x: Tensor, epsilon: float) -> Tensor:
    return (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()


def _rows(x: Tensor) -> Tensor:
    return x.reshape(x.shape[:-1].numel(), x.shape[-1])


def _add_rms_norm_context(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(output[1], inputs[2])
    ctx.epsilon = inputs[3]


def _add_rms_norm_backward(ctx: Any, out_grad: Tensor, summed_grad: Tensor) -> Any:
    return *add_rms_norm_grad(*ctx.saved_tensors, out_grad, summed_grad, ctx.epsilon), None


add_rms_norm.register_fake(lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape)))
add_rms_norm_grad.register_fake(lambda summed, weight, *_: _empty(summed, summed, weight))
add_rms_norm.register_autograd(_add_rms_norm_backward, setup_context=_add_rms_norm_context)


@custom_op("fused::scaled_matmul", mutates_args=())
def scaled_matmul(
    x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor, bias: Tensor
) -> Tensor:
    x = x * _spread(x_scale, x, 1)
    return x @ (weight * _spread(weight_scale, weight, 0, 1)).T + bias


@custom_op("fused::scaled_matmul_grad", mutates_args=())
def scaled_matmul_grad(
    x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor, out_grad: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    x_scale, weight_scale = _spread(x_scale, x, 1), _spread(weight_scale, weight, 0, 1)
    left, right = out_grad @ (weight * weight_scale), out_grad.T @ (x * x_scale)
    scale_grads = _block_sums(left * x, 1), _block_sums(right * weight, 0, 1)
    return left * x_scale, right * weight_scale, *scale_grads, out_grad.sum(0)


def _spread(scale: Tensor, like: Tensor, *axes: int) -> Tensor:
    """Each block's scale, at every element of the block."""
    for axis in axes:
        scale = scale.repeat_interleave(BLOCK, axis).narrow(axis, 0, like.shape[axis])
    return scale


def _block_sums(x: Tensor, *axes: int) -> Tensor:
    for axis in axes:
        x = pad(x.movedim(axis, -1), (0, -x.shape[axis] % BLOCK))
        x = x.unflatten(-1, (x.shape[-1] // BLOCK, BLOCK)).sum(-1).movedim(-1, axis)
    return x.contiguous()


scaled_matmul.register_fake(lambda x, weight, *_: x.new_empty(x.shape[0], weight.shape[0]))
scaled_matmul_grad.register_fake(
    lambda *args: (*_empty(*args[:4]), args[1].new_empty(args[1].shape[0]))
)
scaled_matmul.register_autograd(
    lambda ctx, out_grad: scaled_matmul_grad(*ctx.saved_tensors, out_grad),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:4]),
)


@custom_op("fused::linear_cross_entropy", mutates_args=())
def linear_cross_entropy(
    x: Tensor, weight: Tensor, labels: Tensor, ignore_index: int = -100
) -> Tensor:
    return torch.nn.functional.cross_entropy(
        _rows(x) @ weight.T, labels.flatten(), ignore_index=ignore_index, reduction="sum"
    )


@custom_op("fused::linear_cross_entropy_grad", mutates_args=())
def linear_cross_entropy_grad(
    x: Tensor, weight: Tensor, labels: Tensor, loss_grad: Tensor, ignore_index: int
) -> tuple[Tensor, Tensor]:
    rows, labels = _rows(x), labels.reshape(-1, 1)
    is_label = labels == torch.arange(len(weight), device=labels.device)
    logits_grad = (rows @ weight.T).softmax(-1) - is_label.to(x.dtype)
    logits_grad = logits_grad * (labels != ignore_index) * loss_grad
    return (logits_grad @ weight).reshape(x.shape), logits_grad.T @ rows


def _linear_cross_entropy_context(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.ignore_index = inputs[3]


def _linear_cross_entropy_backward(ctx: Any, loss_grad: Tensor) -> Any:
    return *linear_cross_entropy_grad(*ctx.saved_tensors, loss_grad, ctx.ignore_index), None, None


linear_cross_entropy.register_fake(lambda x, *_: x.new_empty(()))
linear_cross_entropy_grad.register_fake(lambda x, weight, *_: _empty(x, weight))
linear_cross_entropy.register_autograd(
    _linear_cross_entropy_backward, setup_context=_linear_cross_entropy_context
)


@custom_op("fused::selective_scan", mutates_args=())
def selective_scan(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor
) -> tuple[Tensor, Tensor]:
    _, states = _scan(u, delta, a, b)
    return (states[:, 1:] * c[:, :, None]).sum(-1), states[:, -1].clone()


@custom_op("fused::selective_scan_grad", mutates_args=())
def selective_scan_grad(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, out_grad: Tensor, state_grad: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    decay, states = _scan(u, delta, a, b)
    states_grad = out_grad[..., None] * c[:, :, None]
    for step in reversed(range(u.shape[1])):
        states_grad[:, step] += state_grad
        state_grad = states_grad[:, step] * decay[:, step]
    exponent_grad = states_grad * states[:, :-1] * decay
    drive_grad = (states_grad * b[:, :, None]).sum(-1)
    return (
        drive_grad * delta,
        drive_grad * u + (exponent_grad * a).sum(-1),
        (exponent_grad * delta[..., None]).sum((0, 1)),
        (states_grad * (delta * u)[..., None]).sum(2),
        (states[:, 1:] * out_grad[..., None]).sum(2),
    )


def _scan(u: Tensor, delta: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Each step's decay, and the states from the initial zeros on, as [batch, step, d, n]."""
    decay, drive = (delta[..., None] * a).exp(), (delta * u)[..., None] * b[:, :, None]
    states = [u.new_zeros(len(u), *a.shape)]
    for step in range(u.shape[1]):
        states.append(decay[:, step] * states[-1] + drive[:, step])
    return decay, torch.stack(states, 1)


selective_scan.register_fake(
    lambda u, delta, a, *_: (u.new_empty(u.shape), u.new_empty(u.shape[0], *a.shape))
)
selective_scan_grad.register_fake(lambda *args: _empty(*args[:5]))
selective_scan.register_autograd(
    lambda ctx, *grads: selective_scan_grad(*ctx.saved_tensors, *grads),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def _empty(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors)
