"""The norms that treat each sample alone: layer, root mean square, group and instance norm."""

import math

import numpy as np

from shardwise.sim.reference import Array, reference, sample
from shardwise.sim.references._windows import channel_axis

Gradients = tuple[Array, Array | None, Array | None]


def _mean(rows: Array) -> Array:
    return np.asarray(rows.sum(-1, keepdims=True) / max(rows.shape[-1], 1))


def _standardize(rows: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """The rows with mean 0 and variance 1, and the mean and variance that they had."""
    mean = _mean(rows)
    variance = _mean((rows - mean) ** 2)
    return (rows - mean) * inverse_deviation(variance, epsilon), mean[..., 0], variance[..., 0]


def _standardize_grad(rows: Array, mean: Array, inverse: Array, grad: Array) -> tuple[Array, Array]:
    """The gradient of the rows, and the standardized rows."""
    mean, inverse = (saved.reshape(*rows.shape[:-1], 1) for saved in (mean, inverse))
    standard, grad = (rows - mean) * inverse, grad.reshape(rows.shape)
    return inverse * (grad - _mean(grad) - standard * _mean(grad * standard)), standard


def inverse_deviation(variance: Array, epsilon: float) -> Array:
    return np.asarray(1 / np.sqrt(variance + epsilon))


def affine(x: Array, scale: Array | None, bias: Array | None = None) -> Array:
    """Scale and shift along the last axis."""
    scaled = x if scale is None else x * scale.reshape(x.shape[-1])
    return scaled if bias is None else scaled + bias.reshape(x.shape[-1])


def affine_grad(
    x: Array, scale: Array | None, bias: Array | None, out_grad: Array
) -> tuple[Array | None, Array | None]:
    """The gradients of scale and bias."""
    leading = tuple(range(x.ndim - 1))
    return (
        None if scale is None else (out_grad * x).sum(leading).reshape(scale.shape),
        None if bias is None else out_grad.sum(leading).reshape(bias.shape),
    )


def _rows(x: Array, axis: int) -> Array:
    return x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))


_LAYER_SAMPLES = [
    sample((4, 6, 4), (4,), (4,), begin_norm_axis=2),
    sample((3, 5, 2), (10,), (10,), epsilon=0.1),
    sample((4, 3, 5), (5,), None, begin_norm_axis=-1),
    sample((1, 4, 6), None, (6,), begin_norm_axis=2),
    sample((3, 2, 2, 3), None, None, begin_norm_axis=2),
]


@reference("native_layer_norm", samples=_LAYER_SAMPLES)
def native_layer_norm(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, begin_norm_axis: int
) -> tuple[Array, Array, Array]:
    standard, mean, variance = _standardize(_rows(x, begin_norm_axis), epsilon)
    return affine(standard, scale, bias).reshape(x.shape), mean, variance


@reference("layer_norm", samples=_LAYER_SAMPLES)
def layer_norm(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, begin_norm_axis: int
) -> tuple[Array, Array, Array]:
    out, mean, variance = native_layer_norm(x, scale, bias, epsilon, begin_norm_axis)
    return out, mean.ravel(), variance.ravel()


@reference("layer_norm_grad", "native_layer_norm_grad")
def layer_norm_grad(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    out_grad: Array,
    epsilon: float,
    begin_norm_axis: int,
) -> Gradients:
    rows, grad = _rows(x, begin_norm_axis), _rows(out_grad, begin_norm_axis)
    inverse = inverse_deviation(variance, epsilon)
    rows_grad, standard = _standardize_grad(rows, mean, inverse, affine(grad, scale))
    return rows_grad.reshape(x.shape), *affine_grad(standard, scale, bias, grad)


@reference(
    "fast_ln",
    samples=[sample((4, 6, 4), (4,), (4,)), sample((3, 5), (5,), (5,), epsilon=0.1)],
)
def fast_ln(x: Array, scale: Array, bias: Array, epsilon: float) -> tuple[Array, Array, Array]:
    y, mean, variance = native_layer_norm(x, scale, bias, epsilon, -1)
    return y, mean, inverse_deviation(variance, epsilon)


