"""Ops that read or write at indices. Indices are global, so the indexed axes are whole."""

from collections.abc import Sequence

from shardwise.engine import (
    ONE,
    Description,
    Dim,
    Dims,
    Factor,
    Out,
    Tensor,
    Variant,
    broadcast,
    free,
    linear,
    moves,
    reduced,
    rule,
    shape_of,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import X_LIKE_OUT, at_least, one_of, some


def _rows(weight: Tensor, may_shard: bool = True) -> Factor:
    """A device that holds some of the rows gives zeros for the other ids, so the results add up."""
    weight.expect_rank(2, 2)
    count = weight.shape[0]
    return reduced(count, "sum", "v") if may_shard and count >= 0 else whole(count, "v")


def _lookup(
    ids: Tensor, weight: Tensor, rows: Factor, variant: Variant | None = None
) -> Description:
    dims, width = ids.factors(), free(weight.shape[1], "h")
    return Description(
        {ids: dims, weight: [rows, width]},
        [Out([*dims, width], weight.dtype)],
        [moves(weight)],
        variant=variant,
        gradient_variant=variant,
    )


@rule("EmbeddingInferSpmd", grad="EmbeddingGradInferSpmd")
def embedding(x: Tensor, weight: Tensor, padding_idx: int = -1, *_: object) -> Description:
    rows = _rows(weight)
    if padding_idx < -1 or padding_idx >= rows.size >= 0:
        raise ShardingError(f"padding_idx is {padding_idx}, but must be -1 or a row of {weight}")
    variant = Variant("shifted_ids", [rows], lambda shard: {"start": shard.start(rows)})
    return _lookup(x, weight, rows, variant)


@rule(
    *("EmbeddingInferSpmdUnsupportedVocabParallel", "EmbeddingInferSpmdUnsupportVocabParallel"),
    "EmbeddingInferSpmdUnspportVocabParallel",  # as Paddle spelt it in 2023
    grad="EmbeddingGradInferSpmd",
)
def embedding_with_whole_vocabulary(x: Tensor, weight: Tensor, *_: object) -> Description:
    return _lookup(x, weight, _rows(weight, may_shard=False))


@rule("CEmbeddingInferSpmd", grad="CEmbeddingGradInferSpmd")
def c_embedding(weight: Tensor, x: Tensor, start_index: int = 0, *_: object) -> Description:
    rows = _rows(weight)
    description = _lookup(x, weight, rows)
    if rows.is_whole:
        return description
    return description._replace(
        located=[rows], local=lambda shard: {"start_index": start_index + shard.start(rows)}
    )


@rule("OneHotInferSpmdDynamic", "OneHotInferSpmd")
def one_hot(x: Tensor, num_classes: int) -> Description:
    at_least("num_classes", 1, num_classes)
    dims = x.factors()
    return Description({x: dims}, [Out([*dims, whole(num_classes)], "float32")])


def _picks(index: Tensor) -> tuple[list[Dim], list[Factor]]:
    """The axes of a scalar, a vector or a column of indices, and those that it gives the result."""
    if index.rank > 2 or (index.rank == 2 and index.shape[1] != 1):
        raise ShardingError(f"{index} must be a scalar, a vector, or a matrix of one column")
    picks = [free(size, "i") for size in index.shape[:1]]
    return [*picks, ONE][: index.rank], picks


@rule("IndexSelectInferSpmd", grad="IndexSelectGradInferSpmd")
def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Description:
    x.expect_rank(1)
    axis = x.axis(axis)
    dims = x.factors(whole=[axis])
    index_dims, picks = _picks(index)
    out = Out([*dims[:axis], *picks, *dims[axis + 1 :]])
    return Description({x: dims, index: index_dims}, [out], [moves(x)], gradient_yields=True)


@rule("GatherInferSpmdDynamic", "GatherInferSpmdBase", grad="GatherGradInferSpmd")
def gather(x: Tensor, index: Tensor, axis: int = 0) -> Description:
    # As in Paddle, the gradient gathers the picked rows rather than leave all of x_grad partial.
    description = index_select(x, index, axis)
    picks = [dim for dim in description.inputs[index] if isinstance(dim, Factor)]
    return description._replace(gradient_gathers=picks, gradient_yields=False)


def _depth(x: Tensor, index: Tensor) -> int:
    """How many leading axes of x each row of `index` addresses."""
    index.expect_rank(1)
    if not 0 <= index.shape[-1] <= x.rank:
        raise ShardingError(f"the last axis of {index} must have a size from 0 to the rank of {x}")
    return index.shape[-1]


@rule("GatherNdInferSpmd", grad="GatherNdGradInferSpmd")
def gather_nd(x: Tensor, index: Tensor) -> Description:
    depth = _depth(x, index)
    dims, index_dims = x.factors(whole=range(depth)), index.factors(whole=[index.rank - 1])
    out = Out([*index_dims[:-1], *dims[depth:]])
    return Description({x: dims, index: index_dims}, [out], [moves(x)])


@rule("ScatterNdAddInferSpmd", grad="ScatterNdAddGradInferSpmd", recover=X_LIKE_OUT)
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Description:
    depth = _depth(x, index)
    dims, rows = x.factors(whole=range(depth)), [reduced(n, "sum", "i") for n in index.shape[:-1]]
    inputs = {x: dims, index: [*rows, whole(depth)], updates: [*rows, *dims[depth:]]}
    return Description(inputs, [Out(dims, plus=x)], [linear(updates)])


@rule("ScatterInferSpmd", grad="ScatterGradInferSpmd", recover=X_LIKE_OUT)
def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Description:
    x.expect_rank(1)
    dims = x.factors(whole=[0])
    rows = [whole(size) for size in updates.shape[: len(_picks(index)[1])]]
    if rows and index.shape[0] > rows[0].size >= 0:
        raise ShardingError(f"{updates} must have a row for each entry of {index}")
    inputs = {x: dims, index: index.whole_factors(), updates: [*rows, *dims[1:]]}
    return Description(
        inputs, [Out(dims)], [moves(x, updates) if overwrite else linear(x, updates)]
    )


def _beside(x: Tensor, index: Tensor, axis: int) -> tuple[list[Dim], list[Dim]]:
    """The axes of x and of indices along one of them. The others pair up where they are as long."""
    index.expect_rank(x.rank, x.rank)
    axis = x.axis(axis)
    x_dims: list[Dim] = []
    index_dims: list[Dim] = []
    for at, (size, picks) in enumerate(zip(x.shape, index.shape)):
        if at != axis and picks > size > 1:
            raise ShardingError(f"{index} must be no longer than {x}, except along axis {axis}")
        paired = at != axis and size == picks
        x_dims.append(free(size) if paired else whole(size))
        index_dims.append(x_dims[-1] if paired else whole(picks))
    return x_dims, index_dims


@rule("TakeAlongAxisInferSpmd", grad="TakeAlongAxisGradInferSpmd")
def take_along_axis(x: Tensor, index: Tensor, axis: int) -> Description:
    dims, picks = _beside(x, index, axis)
    for at, size in enumerate(index.shape):
        if at == x.axis(axis) or x.shape[at] == 1 != size:  # all of x serves each of these
            picks[at] = free(size, "i")
    return Description({x: dims, index: picks}, [Out(picks)], [moves(x)])


@rule("PutAlongAxisInferSpmd", grad="PutAlongAxisGradInferSpmd")
def put_along_axis(
    x: Tensor, index: Tensor, values: Tensor, axis: int, reduce: str = "assign", *_: object
) -> Description:
    one_of("reduce", reduce, ("assign", "add", "mul", "multiply", "mean", "amin", "amax"))
    dims, places = _beside(x, index, axis)
    carries = {"assign": [moves(x, values)], "add": [linear(x, values)]}.get(reduce, [])
    inputs = {x: dims, index: places, values: values.broadcast_to(places)}
    return Description(inputs, [Out(dims)], carries)


@rule("IndexPutInferSpmd", grad="IndexPutGradInferSpmd")
def index_put(
    x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool = False
) -> Description:
    some(indices, "indices")
    # A mask addresses as many axes as it has, and picks an unknown number of places.
    depth = sum(index.rank if index.dtype == "bool" else 1 for index in indices)
    if depth > x.rank:
        raise ShardingError(f"indices address {depth} axes, but {x} has only {x.rank}")
    picks = broadcast(*[i.with_shape([-1]) if i.dtype == "bool" else i for i in indices])
    dims = x.factors(whole=range(depth))
    written = [*map(whole, shape_of(picks)), *dims[depth:]]
    inputs: dict[Tensor, Dims] = {x: dims, value: value.broadcast_to(written)}
    carry = linear(x, value) if accumulate else moves(x, value)
    return Description(inputs, [Out(dims)], [carry], gradient_yields=True)
