"""Softmax and the losses built on it. A hard label is one label a row, with weight 1."""

from collections.abc import Generator
from typing import Any

import numpy as np

from shardwise.sim.reference import Array, Values, reference, sample, tensor, uniform, variant
from shardwise.sim.references._positions import along, sum_at

_PLAIN = "cross_entropy_with_softmax"
_PARALLEL = "c_softmax_with_cross_entropy"
_MULTI_LABEL = "c_softmax_with_multi_label_cross_entropy"
_SAMPLES = [sample((4, 6)), sample((3, 5, 4), axis=1), sample((4, 1, 3), axis=-3), sample(())]

Steps = Generator[tuple[str, Array], Array, tuple[Array, Array]]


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


class _Labels:
    """Weighted class numbers. Those that are ignored, or lie on another device, weigh nothing."""

    def __init__(
        self,
        scores: Array,
        label: Array,
        ignore_index: int,
        axis: int = -1,
        smooth_weight: Array | float = 1.0,
        sum_multi_label_loss: bool = True,
        start: int | None = None,
        **_: object,
    ) -> None:
        if label.ndim < scores.ndim:
            label = np.expand_dims(label, axis)
        self._shape, self._axis, self._is_summed = scores.shape, axis, sum_multi_label_loss
        self._weights = smooth_weight * (label != ignore_index)
        self._held = label != ignore_index
        if start is not None:
            label = label - start
            self._held &= (label >= 0) & (label < scores.shape[axis])
        where = np.broadcast_arrays(*along(scores.shape, label, axis))
        self._where = tuple(positions[self._held] for positions in where)

    def loss(self, log_probabilities: Array) -> Array:
        losses = np.zeros(self._held.shape)
        losses[self._held] = -log_probabilities[self._where] * self._weights[self._held]
        return losses.sum(self._axis, keepdims=True) if self._is_summed else losses

    def targets(self, loss_grad: Array) -> Array:
        """Each class's weight in the loss, times the loss's gradient."""
        return sum_at(self._shape, self._where, (self._weights * loss_grad)[self._held])

    def logits_grad(self, softmax: Array, loss_grad: Array) -> Array:
        # The gradient of a mean of no labels is infinite, and an ignored label takes none of it.
        shares = np.where(self._weights != 0, self._weights * loss_grad, 0)
        total = shares.sum(self._axis, keepdims=True)
        return np.asarray(softmax * total - self.targets(loss_grad))


def _classes(scores: str) -> Values:
    """Labels for the argument `scores`: weights if they are soft, else classes, some ignored."""

    def make(rng: np.random.Generator, shape: tuple[int, ...], call: Any) -> Array:
        if getattr(call, "soft_label", False):
            return rng.random(shape)
        count = getattr(call, scores).shape[getattr(call, "axis", -1)]
        classes = np.resize(rng.permutation(max(count, 1)), shape)
        return np.where(rng.random(shape) < 0.2, call.ignore_index, classes)

    return Values(make, "int64")


def _make_input(rng: np.random.Generator, shape: tuple[int, ...], call: Any) -> Array:
    return rng.uniform(-2, 2, shape) if call.use_softmax else rng.uniform(0.1, 1, shape)


@reference(
    _PARALLEL,
    samples=[sample((4, 8), (4, 1)), sample((3, 2, 5), (3, 2, 1), 3), sample((6, 4), (6,))],
    values={"label": _classes("logits")},
)
@reference(
    _MULTI_LABEL,
    samples=[
        sample((4, 8), (4, 2), (4, 2)),
        sample((2, 3, 5), (2, 3, 3), (2, 3, 3), ignore_index=3),
        sample((3, 6), (3, 4), (3, 4), sum_multi_label_loss=False),
    ],
    values={"label": _classes("logits"), "smooth_weight": uniform(0, 1)},
)
def hard_cross_entropy(logits: Array, /, axis: int = -1, **labels: Any) -> tuple[Array, Array]:
    logarithms = log_softmax(logits, axis)
    return np.exp(logarithms), _Labels(logits, axis=axis, **labels).loss(logarithms)


@variant("sharded_classes", _PLAIN, _PARALLEL, _MULTI_LABEL)
def sharded_cross_entropy(logits: Array, /, axis: int = -1, **labels: Any) -> Steps:
    top = yield "max", logits.max(axis, keepdims=True, initial=-np.inf)
    total = yield "sum", np.exp(logits - top).sum(axis, keepdims=True)
    logarithms = logits - top - np.log(total)
    loss = yield "sum", _Labels(logits, axis=axis, **labels).loss(logarithms)
    return np.exp(logarithms), loss


@variant("sharded_classes", f"{_PLAIN}_grad", f"{_PARALLEL}_grad", f"{_MULTI_LABEL}_grad")
@reference(f"{_PARALLEL}_grad", f"{_MULTI_LABEL}_grad")
def hard_cross_entropy_grad(softmax: Array, loss_grad: Array, **labels: Any) -> Array:
    return _Labels(softmax, **labels).logits_grad(softmax, loss_grad)


@reference(
    _PLAIN,
    samples=[
        sample((4, 8), (4, 1)),
        sample((3, 5, 2), (3, 1, 2), ignore_index=3, axis=1),
        sample((6, 4), (6,)),
        sample((4, 6), tensor((4, 6), "float32"), soft_label=True),
        sample((5, 4), (5, 1), use_softmax=False),
        sample((4, 3), tensor((4, 3), "float32"), soft_label=True, use_softmax=False, axis=0),
    ],
    values={"input": Values(_make_input), "label": _classes("input")},
)
def cross_entropy(
    input: Array, label: Array, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> tuple[Array, Array]:
    """Without `use_softmax`, the input holds probabilities already."""
    logarithms = log_softmax(input, axis) if use_softmax else np.log(input)
    if soft_label:
        loss = -(label * logarithms).sum(axis, keepdims=True)
    else:
        loss = _Labels(input, label, ignore_index, axis).loss(logarithms)
    return np.exp(logarithms) if use_softmax else input, loss


@reference(f"{_PLAIN}_grad")
def cross_entropy_grad(
    label: Array,
    softmax: Array,
    loss_grad: Array,
    soft_label: bool,
    use_softmax: bool,
    ignore_index: int,
    axis: int,
) -> Array:
    if soft_label:
        targets = label * loss_grad
    else:
        targets = _Labels(softmax, label, ignore_index, axis).targets(loss_grad)
    if use_softmax:
        return np.asarray(softmax * targets.sum(axis, keepdims=True) - targets)
    return np.asarray(-targets / softmax)
