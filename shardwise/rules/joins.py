"""Ops that join tensors, or take them apart."""

from collections.abc import Sequence

from shardwise.engine import Description, Dim, Dims, Out, Tensor, free, moves, rule, whole
from shardwise.errors import ShardingError
from shardwise.rules.common import divided, some

_MAX_PIECES = 1 << 20


def _with(dims: Dims, axis: int, dim: Dim) -> list[Dim]:
    return [*dims[:axis], dim, *dims[axis + 1 :]]


def _total(sizes: Sequence[int]) -> int:
    return -1 if -1 in sizes else sum(sizes)


def _end_to_end(sizes: Sequence[int]) -> tuple[Dim, list[Dim]]:
    """An axis and its pieces. Equal pieces can be sharded, if the axis is sharded in strides."""
    if sizes[0] > 0 and sizes.count(sizes[0]) == len(sizes):
        piece = free(sizes[0], "piece")
        return (whole(len(sizes)), piece), [piece] * len(sizes)
    return whole(_total(sizes)), [whole(size) for size in sizes]


def _common_factors(tensors: Sequence[Tensor], argument: str) -> Dims:
    first = some(tensors, argument)
    for tensor in tensors:
        tensor.expect_rank(first.rank, first.rank)
    if -1 not in first.shape:
        return first.factors()
    shapes = [tensor.shape for tensor in tensors]
    return [free(sizes[0] if sizes[0] >= 0 else max(sizes)) for sizes in zip(*shapes)]


@rule("ConcatInferSpmdDynamic", "ConcatInferSpmd", grad="ConcatGradInferSpmdDynamic")
def concat(x: Sequence[Tensor], axis: int = 0) -> Description:
    dims = _common_factors(x, "x")
    x[0].expect_rank(1)
    axis = x[0].axis(axis)
    joined, pieces = _end_to_end([tensor.shape[axis] for tensor in x])
    if isinstance(joined, tuple):  # the pieces are one factor
        inputs = dict.fromkeys(x, _with(dims, axis, pieces[0]))
    else:
        inputs = {tensor: _with(dims, axis, piece) for tensor, piece in zip(x, pieces)}
    return Description(inputs, [Out(_with(dims, axis, joined))], [moves(*x)], relocates=True)


@rule("StackInferSpmd", grad="StackGradInferSpmd")
def stack(x: Sequence[Tensor], axis: int = 0) -> Description:
    dims = _common_factors(x, "x")
    axis = x[0].axis(axis, new=1)
    stacked = [*dims[:axis], whole(len(x)), *dims[axis:]]
    return Description(dict.fromkeys(x, dims), [Out(stacked)], [moves(*x)])


def _sections_of(out: Sequence[Tensor], axis: int) -> list[int]:
    _common_factors(out, "out_grad")
    out[0].expect_rank(1)
    return [piece.shape[piece.axis(axis)] for piece in out]


def _concatenated(out: Sequence[Tensor], axis: int) -> Tensor:
    total, shape = _total(_sections_of(out, axis)), list(out[0].shape)
    shape[axis] = total
    return out[0].with_shape(shape)


def _cut(x: Tensor, sizes: Sequence[int], axis: int) -> Description:
    dims = x.factors()
    joined, pieces = _end_to_end(sizes)
    return Description(
        {x: _with(dims, axis, joined)},
        [[Out(_with(dims, axis, piece)) for piece in pieces]],
        [moves(x)],
        local=lambda shard: {"sections": shard.shape(pieces)} if -1 not in sizes else {},
    )


def _cut_like(x: Tensor, out: Sequence[Tensor], axis: int) -> Description:
    return _cut(x, _sections_of(out, axis), x.axis(axis))


@rule(
    *("SplitInferSpmdDynamic", "SplitInferSpmd"),
    grad="SplitGradInferSpmd",
    outputs="out[]",
    recover={"x": _concatenated},
    backward=_cut_like,
)
def split(x: Tensor, sections: Sequence[int], axis: int = 0) -> Description:
    """In `sections`, one -1 takes what is left."""
    x.expect_rank(1)
    axis = x.axis(axis)
    size, given = x.shape[axis], sum(section for section in sections if section >= 0)
    inferred = [section for section in sections if section < 0]
    adds_up = size < 0 or (given <= size if inferred else given == size)
    if not sections or inferred not in ([], [-1]) or not adds_up:
        raise ShardingError(
            f"sections is {list(sections)}, but must add up to axis {axis} of {x}, "
            "with at most one -1 for the rest"
        )
    rest = -1 if size < 0 else size - given
    return _cut(x, [rest if section < 0 else section for section in sections], axis)


@rule(
    *("SplitWithNumInferSpmdDynamic", "SplitWithNumInferSpmd"),
    grad="SplitWithNumGradInferSpmd",
    outputs="out[]",
    recover={"x": _concatenated},
    backward=_cut_like,
)
def split_with_num(x: Tensor, num: int, axis: int = 0) -> Description:
    x.expect_rank(1)
    axis = x.axis(axis)
    if not 1 <= num <= _MAX_PIECES:
        raise ShardingError(f"num is {num}, but must be from 1 to {_MAX_PIECES}")
    return _cut(x, [divided(x.shape[axis], num, f"axis {axis} of {x.name}", "num")] * num, axis)


def _stacked(out: Sequence[Tensor], axis: int) -> Tensor:
    first = some(out, "out_grad")
    axis = first.axis(axis, new=1)
    return first.with_shape((*first.shape[:axis], len(out), *first.shape[axis:]))


@rule(
    *("UnbindInferSpmdDynamic", "UnbindInferSpmd"),
    grad="UnbindGradInferSpmd",
    outputs="out[]",
    recover={"x": _stacked},
)
def unbind(x: Tensor, axis: int = 0) -> Description:
    x.expect_rank(1)
    axis = x.axis(axis)
    if not 0 <= x.shape[axis] <= _MAX_PIECES:
        raise ShardingError(f"axis {axis} of {x} must have a known size, of {_MAX_PIECES} at most")
    dims = x.factors(whole=[axis])
    piece = Out([*dims[:axis], *dims[axis + 1 :]])
    return Description({x: dims}, [[piece] * x.shape[axis]], [moves(x)])
