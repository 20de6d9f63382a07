"""Softmax, and label smoothing."""

import numpy as np

from shardwise.verify.reference import Array, reference, sample, uniform

_SAMPLES = [sample((4, 6)), sample((3, 5, 4), axis=1), sample((4, 1, 3), axis=-3), sample(())]


def _axes(x: Array, axis: int) -> tuple[int, ...]:
    return (axis,) if x.ndim else ()


@reference("log_softmax", samples=_SAMPLES)
def log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(_axes(x, axis), keepdims=True, initial=-np.inf)
    total = np.exp(shifted).sum(_axes(x, axis), keepdims=True)
    return np.asarray(shifted - np.log(np.maximum(total, 1)))  # less only on an empty axis


@reference("log_softmax_grad")
def log_softmax_grad(out: Array, out_grad: Array, axis: int) -> Array:
    return np.asarray(out_grad - np.exp(out) * out_grad.sum(_axes(out, axis), keepdims=True))


@reference("softmax", samples=_SAMPLES)
def softmax(x: Array, axis: int) -> Array:
    return np.asarray(np.exp(log_softmax(x, axis)))


@reference("softmax_grad")
def softmax_grad(out: Array, out_grad: Array, axis: int) -> Array:
    return np.asarray(out * (out_grad - (out * out_grad).sum(_axes(out, axis), keepdims=True)))


@reference(
    "label_smooth",
    samples=[
        sample((4, 6), None, epsilon=0.1),
        sample((3, 2, 5), (1, 5), epsilon=0.2),
        sample((4, 6), (6,), epsilon=0.3),
    ],
    values={"label": uniform(0, 1), "prior_dist": uniform(0, 1)},
)
def label_smooth(label: Array, prior_dist: Array | None, epsilon: float) -> Array:
    prior = 1 / max(label.shape[-1], 1) if prior_dist is None else prior_dist.ravel()
    return (1 - epsilon) * label + epsilon * prior


@reference("label_smooth_grad")
def label_smooth_grad(out_grad: Array, epsilon: float) -> Array:
    return (1 - epsilon) * out_grad
