"""Elementwise ops. Most get their gradients from autograd; those that keep only `out` cannot."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.table import kernel, kernels

_UNARY = (
    "abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh digamma erf erfinv exp expm1 "
    "floor lgamma log log10 log1p log2 logical_not reciprocal relu rsqrt sigmoid sign sin sinh "
    "sqrt square tan tanh trunc"
)


_ACTIVATIONS = "hardswish logsigmoid mish relu6 selu silu"


_BINARY = (
    "add atan2 bitwise_and bitwise_or bitwise_xor divide floor_divide fmax fmin greater_equal "
    "less_equal logical_and logical_or logical_xor maximum minimum multiply not_equal remainder "
    "subtract"
)


_RENAMED = {"elementwise_pow": "pow", "equal": "eq", "greater_than": "gt", "less_than": "lt"}


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x, /: function(x)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, y: function(x, y)


kernels(
    **{name: _unary(getattr(torch, name)) for name in _UNARY.split()},
    **{name: _unary(getattr(functional, name)) for name in _ACTIVATIONS.split()},
    **{name: _binary(getattr(torch, name)) for name in _BINARY.split()},
    **{ours: _binary(getattr(torch, theirs)) for ours, theirs in _RENAMED.items()},
    assign=lambda x: x,
    cast=lambda x, like: x.to(like.dtype),
    celu=lambda x, alpha: functional.celu(x, alpha),
    div_scale=lambda x, scale: x / scale,
    elu=lambda x, alpha: functional.elu(x, alpha),
    gelu=lambda x, approximate: functional.gelu(x, approximate="tanh" if approximate else "none"),
    hardshrink=lambda x, threshold: functional.hardshrink(x, threshold),
    hardsigmoid=lambda x, slope, offset: (x * slope + offset).clamp(0, 1),
    hardtanh=lambda x, t_min, t_max: functional.hardtanh(x, t_min, t_max),
    leaky_relu=lambda x, negative_slope: functional.leaky_relu(x, negative_slope),
    pow=lambda x, y: x**y,
    round=lambda x, decimals: x.round(decimals=decimals) if decimals else x.round(),
    share_data=lambda x: x,
    softplus=lambda x, beta, threshold: functional.softplus(x, beta, threshold),
    softshrink=lambda x, threshold: functional.softshrink(x, threshold),
    thresholded_relu=lambda x, threshold, value: functional.threshold(x, threshold, value),
    trunc_divide=lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    where=lambda condition, x, y: torch.where(condition, x, y),
)


_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


_SQRT_PI = torch.pi**0.5


kernels(
    assign_grad=lambda out_grad: out_grad,
    cast_grad=lambda out_grad, like: out_grad.to(like.dtype),
    div_scale_grad=lambda out_grad, scale: out_grad / scale,
    erfinv_grad=lambda out, out_grad: out_grad * out.square().exp() * (_SQRT_PI / 2),
    exp_grad=lambda out, out_grad: out_grad * out,
    expm1_grad=lambda out, out_grad: out_grad * (out + 1),
    hardsigmoid_grad=lambda out, out_grad, slope: out_grad * ((out > 0) & (out < 1)) * slope,
    reciprocal_grad=lambda out, out_grad: -out_grad * out.square(),
    relu6_grad=lambda out, out_grad: out_grad.where((out > 0) & (out < 6), 0),
    relu_grad=lambda out, out_grad: out_grad.where(out > 0, 0),
    rsqrt_grad=lambda out, out_grad: -0.5 * out_grad * out**3,
    scale_grad=lambda out_grad, scale: out_grad * scale,
    sigmoid_grad=lambda out, out_grad: out_grad * out * (1 - out),
    sqrt_grad=lambda out, out_grad: out_grad / (2 * out),
    tanh_grad=lambda out, out_grad: out_grad * (1 - out.square()),
)


@kernel("selu_grad")
def selu_grad(out: Tensor, out_grad: Tensor) -> Tensor:
    return out_grad * torch.where(out > 0, _SELU_SCALE, out + _SELU_SCALE * _SELU_ALPHA)


@kernel("ceil_grad", "floor_grad", "round_grad", "sign_grad", "trunc_grad")
def flat_grad(out_grad: Tensor) -> Tensor:
    return torch.zeros_like(out_grad)


@kernel("scale")
def scale(x: Tensor, scale: Any, bias: Any, bias_after_scale: bool) -> Tensor:
    if not x.is_floating_point():  # through a float, a large integer would lose digits
        scale, bias = (int(n) if float(n).is_integer() else n for n in (scale, bias))
    if not bias_after_scale:
        return (x + bias) * scale
    scaled = x if scale == 1 else x * scale
    return scaled + bias if bias else scaled


def _binary_grad(op: str, of_x: Callable[..., Tensor], of_y: Callable[..., Tensor]) -> None:
    @kernel(f"{op}_grad")
    def gradients(x: Tensor, y: Tensor, out_grad: Tensor, needed: Collection[str]) -> Any:
        return (
            of_x(x, y, out_grad).sum_to_size(x.shape) if "x_grad" in needed else None,
            of_y(x, y, out_grad).sum_to_size(y.shape) if "y_grad" in needed else None,
        )


_binary_grad("add", lambda x, y, grad: grad, lambda x, y, grad: grad)


_binary_grad("subtract", lambda x, y, grad: grad, lambda x, y, grad: -grad)


_binary_grad("multiply", lambda x, y, grad: grad * y.conj(), lambda x, y, grad: grad * x.conj())


@kernel("divide_grad")
def divide_grad(x: Tensor, y: Tensor, out: Tensor, out_grad: Tensor) -> tuple[Tensor, Tensor]:
    share = out_grad / y.conj()
    return share.sum_to_size(x.shape), (-share * out.conj()).sum_to_size(y.shape)


@kernel("dropout")
def dropout(x: Tensor, p: float, is_test: bool, mode: str, noise: Tensor | None) -> Any:
    mask = torch.ones_like(x, dtype=torch.bool) if is_test or noise is None else noise >= p
    return dropout_grad(mask, x, p, is_test, mode), mask


@kernel("dropout_grad")
def dropout_grad(mask: Tensor, out_grad: Tensor, p: float, is_test: bool, mode: str) -> Tensor:
    if mode != "upscale_in_train":
        return out_grad * (1 - p if is_test else mask)
    return out_grad if is_test else out_grad * mask * (0 if p == 1 else 1 / (1 - p))
