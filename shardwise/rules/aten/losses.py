"""ATen's losses, which reduce as their argument `reduction` says."""

from collections.abc import Mapping

from shardwise.engine import Description, Dims, Factor, Out, Tensor, free, reduced, rule, whole
from shardwise.rules.common import one_of

__all__: list[str] = []

_KINDS = {0: None, 1: "avg", 2: "sum"}


def _samples(sizes: tuple[int, ...], reduction: int) -> list[Factor]:
    one_of("reduction", reduction, _KINDS)
    kind = _KINDS[reduction]
    return [reduced(size, kind) if kind else free(size) for size in sizes]


def _loss(inputs: Mapping[Tensor | None, Dims], samples: Dims, reduction: int) -> Description:
    return Description(inputs, [Out([] if reduction else samples)])


@rule("AtenElementwiseLoss")
def elementwise_loss(x: Tensor, target: Tensor, *_: object, reduction: int = 1) -> Description:
    return logits_loss(x, target, None, None, reduction)


@rule("AtenWeightedLoss")
def weighted_loss(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> Description:
    return logits_loss(x, target, weight, None, reduction)


@rule("AtenLogitsLoss")
def logits_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: int
) -> Description:
    dims = _samples(x.shape, reduction)
    inputs: dict[Tensor | None, Dims] = {x: dims}
    inputs |= {each: each.broadcast_to(dims) for each in (target, weight, pos_weight) if each}
    return _loss(inputs, dims, reduction)


@rule("AtenMultiMarginLoss")
def multi_margin_loss(
    x: Tensor, target: Tensor, p: float, margin: float, weight: Tensor | None, reduction: int
) -> Description:
    x.expect_rank(2, 2)
    rows, classes = _samples(x.shape[:1], reduction), whole(x.shape[1])
    return _loss({x: [*rows, classes], target: rows, weight: [classes]}, rows, reduction)


@rule("AtenMultilabelMarginLoss")
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> Description:
    x.expect_rank(1, 2)
    rows = _samples(x.shape[:-1], reduction)
    dims = [*rows, whole(x.shape[-1])]
    return _loss({x: dims, target: dims}, rows, reduction)
