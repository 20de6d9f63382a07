"""Ops that scan, sort or search along an axis, which must therefore be whole."""

from collections.abc import Sequence

from shardwise.engine import Description, Out, Tensor, linear, product, rule, whole
from shardwise.errors import ShardingError
from shardwise.rules.common import X_LIKE_OUT, of_length


@rule(
    *("CumSumInferSpmdDynamic", "CumSumInferSpmd"),
    grad="CumSumGradInferSpmd",
    recover=X_LIKE_OUT,
)
def cumsum(x: Tensor, axis: int = -1, flatten: bool = False, *_: object) -> Description:
    if flatten:
        return Description({x: x.whole_factors()}, [Out([whole(product(x.shape))])], [linear(x)])
    dims = x.factors(whole=[x.axis(axis)])
    return Description({x: dims}, [Out(dims)], [linear(x)])


@rule(
    *("CummaxInferSpmd", "CumminInferSpmd"),
    grad=("CummaxGradInferSpmd", "CumminGradInferSpmd"),
    outputs="out indices",
)
def cumulative_extreme(x: Tensor, axis: int = -1, dtype: str | None = None) -> Description:
    dims = x.factors(whole=[x.axis(axis)])
    return Description({x: dims}, [Out(dims), Out(dims, dtype or "int64")], gradient_yields=True)


@rule("LinearRecurrenceInferSpmd", grad="LinearRecurrenceGradInferSpmd", recover=X_LIKE_OUT)
def linear_recurrence(decay: Tensor, x: Tensor, axis: int = -1) -> Description:
    x.expect_rank(1)
    dims = x.factors(whole=[x.axis(axis)])
    return Description({decay: dims, x: dims}, [Out(dims, x.dtype)], [linear(x)])


@rule("ArgSortInferSpmd", grad="ArgSortGradInferSpmd", outputs="out indices")
def argsort(x: Tensor, axis: int = -1, *_: object) -> Description:
    return cumulative_extreme(x, axis)


@rule(
    *("TopkInferSpmdDynamic", "TopkInferSpmd"),
    grad=("TopkGradInferSpmdDynamic", "TopkGradInferSpmd"),
    outputs="out indices",
)
def topk(x: Tensor, k: int = 1, axis: int = -1, *_: object) -> Description:
    axis = x.axis(axis)
    size = x.shape[axis] if x.rank else 1
    if k < 0 or k > size >= 0:
        raise ShardingError(f"k is {k}, but axis {axis} of {x} allows 0 to {size}")
    dims = x.factors(whole=[axis])
    top = [whole(k) if at == axis else factor for at, factor in enumerate(dims)]
    return Description({x: dims}, [Out(top), Out(top, "int64")], gradient_yields=True)


@rule("NonZeroInferSpmd")
def nonzero(x: Tensor) -> Description:
    # How many rows a shard would give depends on its values, so they would not line up.
    return Description({x: x.whole_factors()}, [Out([whole(-1), whole(x.rank)], "int64")])


@rule("UniqueInferSpmd", "UniqueInferSpmdStatic", outputs="out indices inverse counts")
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Sequence[int] = (),
    dtype: str | None = None,
    *_: object,
) -> Description:
    of_length("axis", axis, 0, 1)
    dims, found = x.whole_factors(), whole(-1)
    out, compared = [found], whole(product(x.shape))
    if axis and x.rank:
        compared = dims[x.axis(axis[0])]
        out = [found if factor is compared else factor for factor in dims]
    extras = [(return_index, found), (return_inverse, compared), (return_counts, found)]
    outputs = [Out([factor], dtype or "int64") if wanted else None for wanted, factor in extras]
    return Description({x: dims}, [Out(out), *outputs])
