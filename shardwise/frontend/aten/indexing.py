"""Ops that read or write at indices."""

from collections.abc import Sequence
from math import prod

from shardwise.frontend.aten.elementwise import Operand, accumulated, masked_fill
from shardwise.frontend.aten.movement import move
from shardwise.frontend.builder import Builder, Number, Tensor, Unmappable

_SUM, _MEAN, _MAX = range(3)  # an embedding bag's `mode`


def embedding(
    b: Builder,
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if scale_grad_by_freq:
        raise Unmappable("embedding cannot scale gradients by frequency")
    rows = b.embedding(indices, weight)
    if padding_idx < 0 or not rows.has_gradient:
        return rows
    # Our op's padding row reads as zeros. PyTorch's reads as it is, and only gets no gradient.
    is_padding = b.equal(indices, b.cast(padding_idx, indices.dtype))
    return b.where(b.unsqueeze(is_padding, [indices.ndim]), b.detach(rows), rows)


def index_select(b: Builder, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return b.index_select(x, b.reshape(index, [prod(index.shape)]), x.axis(dim))


def gather(b: Builder, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return b.take_along_axis(_cropped(b, x, index.shape, x.axis(dim)), index, x.axis(dim))


def take_along(b: Builder, x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return index_select(b, b.reshape(x, [prod(x.shape)]), 0, indices)
    axis = x.axis(dim)
    x = b.expand(x, (*b.shape[:axis], x.shape[axis], *b.shape[axis + 1 :]))
    return b.take_along_axis(x, b.expand(indices, b.shape), axis)


def _cropped(b: Builder, x: Tensor, shape: Sequence[int], kept_axis: int | None = None) -> Tensor:
    for axis, size in enumerate(shape):
        x = x if axis == kept_axis else b.narrow(x, axis, 0, size)
    return x


def scatter(
    b: Builder,
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | None = None,
    value: Number = 0,
    reduce: str = "assign",
) -> Tensor:
    axis = x.axis(dim)
    values = _cropped(b, src, index.shape) if src else b.full_like(index, value, x.dtype)
    if reduce == "multiply":
        return b.aten_scatter_reduce(x, axis, index, values, "prod")
    if any(size != index.shape[at] for at, size in enumerate(x.shape) if at != axis):
        return b.outputs(f"aten_scatter{'_add' * (reduce == 'add')}", x, axis, index, values)[0]
    return b.put_along_axis(x, index, values, axis, reduce)


def scatter_add(b: Builder, x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter(b, x, dim, index, src, reduce="add")


def index(b: Builder, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    axes, coordinates = _broadcast_indices(b, indices)
    if len(axes) == 1 and coordinates[0].ndim == 1:
        return b.index_select(x, coordinates[0], axes[0])
    rank = coordinates[0].ndim
    leading = move(b, x, axes, list(range(len(axes))))
    taken = b.gather_nd(leading, b.stack(coordinates, rank))
    return move(b, taken, list(range(rank)), _places(axes, rank))


def index_put(
    b: Builder,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
) -> Tensor:
    [first, *others] = [(axis, index) for axis, index in enumerate(indices) if index]
    axis, mask = first
    rest = x.ndim - axis - mask.ndim
    extra = max(values.ndim - rest, 0)
    # Where every masked position takes the same values, it does not matter how many there are.
    if mask.dtype == "bool" and not others and prod(values.shape[:extra]) == 1:
        values = b.cast(b.reshape(values, values.shape[extra:]))
        mask = b.reshape(mask, mask.shape + (1,) * rest)
        return masked_fill(b, x, mask, b.add(x, values) if accumulate else values)
    axes, coordinates = _broadcast_indices(b, indices)
    front, taken = list(range(len(axes))), coordinates[0].shape
    places = _places(axes, len(taken))
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    shape[places[0] : places[0]] = taken
    values = b.reshape(b.cast(values), values.shape[max(values.ndim - len(shape), 0) :])
    values = move(b, b.expand(values, shape), places, list(range(len(taken))))
    return move(
        b, b.index_put(move(b, x, axes, front), coordinates, values, accumulate), front, axes
    )


def _broadcast_indices(
    b: Builder, indices: Sequence[Tensor | None]
) -> tuple[list[int], list[Tensor]]:
    """The indexed axes, and their indices in one shape."""
    given = {axis: index for axis, index in enumerate(indices) if index}
    if any(index.dtype in ("bool", "uint8") for index in given.values()):
        raise Unmappable("an index is a mask")
    rank = max(1, *(index.ndim for index in given.values()))
    if not any(index.ndim for index in given.values()):
        raise Unmappable("every index is a single number")
    padded = [(1,) * (rank - index.ndim) + index.shape for index in given.values()]
    shape = [max(sizes) if min(sizes) else 0 for sizes in zip(*padded)]
    return list(given), [b.expand(b.cast(index, "int64"), shape) for index in given.values()]


def _places(axes: Sequence[int], rank: int) -> list[int]:
    """Where the indices' axes stand in the result: in place if the indexed axes are adjacent."""
    start = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return list(range(start, start + rank))


def index_copy(b: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return index_put(b, x, [*[None] * x.axis(dim), index], source)


def index_add(
    b: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number = 1
) -> Tensor:
    return index_put(b, x, [*[None] * x.axis(dim), index], b.affine(source, alpha), True)


def index_fill(b: Builder, x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Through a mask, so that an index which is repeated counts once in the value's gradient."""
    size = x.shape[x.axis(dim) :][:1] or (1,)
    index = b.reshape(index, [prod(index.shape)])
    marks = b.index_put(b.full(size, 0, "int64"), [index], b.full(index.shape, 1, "int64"))
    shape = size + (1,) * (x.ndim - x.axis(dim) - 1) if x.ndim else ()
    return masked_fill(b, x, b.reshape(marks, shape), value)


def one_hot(b: Builder, x: Tensor, num_classes: int = -1) -> Tensor:
    return b.cast(b.one_hot(x, b.shape[-1]))


def histogram(b: Builder, x: Tensor, bins: int = 100, min: Number = 0, max: Number = 0) -> Tensor:
    if min == max:
        raise Unmappable("its range depends on the data")
    values = b.cast(b.reshape(b.detach(x), [prod(x.shape), 1]), "float64")
    position = b.floor(b.div_scale(b.affine(b.affine(values, 1, -min), bins), max - min))
    position = b.where(
        b.equal(values, b.cast(max, "float64")), b.cast(bins - 1, "float64"), position
    )
    return b.cast(b.sum(b.equal(position, b.arange(0, bins, 1, "float64")), [0]))


def take(b: Builder, x: Tensor, index: Tensor) -> Tensor:
    return b.reshape(
        index_select(b, b.reshape(x, [prod(x.shape)]), 0, _wrapped(b, index, prod(x.shape))),
        b.shape,
    )


def _wrapped(b: Builder, index: Tensor, size: int) -> Tensor:
    """With negative indices counted from the end."""
    return b.where(b.less_than(index, b.cast(0, index.dtype)), b.affine(index, 1, size), index)


def as_strided(
    b: Builder, x: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int = 0
) -> Tensor:
    """`x` is the flat memory behind the call's argument."""
    at = b.cast(storage_offset, "int64")
    for count, step in zip(size, stride):
        at = b.add(b.unsqueeze(at, [at.ndim]), b.affine(b.arange(0, count), step))
    return b.reshape(index_select(b, x, 0, at), b.shape)


def embedding_bag(
    b: Builder,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Tensor:
    """The operator's other results have sizes that depend on the device, so it has no entry."""
    if sparse or indices.ndim != 1:
        raise Unmappable("its gradient is sparse, or its indices are not flat")
    (count,), (bags, width) = indices.shape, b.shape
    rows = embedding(b, weight, indices, scale_grad_by_freq=scale_grad_by_freq)
    if per_sample_weights:
        rows = b.multiply(rows, b.unsqueeze(per_sample_weights, [1]))
    position = b.arange(0, count)
    starts = b.cast(b.narrow(offsets, 0, 0, bags), "int64")
    bag = b.affine(b.aten_bucketize(position, starts, right=True), 1, -1)
    if padding_idx >= 0:  # one more bag takes the padding
        is_padding = b.equal(indices, b.cast(padding_idx, indices.dtype))
        bag = b.where(is_padding, b.cast(bags, "int64"), bag)

    def zeros(dtype: str, columns: int = width) -> Tensor:
        return b.full((bags + 1, columns), 0, dtype)

    if mode == _MAX:  # of equal values, only the first gets the gradient
        at = b.expand(b.unsqueeze(bag, [1]), rows.shape)
        best = b.aten_scatter_reduce(zeros(b.dtype), 0, at, b.detach(rows), "amax", False)
        is_best = b.equal(rows, b.index_select(best, bag, 0))
        places = b.where(is_best, b.unsqueeze(position, [1]), b.cast(count, "int64"))
        first = b.aten_scatter_reduce(zeros("int64"), 0, at, places, "amin", False)
        rows = b.where(b.equal(places, b.index_select(first, bag, 0)), rows, b.cast(0))
    dtype = accumulated(b.dtype)
    out = b.index_put(zeros(dtype), [bag], b.cast(rows, dtype), True)
    if mode == _MEAN:
        sizes = b.index_put(zeros(dtype, 1), [bag], b.full((count, 1), 1, dtype), True)
        out = b.divide(out, b.maximum(sizes, b.cast(1, dtype)))
    return b.cast(b.narrow(out, 0, 0, bags))
