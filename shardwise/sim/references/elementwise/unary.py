"""Elementwise ops of one operand, activations included."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardwise.sim.arrays import numpy_type
from shardwise.sim.reference import (
    Array,
    Values,
    call_with,
    reference,
    sample,
    tensor,
    uniform,
)
from shardwise.sim.references._special import digamma, erf, erfinv, lgamma, sigmoid, trigamma

_Formula = Callable[..., Any]

_ANY = uniform(-2, 2)
_WIDE = uniform(-8, 8)
_POSITIVE = uniform(0.2, 3)
_WITHIN_ONE = uniform(-0.9, 0.9)
_ROOT_PI = np.sqrt(np.pi)


def _pointwise(
    op: str,
    formula: _Formula,
    slope: _Formula | None,
    domain: Values = _ANY,
    /,
    **attributes: object,
) -> None:
    """`slope` is the derivative, from those arguments of the backward op that it names."""
    samples = [sample((4, 6), **attributes), sample((3, 1, 5), **attributes)]

    @reference(op, samples=samples, values={"input" if op == "trunc" else "x": domain})
    def forward(x: Array, /, **attributes: object) -> Any:
        return formula(x, **attributes)

    if slope is not None:

        @reference(f"{op}_grad")
        def backward(out_grad: Array, **saved: object) -> Any:
            return out_grad * call_with(slope, saved)


def _between(x: Array, low: float, high: float) -> Array:
    return (x > low) & (x < high)


def _logit(x: Array, eps: float) -> Any:
    odds = np.clip(x, eps, 1 - eps)
    return np.log(odds / (1 - odds))


def _softplus(x: Array, beta: float, threshold: float) -> Array:
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def _mish_slope(x: Array, lambda_: float) -> Any:
    gate = np.tanh(_softplus(x, 1, lambda_))
    return gate + x * (1 - gate**2) * sigmoid(x)


def _silu_slope(x: Array) -> Any:
    return sigmoid(x) * (1 + x * sigmoid(-x))


_pointwise("abs", np.abs, lambda x: np.sign(x))
_pointwise("acos", np.arccos, lambda x: -1 / np.sqrt(1 - x**2), _WITHIN_ONE)
_pointwise("acosh", np.arccosh, lambda x: 1 / np.sqrt(x**2 - 1), uniform(1.1, 4))
_pointwise("asin", np.arcsin, lambda x: 1 / np.sqrt(1 - x**2), _WITHIN_ONE)
_pointwise("asinh", np.arcsinh, lambda x: 1 / np.sqrt(x**2 + 1))
_pointwise("assign", np.copy, lambda: 1)
_pointwise("atan", np.arctan, lambda x: 1 / (1 + x**2))
_pointwise("atanh", np.arctanh, lambda x: 1 / (1 - x**2), _WITHIN_ONE)
_pointwise("ceil", np.ceil, lambda: 0)
_pointwise("cos", np.cos, lambda x: -np.sin(x))
_pointwise("cosh", np.cosh, lambda x: np.sinh(x))
_pointwise("digamma", digamma, trigamma, _POSITIVE)
_pointwise("erf", erf, lambda x: 2 / _ROOT_PI * np.exp(-(x**2)))
_pointwise("erfinv", erfinv, lambda out: _ROOT_PI / 2 * np.exp(out**2), _WITHIN_ONE)
_pointwise("exp", np.exp, lambda out: out)
_pointwise("expm1", np.expm1, lambda out: out + 1)
_pointwise("floor", np.floor, lambda: 0)
_pointwise("lgamma", lgamma, digamma, _POSITIVE)
_pointwise("log", np.log, lambda x: 1 / x, _POSITIVE)
_pointwise("log10", np.log10, lambda x: 1 / (x * np.log(10)), _POSITIVE)
_pointwise("log1p", np.log1p, lambda x: 1 / (1 + x), _POSITIVE)
_pointwise("log2", np.log2, lambda x: 1 / (x * np.log(2)), _POSITIVE)
_pointwise("reciprocal", lambda x: 1 / x, lambda out: -(out**2), _POSITIVE)
_pointwise("round", np.round, lambda: 0, decimals=1)
_pointwise("rsqrt", lambda x: x**-0.5, lambda out: -0.5 * out**3, _POSITIVE)
_pointwise("share_data", np.asarray, None)
_pointwise("share_data_", np.asarray, None)
_pointwise("sign", np.sign, lambda: 0)
_pointwise("sin", np.sin, lambda x: np.cos(x))
_pointwise("sinh", np.sinh, lambda x: np.cosh(x))
_pointwise("sqrt", np.sqrt, lambda out: 0.5 / out, _POSITIVE)
_pointwise("square", np.square, lambda x: 2 * x)
_pointwise("tan", np.tan, lambda x: np.cos(x) ** -2, uniform(-1.3, 1.3))
_pointwise("trunc", np.trunc, lambda: 0)
_pointwise(
    "clip",
    lambda x, min, max: np.clip(x, min, max),
    lambda x, min, max: _between(x, min, max),
    min=-0.5,
    max=1.0,
)
_pointwise(
    "logit",
    _logit,
    lambda x, eps: _between(x, eps, 1 - eps) / (x * (1 - x)),
    uniform(0.01, 0.99),
    eps=0.125,
)

_pointwise("logsigmoid", lambda x: -np.logaddexp(0, -x), lambda x: sigmoid(-x))
_pointwise("mish", lambda x, lambda_: x * np.tanh(_softplus(x, 1, lambda_)), _mish_slope)
_pointwise("relu", lambda x: np.maximum(x, 0), lambda out: out > 0)
_pointwise("relu6", lambda x: np.clip(x, 0, 6), lambda out: _between(out, 0, 6), _WIDE)
_pointwise("sigmoid", sigmoid, lambda out: out * (1 - out))
_pointwise("silu", lambda x: x * sigmoid(x), _silu_slope)
_pointwise("softsign", lambda x: x / (1 + abs(x)), lambda x: (1 + abs(x)) ** -2)
_pointwise("swish", lambda x: x * sigmoid(x), _silu_slope)
_pointwise("tanh", np.tanh, lambda out: 1 - out**2)
_pointwise("tanh_shrink", lambda x: x - np.tanh(x), lambda x: np.tanh(x) ** 2)
_pointwise(
    "celu",
    lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    lambda x, alpha: np.where(x > 0, 1, np.exp(x / alpha)),
    alpha=1.5,
)
_pointwise(
    "elu",
    lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    lambda x, out, alpha: np.where(x > 0, 1, out + alpha),
    alpha=1.5,
)
_pointwise(
    "hardshrink",
    lambda x, threshold: np.where(abs(x) > threshold, x, 0),
    lambda x, threshold: abs(x) > threshold,
)
_pointwise(
    "hardsigmoid",
    lambda x, slope, offset: np.clip(slope * x + offset, 0, 1),
    lambda out, slope: slope * _between(out, 0, 1),
    slope=0.5,
)
_pointwise(
    "hardswish",
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    lambda x: np.where(abs(x) < 3, x / 3 + 0.5, x > 0),
    _WIDE,
)
_pointwise(
    "hardtanh",
    lambda x, t_min, t_max: np.clip(x, t_min, t_max),
    lambda x, t_min, t_max: _between(x, t_min, t_max),
    t_min=-1.0,
    t_max=0.5,
)
_pointwise(
    "leaky_relu",
    lambda x, negative_slope: np.where(x > 0, x, negative_slope * x),
    lambda x, negative_slope: np.where(x > 0, 1, negative_slope),
)
_pointwise(
    "selu",
    lambda x, scale, alpha: scale * np.where(x > 0, x, alpha * np.expm1(x)),
    lambda out, scale, alpha: np.where(out > 0, scale, out + scale * alpha),
)
_pointwise(
    "softplus",
    _softplus,
    lambda x, beta, threshold: np.where(beta * x > threshold, 1, sigmoid(beta * x)),
    beta=2.0,
    threshold=3.0,
)
_pointwise(
    "softshrink",
    lambda x, threshold: x - np.clip(x, -threshold, threshold),
    lambda x, threshold: abs(x) > threshold,
)
_pointwise(
    "stanh",
    lambda x, scale_a, scale_b: scale_b * np.tanh(scale_a * x),
    lambda x, scale_a, scale_b: scale_a * scale_b / np.cosh(scale_a * x) ** 2,
)
_pointwise(
    "thresholded_relu",
    lambda x, threshold, value: np.where(x > threshold, x, value),
    lambda x, threshold: x > threshold,
    value=-0.5,
)


def _normal_cdf(x: Array, approximate: bool) -> Any:
    if approximate:
        return (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    return (1 + erf(x / np.sqrt(2))) / 2


@reference("gelu", samples=[sample((4, 6)), sample((3, 1, 5), approximate=True), sample(())])
def gelu(x: Array, approximate: bool) -> Any:
    return x * _normal_cdf(x, approximate)


@reference("gelu_grad")
def gelu_grad(x: Array, out_grad: Array, approximate: bool) -> Any:
    cdf = _normal_cdf(x, approximate)
    if approximate:
        density = 2 * cdf * (1 - cdf) * np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * x**2)
    else:
        density = np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    return out_grad * (cdf + x * density)


@reference("conj_grad")
@reference("conj", samples=[sample((4, 6)), sample(tensor((3, 1, 5), "complex64"))])
def conj(x: Array, /) -> Any:
    return np.conj(x)


@reference(
    "pow",
    samples=[sample((4, 6), 2.0), sample((3, 1, 5), -0.5), sample((4,), 1.0), sample((), 3.0)],
    values={"x": _POSITIVE},
)
def power(x: Array, y: float) -> Any:
    return np.power(x, y).astype(x.dtype)


@reference("pow_grad")
def power_grad(x: Array, out_grad: Array, y: float) -> Any:
    return out_grad * y * x ** (y - 1)


@reference(
    "scale",
    samples=[
        sample((4, 6), 2.5),
        sample((3, 1, 5), -2.0, 1.5),
        sample((4,), -0.5),
        sample((), 3.0, 10.0),
        sample((4,), 3.0, 1.0, bias_after_scale=False).forward_only(),
        sample(tensor((4,), "int32"), 3.0).forward_only(),
    ],
)
def scale(x: Array, scale: float, bias: float, bias_after_scale: bool) -> Any:
    factor, offset = x.dtype.type(scale), x.dtype.type(bias)  # integers get whole numbers
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@reference("scale_grad")
def scale_grad(out_grad: Array, scale: float) -> Array:
    return out_grad * scale


@reference("div_scale_grad")
@reference(
    "div_scale",
    samples=[
        sample((4, 6), 2.5),
        sample((3, 1, 5), -2.0),
        sample(tensor((4,), "int32"), 2.0).forward_only(),
    ],
)
def div_scale(x: Array, /, scale: float) -> Any:
    return (x / scale).astype(x.dtype)


@reference(
    "cast",
    samples=[
        sample((4, 6), "float64"),
        sample((3, 1, 5), "float16"),
        sample((4,), "int32").forward_only(),
        sample((3,), "bool").forward_only(),
        sample(tensor((4,), "int32"), "float32").forward_only(),
        sample(tensor((), "int32"), "int64").forward_only(),
        sample(tensor((4,), "bool"), "float32").forward_only(),
    ],
)
def cast(x: Array, dtype: str) -> Array:
    return x.astype(numpy_type(dtype))


@reference("cast_grad")
def cast_grad(x: Array, out_grad: Array) -> Array:
    return out_grad.astype(x.dtype)


@reference("logical_not", samples=[sample(tensor((4, 6), "bool")), sample(tensor((3, 1), "int32"))])
def logical_not(x: Array) -> Any:
    return np.logical_not(x)


@reference("bitwise_not", samples=[sample(tensor((4, 6), "int32")), sample(tensor((3, 1), "bool"))])
def bitwise_not(x: Array) -> Array:
    return ~x


def _gate_and_value(x: Array, y: Array | None) -> list[Array]:
    return np.split(x, 2, axis=-1) if y is None else [x, y]


@reference(
    "swiglu",
    samples=[sample((4, 6), (4, 6)), sample((3, 5), (3, 5)), sample((4, 8)), sample((3, 1, 6))],
)
def swiglu(x: Array, y: Array | None) -> Any:
    gate, value = _gate_and_value(x, y)
    return gate * sigmoid(gate) * value


@reference("swiglu_grad")
def swiglu_grad(x: Array, y: Array | None, out_grad: Array) -> tuple[Array, Array | None]:
    gate, value = _gate_and_value(x, y)
    gradients = out_grad * value * _silu_slope(gate), out_grad * gate * sigmoid(gate)
    return (np.concatenate(gradients, axis=-1), None) if y is None else gradients