@reference("fast_ln_grad")
def fast_ln_grad(x: Array, scale: Array, mean: Array, invvar: Array, y_grad: Array) -> Gradients:
    x_grad, standard = _standardize_grad(x, mean, invvar, affine(y_grad, scale))
    return x_grad, *affine_grad(standard, scale, scale, y_grad)  # bias has the shape of scale


@reference(
    "fused_rms_norm",
    samples=[sample((4, 6, 4), (4,)), sample((3, 1, 5), (5,), epsilon=0.1), sample((6,), (6,))],
)
def fused_rms_norm(x: Array, scale: Array, epsilon: float) -> tuple[Array, Array]:
    inverse = inverse_deviation(_mean(x**2), epsilon)
    return affine(x * inverse, scale), inverse[..., 0]


@reference("fused_rms_norm_grad")
def fused_rms_norm_grad(
    x: Array, scale: Array, invvar: Array, out_grad: Array
) -> tuple[Array, Array | None]:
    inverse = invvar.reshape(*x.shape[:-1], 1)
    standard, grad = x * inverse, affine(out_grad, scale)
    x_grad = inverse * (grad - standard * _mean(grad * standard))
    return x_grad, affine_grad(standard, scale, None, out_grad)[0]


def _grouped(x: Array, groups: int) -> Array:
    """From [batch, channels, ...] to [batch, groups, elements]."""
    return x.reshape(len(x), groups, x.shape[1] // max(groups, 1) * math.prod(x.shape[2:]))


@reference(
    "group_norm",
    samples=[
        sample((4, 8, 2, 2), (8,), (8,), groups=4),
        sample((3, 6, 5), (6,), None, groups=3, epsilon=0.1),
        sample((2, 2, 3, 4), None, (4,), groups=2, data_format="NHWC"),
        sample((1, 4, 3), None, None, groups=1),
    ],
)
def group_norm(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, groups: int, data_format: str
) -> tuple[Array, Array, Array]:
    axis = channel_axis(data_format)
    x = np.moveaxis(x, axis, 1)
    standard, mean, variance = _standardize(_grouped(x, groups), epsilon)
    y = affine(np.moveaxis(standard.reshape(x.shape), 1, -1), scale, bias)
    return np.moveaxis(y, -1, axis), mean, variance


@reference("group_norm_grad")
def group_norm_grad(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    y_grad: Array,
    epsilon: float,
    groups: int,
    data_format: str,
) -> Gradients:
    inverse = inverse_deviation(variance, epsilon)
    return _groups_grad(x, scale, bias, mean, inverse, y_grad, groups, channel_axis(data_format))


def _groups_grad(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    inverse: Array,
    y_grad: Array,
    groups: int,
    axis: int,
) -> Gradients:
    x, y_grad = np.moveaxis(x, axis, 1), np.moveaxis(y_grad, axis, -1)
    grad = np.moveaxis(affine(y_grad, scale), -1, 1)
    x_grad, standard = _standardize_grad(_grouped(x, groups), mean, inverse, grad)
    standard = np.moveaxis(standard.reshape(x.shape), 1, -1)
    return np.moveaxis(x_grad.reshape(x.shape), 1, axis), *affine_grad(
        standard, scale, bias, y_grad
    )


@reference(
    "instance_norm",
    samples=[
        sample((4, 6, 2, 2), (6,), (6,)),
        sample((3, 5, 4), (5,), (5,), epsilon=0.1),
        sample((1, 4, 3), None, None),
    ],
)
def instance_norm(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float
) -> tuple[Array, Array, Array]:
    """As in Paddle, `saved_variance` is one over the standard deviation."""
    y, mean, variance = group_norm(x, scale, bias, epsilon, x.shape[1], "NCHW")
    return y, mean, inverse_deviation(variance, epsilon)


@reference("instance_norm_grad")
def instance_norm_grad(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    saved_mean: Array,
    saved_variance: Array,
    y_grad: Array,
) -> Gradients:
    return _groups_grad(x, scale, bias, saved_mean, saved_variance, y_grad, x.shape[1], 1)
