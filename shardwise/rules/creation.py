"""Ops that make a tensor from attributes, or from another's shape."""

from collections.abc import Sequence
from math import ceil, isfinite

from shardwise.engine import Description, Out, Tensor, reduced, rule, whole
from shardwise.errors import ShardingError
from shardwise.rules.common import X_LIKE_OUT, at_least


@rule("EmptyLikeInferSpmd", "CreateLikeInferSpmd")
def empty_like(x: Tensor, dtype: str | None = None, *_: object) -> Description:
    dims = x.factors()
    return Description({x: dims}, [Out(dims, dtype)], unread=[x])


@rule("FullLikeInferSpmd", "FillInferSpmd", grad="FillGradInferSpmd", recover=X_LIKE_OUT)
def full_like(x: Tensor, value: object = 0, dtype: str | None = None, *_: object) -> Description:
    return empty_like(x, dtype)


@rule("FullInferSpmd")
def full(shape: Sequence[int], value: object, dtype: str | None = None, *_: object) -> Description:
    at_least("shape", -1, *shape)
    return Description({}, [Out([whole(size) for size in shape], dtype)])


@rule("ArangeInferSpmd")
def arange(start: float, end: float, step: float = 1, dtype: str | None = None) -> Description:
    if not all(not isinstance(n, complex) and isfinite(n) for n in (start, end, step)) or not step:
        raise ShardingError(
            f"start, end and step are {start}, {end} and {step}, but must be finite, and step not 0"
        )
    return Description({}, [Out([whole(max(ceil((end - start) / step), 0))], dtype or "int64")])


@rule("NumelInferSpmd")
def numel(x: Tensor) -> Description:
    return Description({x: [reduced(size) for size in x.shape]}, [Out([], "int64")], unread=[x])
