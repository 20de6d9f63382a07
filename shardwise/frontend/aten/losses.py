"""Loss functions."""

from math import prod
from typing import Any

from shardwise import dtypes
from shardwise.frontend.aten.elementwise import Expansion
from shardwise.frontend.aten.linalg import unflattened
from shardwise.frontend.builder import Builder, Tensor

_NONE, _MEAN, _SUM = range(3)  # ATen's `reduction`


def _reduced(b: Builder, losses: Tensor, reduction: int) -> Tensor:
    if reduction == _NONE:
        return b.reshape(losses, b.shape)
    return b.mean(losses) if reduction == _MEAN else b.sum(losses)


def cross_entropy(
    b: Builder,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    axis = min(1, logits.ndim - 1)
    if dtypes.is_floating(target.dtype):
        shares = b.affine(b.cast(target), 1 - label_smoothing, label_smoothing / logits.shape[axis])
        terms = b.multiply(b.log_softmax(b.cast(logits), axis), shares)
        if weight:
            terms = b.multiply(
                terms, b.reshape(weight, weight.shape + (1,) * (terms.ndim - axis - 1))
            )
        return _reduced(b, b.affine(b.sum(terms, [axis]), -1), reduction)
    if logits.ndim == 2:
        logits = unflattened(logits)
        axis = logits.ndim - 1
    logits, labels = b.cast(logits), _labels(b, target, logits, axis)
    _, losses = b.outputs(
        "cross_entropy_with_softmax", logits, labels, ignore_index=ignore_index, axis=axis
    )
    losses, weights = _weighted(b, losses, labels, weight, ignore_index)
    if label_smoothing:
        uniform = b.affine(_uniform_loss(b, logits, weight, axis), label_smoothing)
        losses = b.add(b.affine(losses, 1 - label_smoothing), uniform)
    if label_smoothing or weight:  # a mean of no labels has an infinite gradient, which stops here
        losses = b.where(_counts(b, labels, ignore_index), losses, b.cast(0))
    return _averaged(b, losses, weights, reduction)


def _uniform_loss(b: Builder, logits: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    """The mean of every class's loss."""
    total = b.logsumexp(logits, [axis], True)
    if weight is None:
        return b.subtract(total, b.mean(logits, [axis], True))
    weight = b.reshape(b.cast(weight), weight.shape + (1,) * (logits.ndim - axis - 1))
    return b.mean(b.multiply(b.subtract(total, logits), weight), [axis], True)


def negative_log_likelihood(
    b: Builder,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
) -> Tensor:
    axis = min(1, x.ndim - 1)
    labels = _labels(b, target, x, axis)
    picked = b.take_along_axis(x, _valid(b, labels, ignore_index), axis)
    losses, weights = _weighted(b, b.affine(picked, -1), labels, weight, ignore_index)
    losses = b.where(_counts(b, labels, ignore_index), losses, b.cast(0))
    return _averaged(b, losses, weights, reduction)


def _labels(b: Builder, target: Tensor, scores: Tensor, axis: int) -> Tensor:
    return b.reshape(target, (*scores.shape[:axis], 1, *scores.shape[axis + 1 :]))


def _counts(b: Builder, labels: Tensor, ignore_index: int) -> Tensor:
    return b.not_equal(labels, b.cast(ignore_index, labels.dtype))


def _valid(b: Builder, labels: Tensor, ignore_index: int) -> Tensor:
    return b.where(_counts(b, labels, ignore_index), labels, b.cast(0, labels.dtype))


def _weighted(
    b: Builder, losses: Tensor, labels: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """The losses times their classes' weights, and those weights: zero for an ignored label."""
    weights = b.cast(
        _counts(b, labels, ignore_index), "float64" if b.dtype == "float64" else "float32"
    )
    if weight:
        at = b.unsqueeze(_valid(b, labels, ignore_index), [labels.ndim])
        weights = b.multiply(weights, b.cast(b.gather_nd(weight, at), weights.dtype))
        losses = b.multiply(losses, b.cast(weights))
    return losses, weights


def _averaged(b: Builder, losses: Tensor, weights: Tensor, reduction: int) -> Tensor:
    if reduction == _MEAN:  # in half precision, either sum may overflow
        return b.cast(b.divide(b.sum(b.cast(losses, weights.dtype)), b.sum(weights)))
    return _reduced(b, losses, reduction)


def _error(b: Builder, x: Tensor, target: Tensor) -> Tensor:
    return b.subtract(b.cast(x), b.cast(target))


def squared_error(b: Builder, x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(b, b.square(_error(b, x, target)), reduction)


def absolute_error(b: Builder, x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(b, b.abs(_error(b, x, target)), reduction)


def per_sample(op: str) -> Expansion:
    """A loss of aten.yaml. Our own reductions keep a mean's gradient sharded."""

    def expand(b: Builder, x: Tensor, reduction: int = _MEAN, **given: Any) -> Tensor:
        given = {name: _floats_cast(b, value) for name, value in given.items()}
        return _reduced(b, b.outputs(op, b.cast(x), reduction=_NONE, **given)[0], reduction)

    return expand


def _floats_cast(b: Builder, value: Any) -> Any:
    return b.cast(value) if isinstance(value, Tensor) and dtypes.is_floating(value.dtype) else value


def multi_margin(b: Builder, x: Tensor, target: Tensor, **given: Any) -> Tensor:
    rows = b.reshape(x, (prod(x.shape[:-1]), prod(x.shape[-1:])))
    given["target"] = b.reshape(target, rows.shape[:1])
    loss: Tensor = per_sample("aten_multi_margin_loss")(b, rows, **given)
    return loss
