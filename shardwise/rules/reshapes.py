"""Ops that give the same elements, in the same order, another shape."""

from collections.abc import Sequence

from shardwise.engine import (
    ONE,
    Description,
    Dim,
    Dims,
    Out,
    Tensor,
    Variant,
    moves,
    product,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.regroup import regroup

_X_FROM_XSHAPE = {"x": lambda xshape, out: out.with_shape(xshape.shape[1:])}


def _outputs(x_dims: Dims, out_dims: Dims) -> list[Out]:
    return [Out(out_dims), Out([whole(0), *x_dims], shape_only=True)]


def _reshaped(x: Tensor, shape: Sequence[int], copied: int = 0) -> Description:
    before, after, runs = regroup(x.shape, shape, copied)
    return Description(
        {x: before},
        _outputs(before, after),
        [moves(x)],
        runs=runs,
        local=lambda shard: {"shape": _as_attribute(shard.shape(after), shape[:copied])},
    )


def _as_attribute(local: tuple[int, ...], copied: Sequence[int]) -> tuple[int, ...]:
    """An unknown size that was copied from x is written 0 again."""
    return (*[0 if size < 0 else own for size, own in zip(copied, local)], *local[len(copied) :])


def _reshaped_like(x: Tensor, out: Tensor) -> Description:
    before, after = product(x.shape), product(out.shape)
    if before != after and before >= 0 and after >= 0:
        raise ShardingError(f"{x} and {out} must have as many elements as each other")
    return _reshaped(x, out.shape)


@rule(
    *("ReshapeInferSpmd", "ReshapeInferSpmdDynamic"),
    grad="ReshapeGradInferSpmd",
    outputs="out xshape",
    recover=_X_FROM_XSHAPE,
    backward=_reshaped_like,
)
def reshape(x: Tensor, shape: Sequence[int]) -> Description:
    """In `shape`, one -1 takes what is left, and a 0 copies the size of x there.

    As in Paddle, a 0 means 0 when x is empty.
    """
    if product(shape) == product(x.shape) > 0:
        return _reshaped(x, shape)
    sizes = list(shape)
    copies = [at for at, size in enumerate(sizes) if size == 0 and 0 not in x.shape]
    inferred = [at for at, size in enumerate(sizes) if size < 0]
    if len(inferred) > 1 or any(sizes[at] != -1 for at in inferred):
        raise ShardingError(f"shape is {sizes}, but may have one -1 and no other negative size")
    if copies and copies[-1] >= x.rank:
        raise ShardingError(f"shape {sizes} has a 0 at axis {copies[-1]}, which {x} lacks")
    have = product([size for at, size in enumerate(x.shape) if at not in copies])
    need = product([size for at, size in enumerate(sizes) if at not in copies + inferred])
    if have >= 0 and ((need == 0 or have % need) if inferred else have != need):
        raise ShardingError(f"shape is {sizes}, which cannot hold exactly the elements of {x}")
    for at in copies:
        sizes[at] = x.shape[at]
    if inferred and have >= 0:
        sizes[inferred[0]] = have // need
    return _reshaped(x, sizes, copied=sum(at == rank for rank, at in enumerate(copies)))


@rule(
    "FlattenInferSpmd",
    grad="FlattenGradInferSpmd",
    outputs="out xshape",
    recover=_X_FROM_XSHAPE,
    backward=_reshaped_like,
)
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Description:
    start, stop = x.axis(start_axis, "start_axis"), x.axis(stop_axis, "stop_axis") + 1
    if start >= stop:
        raise ShardingError(f"start_axis is {start_axis}, but must not come after {stop_axis}")
    inner, (flat,), runs = regroup(x.shape[start:stop], [product(x.shape[start:stop])])
    dims = x.factors()
    before, after = [*dims[:start], *inner, *dims[stop:]], [*dims[:start], flat, *dims[stop:]]
    return Description({x: before}, _outputs(before, after), [moves(x)], runs=runs)


@rule("SqueezeInferSpmd", grad="SqueezeGradInferSpmd", outputs="out xshape", recover=_X_FROM_XSHAPE)
def squeeze(x: Tensor, axis: Sequence[int] = ()) -> Description:
    """Drops the listed axes that have size 1 (or an unknown size), or else all of size 1."""
    listed = [x.axis(at) for at in axis]
    dropped = [
        at
        for at, size in enumerate(x.shape)
        if (at in listed and size in (1, -1)) or (not axis and size == 1)
    ]
    factors = x.factors()
    dims = [ONE if at in dropped else factor for at, factor in enumerate(factors)]
    return Description(
        {x: dims},
        _outputs(dims, [dim for dim in dims if dim]),
        [moves(x)],
        # A shard may have length 1 where the tensor has not, and no list of axes means "none".
        local=lambda shard: {"axis": tuple(dropped)},
        variant=None if dropped else Variant("unchanged", factors),
    )


@rule(
    *("UnsqueezeInferSpmd", "UnsqueezeWithXShapeInferSpmd"),
    grad=("UnsqueezeGradInferSpmd", "UnsqueezeWithXShapeGradInferSpmd"),
    outputs="out xshape",
    recover=_X_FROM_XSHAPE,
)
def unsqueeze(x: Tensor, axis: Sequence[int]) -> Description:
    """Each axis is inserted in turn, and counts the ones inserted before it."""
    dims = x.factors()
    grown: list[Dim] = [*dims]
    for added, at in enumerate(axis, 1):
        grown.insert(x.axis(at, new=added), ONE)
    return Description({x: dims}, _outputs(dims, grown), [moves(x)])
