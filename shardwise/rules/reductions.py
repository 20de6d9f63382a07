"""Ops that reduce some axes away."""

from collections.abc import Sequence
from math import inf

from shardwise.dtypes import is_floating
from shardwise.engine import (
    ONE,
    Carry,
    Description,
    Dim,
    Factor,
    Out,
    Tensor,
    Variant,
    commutes,
    free,
    linear,
    product,
    reduced,
    rule,
    whole,
)
from shardwise.errors import ShardingError

_GRAD = "ReductionGradInferSpmd"


def reduction(
    x: Tensor,
    axis: Sequence[int],
    keepdim: bool,
    kind: str | None,
    *carries: Carry,
    dtype: str | None = None,
) -> Description:
    """No `axis` means all of them. No `kind` means that partial results cannot be combined."""
    axes = x.axes(axis) if axis else range(x.rank)
    dims: list[Factor] = []
    kept: list[Dim] = []
    for size in x.shape:
        at = len(dims)
        if at not in axes:
            dims.append(free(size))
            kept.append(dims[-1])
            continue
        if kind in ("max", "min") and size == 0:
            raise ShardingError(f"{x} is empty along axis {at}, so it has no {kind} there")
        dims.append(reduced(size, kind) if kind else whole(size))
        if keepdim:
            kept.append(ONE)
    return Description({x: dims}, [Out(kept, dtype)], carries)


def _reduced_factors(description: Description, x: Tensor) -> list[Factor]:
    return [dim for dim in description.inputs[x] if isinstance(dim, Factor) and dim.reduction]


def _sum_dtype(x: Tensor, dtype: str | None) -> str:
    return dtype or ("int64" if x.dtype in ("bool", "int32") else x.dtype)


@rule("ReductionSumInferSpmdDynamic", grad=_GRAD)
def reduce_sum(
    x: Tensor,
    axis: Sequence[int] = (),
    dtype: str | None = None,
    keepdim: bool = False,
    *,
    reduce_all: bool = False,
) -> Description:
    dtype = _sum_dtype(x, dtype)
    is_linear = dtype == x.dtype or (is_floating(dtype) and is_floating(x.dtype))
    carries = [linear(x)] if is_linear else []
    kind = "any" if dtype == "bool" else "sum"
    return reduction(x, () if reduce_all else axis, keepdim, kind, *carries, dtype=dtype)


@rule("NanSumInferSpmd", grad=_GRAD)
def nansum(
    x: Tensor,
    axis: Sequence[int] = (),
    dtype: str | None = None,
    keepdim: bool = False,
    *,
    reduce_all: bool = False,
) -> Description:
    return reduce_sum(x, axis, dtype, keepdim, reduce_all=reduce_all)._replace(carries=())


@rule("ReductionInferSpmd", grad=_GRAD)
def plain_sum(
    x: Tensor, axis: Sequence[int] = (), keepdim: bool = False, *, reduce_all: bool = False
) -> Description:
    return reduce_sum(x, axis, None, keepdim, reduce_all=reduce_all)


@rule("ReductionMeanInferSpmdDynamic", grad=_GRAD)
def mean(
    x: Tensor, axis: Sequence[int] = (), keepdim: bool = False, *, reduce_all: bool = False
) -> Description:
    dtype = x.dtype if is_floating(x.dtype) else "float32"
    description = reduction(x, () if reduce_all else axis, keepdim, "avg", linear(x), dtype=dtype)
    over = _reduced_factors(description, x)
    count = product([factor.size for factor in over])
    if count < 0:
        return description._replace(gradient_whole=over)
    variant = Variant("global_count", over, lambda shard: {"count": count})
    return description._replace(gradient_variant=variant)


@rule("MeanAllInferSpmd", grad="MeanAllGradInferSpmd")
def mean_all(x: Tensor) -> Description:
    return mean(x)


def _by_own_kind(x: Tensor, axis: Sequence[int], keepdim: bool, kind: str) -> Description:
    # Tied extremes share the gradient, and a product's needs the other elements if one is 0.
    description = reduction(x, axis, keepdim, kind, commutes(kind, x))
    return description._replace(gradient_whole=_reduced_factors(description, x))


@rule("ReductionMaxInferSpmdDynamic", "ReductionAmaxInferSpmd", grad=_GRAD)
def reduce_max(
    x: Tensor, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
) -> Description:
    return _by_own_kind(x, () if reduce_all else axis, keepdim, "max")


@rule("ReductionMinInferSpmdDynamic", "ReductionAminInferSpmd", grad=_GRAD)
def reduce_min(
    x: Tensor, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
) -> Description:
    return _by_own_kind(x, () if reduce_all else axis, keepdim, "min")


@rule("ReductionProdInferSpmd", grad=_GRAD)
def reduce_prod(
    x: Tensor, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
) -> Description:
    return _by_own_kind(x, () if reduce_all else axis, keepdim, "prod")


@rule("ReductionAllInferSpmdDynamic")
def reduce_all(x: Tensor, axis: Sequence[int] = (), keepdim: bool = False) -> Description:
    return reduction(x, axis, keepdim, "all", commutes("all", x), dtype="bool")


@rule("ReductionAnyInferSpmdDynamic")
def reduce_any(x: Tensor, axis: Sequence[int] = (), keepdim: bool = False) -> Description:
    return reduction(x, axis, keepdim, "any", commutes("any", x), dtype="bool")


def _given_out(
    x: Tensor, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
) -> Description:
    """Once the output is known, these gradients are pointwise, as that of a sum is."""
    return reduction(x, () if reduce_all else axis, keepdim, "sum")


@rule(
    *("LogSumExpInferSpmd", "FrobeniusNormInferSpmd"),
    grad=("LogSumExpGradInferSpmd", _GRAD),
    backward=_given_out,
)
def inseparable(
    x: Tensor, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
) -> Description:
    return reduction(x, () if reduce_all else axis, keepdim, None)


def _p_norm_given_out(
    x: Tensor, porder: float, axis: int, keepdim: bool, asvector: bool
) -> Description:
    if porder in (inf, -inf):  # tied extremes share the gradient
        return reduction(x, () if asvector else [axis], keepdim, None)
    return _given_out(x, [axis], keepdim, asvector)


@rule("PNormInferSpmd", grad="PNormGradInferSpmd", backward=_p_norm_given_out)
def p_norm(
    x: Tensor,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Description:
    # Only these orders take no root, so that the shards' norms combine.
    kind = {0.0: "sum", 1.0: "sum", inf: "max", -inf: "min"}.get(porder)
    return reduction(x, () if asvector else [axis], keepdim, kind)


@rule("SquaredL2NormInferSpmd", grad="SquaredL2NormGradInferSpmd")
def squared_l2_norm(x: Tensor) -> Description:
    return reduction(x, (), False, "sum")._replace(outputs=[Out([ONE])])


@rule(
    *("ArgMaxInferSpmdDynamic", "ArgMaxInferSpmdBase"),
    *("ArgMinInferSpmdDynamic", "ArgMinInferSpmdBase"),
)
def arg_extreme(
    x: Tensor, axis: int, keepdims: bool = False, flatten: bool = False, dtype: str | None = None
) -> Description:
    return reduction(x, () if flatten else [axis], keepdims, None, dtype=dtype or "int64")
