"""Matrix products."""

from collections.abc import Collection

from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.table import kernel


@kernel("matmul")
def matmul(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    return _transposed(x, transpose_x) @ _transposed(y, transpose_y)


@kernel("matmul_grad")
def matmul_grad(
    x: Tensor,
    y: Tensor,
    out_grad: Tensor,
    transpose_x: bool,
    transpose_y: bool,
    needed: Collection[str],
) -> tuple[Tensor | None, Tensor | None]:
    """By hand, because autograd would compute the product again."""
    left, right, grad = _transposed(x, transpose_x), _transposed(y, transpose_y), out_grad
    if y.ndim == 1:
        right, grad = right[:, None], grad[..., None]
    if x.ndim == 1:
        left, grad = left[None], grad[..., None, :]
    x_grad = y_grad = None
    if "x_grad" in needed:
        left_grad = (grad @ right.mH).sum_to_size(left.shape)
        x_grad = _transposed(left_grad, transpose_x).reshape(x.shape)
    if "y_grad" in needed:
        if right.ndim == 2:  # one product over all rows, rather than one per batch and a sum
            left, grad = left.flatten(0, -2), grad.flatten(0, -2)
        right_grad = (left.mH @ grad).sum_to_size(right.shape)
        y_grad = _transposed(right_grad, transpose_y).reshape(y.shape)
    return x_grad, y_grad


def _transposed(x: Tensor, transpose: bool) -> Tensor:
    return x.mT if transpose and x.ndim > 1 else x


@kernel("linear_v2")
def linear(input: Tensor, weight: Tensor, bias: Tensor, transpose_weight: bool) -> Tensor:
    return functional.linear(input, _transposed(weight, not transpose_weight), bias)


@kernel("linear_v2_grad")
def linear_grad(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    out_grad: Tensor,
    transpose_weight: bool,
    needed: Collection[str],
) -> tuple[Tensor | None, ...]:
    factors = [ours for ours, name in _FACTOR_GRADS.items() if name in needed]
    gradients = matmul_grad(input, weight, out_grad, False, transpose_weight, factors)
    return *gradients, out_grad.sum_to_size(bias.shape) if "bias_grad" in needed else None


_FACTOR_GRADS = {"x_grad": "input_grad", "y_grad": "weight_grad"}
