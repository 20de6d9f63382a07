"""Softmax, and the losses built on it."""

from shardwise.engine import (
    ONE,
    AllReduce,
    Description,
    Dims,
    Factor,
    Out,
    Tensor,
    Variant,
    free,
    reduced,
    rule,
)
from shardwise.rules.common import X_LIKE_OUT
from shardwise.rules.elementwise import pointwise

_LOGITS_LIKE_SOFTMAX = {"logits": lambda softmax: softmax}


@rule("SoftmaxInferSpmd", grad="SoftmaxGradInferSpmd", recover=X_LIKE_OUT)
def softmax(x: Tensor, axis: int = -1) -> Description:
    dims = x.factors(whole=[x.axis(axis)])
    return Description({x: dims}, [Out(dims)])


def _with_sharded_classes(
    description: Description, classes: Factor, rows: Dims, loss: Dims
) -> Description:
    """The devices agree on each row's maximum and sum, and on the loss at its label."""
    variant = Variant("sharded_classes", [classes], lambda shard: {"start": shard.start(classes)})
    all_reduces = [AllReduce(rows, "max"), AllReduce(rows), AllReduce(loss)]
    forward = variant._replace(all_reduces=all_reduces)
    return description._replace(variant=forward, gradient_variant=variant)


@rule(
    *("CrossEntropyWithSoftmaxInferSpmd", "CrossEntropyWithSoftmaxInferSpmdStatic"),
    grad="CrossEntropyWithSoftmaxGradInferSpmd",
    outputs="softmax loss",
    recover=_LOGITS_LIKE_SOFTMAX,
)
def cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> Description:
    logits.expect_rank(1)
    axis = logits.axis(axis)
    splits_classes = use_softmax and not soft_label and logits.shape[axis] >= 0
    dims = logits.factors(whole=[] if splits_classes else [axis])
    rows: Dims = [*dims[:axis], ONE, *dims[axis + 1 :]]
    hard_label = rows if label.rank == logits.rank else [*dims[:axis], *dims[axis + 1 :]]
    inputs = {logits: dims, label: dims if soft_label else hard_label}
    description = Description(inputs, [Out(dims), Out(rows)])
    return _with_sharded_classes(description, dims[axis], rows, rows)


@rule(
    "CSoftmaxWithCrossEntropyInferSpmd",
    grad="CSoftmaxWithCrossEntropyGradSpmd",
    outputs="softmax loss",
    recover=_LOGITS_LIKE_SOFTMAX,
)
def parallel_cross_entropy(logits: Tensor, label: Tensor, *_: object) -> Description:
    return cross_entropy(logits, label)


@rule(
    "CSoftmaxWithMultiLabelCrossEntropyInferSpmd",
    grad="CSoftmaxWithMultiLabelCrossEntropyGradSpmd",
    outputs="softmax loss",
    recover=_LOGITS_LIKE_SOFTMAX,
)
def multi_label_cross_entropy(
    logits: Tensor,
    label: Tensor,
    smooth_weight: Tensor,
    ignore_index: int = -100,
    sum_multi_label_loss: bool = True,
    *_: object,
) -> Description:
    logits.expect_rank(1)
    label.expect_rank(logits.rank, logits.rank)
    *batch, classes = logits.factors(whole=[logits.rank - 1] if logits.shape[-1] < 0 else [])
    count = label.shape[-1]
    labels = [*batch, reduced(count, "sum", "l") if sum_multi_label_loss else free(count, "l")]
    rows: Dims = [*batch, ONE]
    loss = rows if sum_multi_label_loss else labels
    description = Description(
        {logits: [*batch, classes], label: labels, smooth_weight: labels},
        [Out([*batch, classes], never_partial=True), Out(loss)],
    )
    return _with_sharded_classes(description, classes, rows, loss)


@rule(
    "LabelSmoothInferSpmd",
    grad="LabelSmoothGradInferSpmd",
    recover=X_LIKE_OUT,
    backward=lambda x: pointwise(x),
)
def label_smooth(x: Tensor, prior_dist: Tensor | None = None, *_: object) -> Description:
    x.expect_rank(1)
    # Without a prior, the op divides by the number of classes that it sees.
    dims = x.factors(whole=[] if prior_dist else [x.rank - 1])
    prior = [*[ONE] * (prior_dist.rank - 1), dims[-1]] if prior_dist else []
    return Description({x: dims, prior_dist: prior}, [Out(dims)])
