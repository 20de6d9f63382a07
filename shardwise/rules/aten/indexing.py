"""ATen's ops that write at indices, or search for them."""

from shardwise.engine import Description, Out, Tensor, linear, rule, whole

__all__: list[str] = []


@rule("AtenScatterReduce")
def scatter_reduce(x: Tensor, dim: int, index: Tensor, src: Tensor, *_: object) -> Description:
    """The index may be smaller than the others. Shards line up where all have the same size."""
    others = index, src
    for tensor in others:
        tensor.expect_rank(x.rank, x.rank)
    apart = {at for at, size in enumerate(x.shape) if any(t.shape[at] != size for t in others)}
    apart.add(x.axis(dim, "dim"))
    dims = x.factors(whole=apart)
    inputs = {x: dims} | {
        tensor: [whole(size) if at in apart else dims[at] for at, size in enumerate(tensor.shape)]
        for tensor in others
    }
    return Description(inputs, [Out(dims)])


@rule("AtenScatter")
def scatter(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Description:
    return scatter_reduce(x, dim, index, src)._replace(carries=[linear(x, src)])


@rule("AtenSearchSorted")
def searchsorted(
    sorted_sequence: Tensor,
    x: Tensor,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Description:
    """There is one sequence for all of x, or one for each of its rows."""
    sorted_sequence.expect_rank(1)
    dims = x.factors()
    searched = [*(dims[:-1] if sorted_sequence.rank > 1 else ()), whole(sorted_sequence.shape[-1])]
    inputs = {x: dims, sorted_sequence: searched, sorter: searched}
    return Description(inputs, [Out(dims, "int32" if out_int32 else "int64")])


@rule("AtenBucketize")
def bucketize(x: Tensor, boundaries: Tensor, out_int32: bool, right: bool) -> Description:
    boundaries.expect_rank(1, 1)
    return searchsorted(boundaries, x, out_int32, right, None, None)
