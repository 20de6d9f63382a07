"""Ops that move or repeat the elements of one tensor."""

from collections.abc import Sequence

from shardwise.engine import ONE, Description, Dim, Out, Tensor, free, moves, rule, whole
from shardwise.errors import ShardingError
from shardwise.rules.common import X_LIKE_OUT, at_least, of_length


def _permutation(x: Tensor, perm: Sequence[int]) -> list[int]:
    if len(perm) != x.rank:
        raise ShardingError(f"perm is {list(perm)}, but must list each of the axes of {x}")
    return x.axes(perm, "perm")


def _untransposed(out: Tensor, perm: Sequence[int]) -> Tensor:
    order = _permutation(out, perm)
    return out.with_shape(out.shape[order.index(axis)] for axis in range(out.rank))


@rule("TransposeInferSpmd", grad="TransposeGradInferSpmd", recover={"x": _untransposed})
def transpose(x: Tensor, perm: Sequence[int]) -> Description:
    dims = x.factors()
    return Description({x: dims}, [Out([dims[at] for at in _permutation(x, perm)])], [moves(x)])


@rule("ExpandInferSpmd", grad="ExpandGradInferSpmd")
def expand(x: Tensor, shape: Sequence[int]) -> Description:
    """In `shape`, -1 keeps the size of x."""
    added = len(shape) - x.rank
    if added < 0 or any(size < (0 if at < added else -1) for at, size in enumerate(shape)):
        raise ShardingError(
            f"shape is {list(shape)}, but needs a size or -1 for each axis of {x}, "
            "and a size for each new one"
        )
    dims = [free(x.shape[at - added] if size < 0 else size) for at, size in enumerate(shape)]
    kept = zip(x.shape, dims[added:])
    return Description(
        {x: [ONE if size == 1 and factor.size != 1 else factor for size, factor in kept]},
        [Out(dims)],
        [moves(x)],
        local=lambda shard: dict.fromkeys(("shape", "target_shape"), shard.shape(dims)),
    )


def _expanded_like(x: Tensor, out: Tensor) -> Description:
    dims = out.factors()
    return Description(
        {x: x.broadcast_to(dims), out: dims},
        [Out(dims)],
        [moves(x)],
        local=lambda shard: {"target_shape": shard.shape(dims)},
        unread=[out],
    )


@rule("ExpandAsInferSpmd", grad="ExpandAsGradInferSpmd", backward=_expanded_like)
def expand_as(x: Tensor, y: Tensor | None, target_shape: Sequence[int] = ()) -> Description:
    if y is None:
        return expand(x, target_shape)
    if target_shape and tuple(target_shape) != y.shape and -1 not in (*target_shape, *y.shape):
        raise ShardingError(f"target_shape is {list(target_shape)}, but must match {y}")
    return _expanded_like(x, y)


@rule(
    *("TileInferSpmdDynamic", "TileInferSpmd"),
    grad=("TileGradInferSpmdDynamic", "TileGradInferSpmd"),
)
def tile(x: Tensor, repeat_times: Sequence[int]) -> Description:
    at_least("repeat_times", 1, *repeat_times)
    rank = max(x.rank, len(repeat_times))
    repeats = [1] * (rank - len(repeat_times)) + list(repeat_times)
    copies = [free(count, "copies", even=True) for count in repeats]
    dims = x.factors()
    tiled: list[Dim] = [*copies[: rank - x.rank]]
    for copy, factor in zip(copies[rank - x.rank :], dims):
        tiled.append(factor if copy.size == 1 else (copy, factor))
    return Description(
        {x: dims},
        [Out(tiled)],
        [moves(x)],
        local=lambda shard: {"repeat_times": shard.shape(copies)},
    )


@rule(
    *("PadInferSpmdDynamic", "PadInferSpmd"),
    grad=("PadGradInferSpmdDynamic", "PadGradInferSpmd"),
)
def pad(x: Tensor, paddings: Sequence[int], pad_value: object = 0.0) -> Description:
    of_length("paddings", paddings, 2 * x.rank)
    at_least("paddings", 0, *paddings)
    added = [before + after for before, after in zip(paddings[::2], paddings[1::2])]
    dims = x.factors(whole=[at for at, count in enumerate(added) if count])
    padded = [whole(-1 if f.size < 0 else f.size + n) if n else f for f, n in zip(dims, added)]
    # Any reduction of zeros is zero, but a sum would count another value many times.
    return Description({x: dims}, [Out(padded)], [] if pad_value and any(added) else [moves(x)])


@rule("FlipInferSpmd", grad="FlipGradInferSpmd", recover=X_LIKE_OUT)
def flip(x: Tensor, axis: Sequence[int]) -> Description:
    dims = x.factors(whole=x.axes(axis))
    return Description({x: dims}, [Out(dims)], [moves(x)])


@rule(
    *("RollInferSpmdDynamic", "RollInferSpmd"),
    grad=("RollGradInferSpmdDynamic", "RollGradInferSpmd"),
)
def roll(x: Tensor, shifts: Sequence[int], axis: Sequence[int] = ()) -> Description:
    """Without `axis`, the tensor is rolled as if it were flat."""
    of_length("shifts", shifts, len(axis) or 1)
    return flip(x, sorted({x.axis(at) for at in axis}) or range(x.rank))


@rule(
    *("TriuInferSpmd", "TrilTriuInferSpmd"),
    grad=("TriuGradInferSpmd", "TrilTriuGradInferSpmd"),
    recover=X_LIKE_OUT,
)
def triangle(x: Tensor, *_: object) -> Description:
    x.expect_rank(2)
    return flip(x, [-2, -1])
