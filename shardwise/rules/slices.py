"""Ops that keep a range of some axes."""

from collections.abc import Sequence

from shardwise.engine import Description, Dim, Out, Tensor, free, moves, rule, whole
from shardwise.errors import ShardingError
from shardwise.rules.common import at_least, of_length


@rule(
    *("StridedSliceInferSpmdDynamic", "StridedSliceInferSpmd"),
    grad=("StridedSliceGradInferSpmdDynamic", "StridedSliceGradInferSpmd"),
)
def strided_slice(
    x: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
) -> Description:
    return _sliced(x, axes, starts, ends, strides, ())


@rule(
    *("SliceInferSpmdDynamic", "SliceInferSpmd"),
    grad=("SliceGradInferSpmdDynamic", "SliceGradInferSpmd"),
)
def slice_(
    x: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    infer_flags: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
) -> Description:
    return _sliced(x, axes, starts, ends, [1] * len(axes), x.axes(decrease_axis, "decrease_axis"))


@rule("ViewSliceInferSpmd")
def view_slice(x: Tensor, begin_idx: int, end_idx: int) -> Description:
    at_least("begin_idx", 0, begin_idx)
    return slice_(x, [0], [begin_idx], [end_idx])


def _sliced(
    x: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    dropped: Sequence[int],
) -> Description:
    x.expect_rank(1 if axes or dropped else 0)
    for argument, values in ("starts", starts), ("ends", ends), ("strides", strides):
        of_length(argument, values, len(axes))
    if 0 in strides:
        raise ShardingError(f"strides is {list(strides)}, but no stride may be 0")
    after = x.factors(whole=dropped)
    before: list[Dim] = [*after]
    for axis, start, end, stride in zip(x.axes(axes, "axes"), starts, ends, strides):
        size = x.shape[axis]
        length = -1 if size < 0 else len(range(*slice(start, end, stride).indices(size)))
        if length == size > 1 and stride == 1:
            # Bounds are clamped, so bounds that take all of the axis take all of a shard.
            before[axis] = after[axis] = free(size, "uncut")
        elif start == 0 and length > 1 and length * stride == size:
            after[axis] = free(length, "uncut")  # the first of each group of `stride`
            before[axis] = (after[axis], whole(stride))
        else:
            before[axis], after[axis] = whole(size), whole(length)
    for axis in dropped:
        if after[axis].size not in (1, -1):
            raise ShardingError(
                f"decrease_axis has {axis}, where the slice has size {after[axis].size} and not 1"
            )
    kept = [factor for axis, factor in enumerate(after) if axis not in dropped]
    return Description({x: before}, [Out(kept)], [moves(x)])
