"""ATen's ops that move elements along some axes, which must therefore be whole."""

from shardwise.engine import Description, Dim, Out, Tensor, linear, moves, rule, whole
from shardwise.errors import ShardingError
from shardwise.rules.common import at_least

__all__: list[str] = []


@rule("AtenUnfold")
def unfold(x: Tensor, dimension: int, size: int, step: int) -> Description:
    x.expect_rank(1)
    at_least("size", 0, size)
    at_least("step", 1, step)
    axis = x.axis(dimension, "dimension")
    if size > x.shape[axis] >= 0:
        raise ShardingError(f"size is {size}, but axis {axis} of {x} is shorter")
    count = -1 if x.shape[axis] < 0 else (x.shape[axis] - size) // step + 1
    dims = x.factors(whole=[axis])
    out = [*dims[:axis], whole(count), *dims[axis + 1 :], whole(size)]
    return Description({x: dims}, [Out(out)], [moves(x)])


@rule("AtenDiagonal")
def diagonal(x: Tensor, offset: int, dim1: int, dim2: int) -> Description:
    x.expect_rank(2)
    axes = x.axes([dim1, dim2], "(dim1, dim2)")
    rows, columns = x.shape[axes[0]], x.shape[axes[1]]
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    dims = x.factors(whole=axes)
    kept = [factor for axis, factor in enumerate(dims) if axis not in axes]
    out = Out([*kept, whole(-1 if min(rows, columns) < 0 else length)])
    return Description({x: dims}, [out], [moves(x)])


@rule("AtenDiagonalScatter")
def diagonal_scatter(x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Description:
    taken = diagonal(x, offset, dim1, dim2)
    [line], dims = taken.outputs, taken.inputs[x]
    assert isinstance(line, Out)
    return Description({x: dims, src: line.dims}, [Out(dims)], [moves(x, src)])


@rule("AtenDiagEmbed")
def diag_embed(x: Tensor, offset: int, dim1: int, dim2: int) -> Description:
    x.expect_rank(1)
    axes = {x.axis(dim1, "dim1", new=1), x.axis(dim2, "dim2", new=1)}
    if len(axes) == 1:
        raise ShardingError(f"dim1 and dim2 are {dim1} and {dim2}, but must be different axes")
    dims = x.factors(whole=[x.rank - 1])
    out: list[Dim] = [*dims[:-1]]
    for axis in sorted(axes):
        out.insert(axis, whole(-1 if x.shape[-1] < 0 else x.shape[-1] + abs(offset)))
    return Description({x: dims}, [Out(out)], [linear(x)])
