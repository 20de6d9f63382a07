"""Loss functions."""

from shardwise import dtypes
from shardwise.frontend.aten.elementwise import clamp
from shardwise.frontend.aten.linalg import unflattened
from shardwise.frontend.builder import Builder, Tensor, Unmappable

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
    if weight and label_smoothing:
        raise Unmappable("it has both class weights and label smoothing")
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
    if label_smoothing:
        uniform = b.subtract(b.logsumexp(logits, [axis], True), b.mean(logits, [axis], True))
        uniform = b.multiply(uniform, b.cast(_counts(b, labels, ignore_index)))
        losses = b.add(b.affine(losses, 1 - label_smoothing), b.affine(uniform, label_smoothing))
    return _weighted(b, losses, labels, weight, reduction, ignore_index)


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
    losses = b.where(_counts(b, labels, ignore_index), b.affine(picked, -1), b.cast(0))
    return _weighted(b, losses, labels, weight, reduction, ignore_index)


def _labels(b: Builder, target: Tensor, scores: Tensor, axis: int) -> Tensor:
    return b.reshape(target, (*scores.shape[:axis], 1, *scores.shape[axis + 1 :]))


def _counts(b: Builder, labels: Tensor, ignore_index: int) -> Tensor:
    return b.not_equal(labels, b.cast(ignore_index, labels.dtype))


def _valid(b: Builder, labels: Tensor, ignore_index: int) -> Tensor:
    return b.where(_counts(b, labels, ignore_index), labels, b.cast(0, labels.dtype))


def _weighted(
    b: Builder,
    losses: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
) -> Tensor:
    """Reduce losses that are zero where the label is ignored. The mean is over the others."""
    weights = b.cast(
        _counts(b, labels, ignore_index), "float64" if b.dtype == "float64" else "float32"
    )
    if weight:
        at = b.unsqueeze(_valid(b, labels, ignore_index), [labels.ndim])
        weights = b.multiply(weights, b.cast(b.gather_nd(weight, at), weights.dtype))
        losses = b.multiply(losses, b.cast(weights))
    if reduction == _MEAN:
        return b.divide(b.sum(losses), b.cast(b.sum(weights)))
    return _reduced(b, losses, reduction)


def _error(b: Builder, x: Tensor, target: Tensor) -> Tensor:
    return b.subtract(b.cast(x), b.cast(target))


def squared_error(b: Builder, x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(b, b.square(_error(b, x, target)), reduction)


def absolute_error(b: Builder, x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(b, b.abs(_error(b, x, target)), reduction)


def huber(
    b: Builder, x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0
) -> Tensor:
    size = b.abs(_error(b, x, target))
    near, far = b.affine(b.square(size), 0.5), b.affine(size, delta, -0.5 * delta**2)
    return _reduced(b, b.where(b.less_than(size, b.cast(delta)), near, far), reduction)


def smooth_absolute_error(
    b: Builder, x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0
) -> Tensor:
    if not beta:
        return absolute_error(b, x, target, reduction)
    return b.div_scale(huber(b, x, target, reduction, beta), beta)


def binary_cross_entropy(
    b: Builder, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    yes, no = (clamp(b, b.log(chance), -100) for chance in (x, b.affine(x, -1, 1)))
    return _binary_loss(b, yes, no, target, weight, reduction)


def binary_cross_entropy_with_logits(
    b: Builder,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    yes, no = b.logsigmoid(b.cast(x)), b.logsigmoid(b.affine(b.cast(x), -1))
    yes = b.multiply(yes, b.cast(pos_weight)) if pos_weight else yes
    return _binary_loss(b, yes, no, target, weight, reduction)


def _binary_loss(
    b: Builder,
    log_yes: Tensor,
    log_no: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
) -> Tensor:
    target = b.cast(target)
    losses = b.subtract(b.multiply(b.affine(target, 1, -1), log_no), b.multiply(target, log_yes))
    return _reduced(b, b.multiply(losses, b.cast(weight)) if weight else losses, reduction)
