"""Writing into a tensor at indices. Of two writes to one place the later stays, as on a CPU."""

import numpy as np

from shardwise.sim.reference import (
    Array,
    booleans,
    indices,
    integers,
    reference,
    sample,
    tensor,
)
from shardwise.sim.references._axes import sum_to
from shardwise.sim.references._positions import Where, along, sum_at
from shardwise.sim.references.indexing.gather import ALONG_AXIS, COORDINATES, coordinates, flat


def _assigned(x: Array, where: Where, values: Array | float) -> Array:
    out = x.copy()
    out[where] = values
    return out


def _combined(x: Array, where: Where, values: Array, combine: np.ufunc = np.add) -> Array:
    out = x.copy()
    combine.at(out, where, values)
    return out


@reference(
    "scatter",
    samples=[
        sample((6, 4), (4,), (4, 4)),
        sample((3, 5, 2), (5,), (5, 5, 2), overwrite=False),
        sample((4, 6), (6, 1), (6, 6), overwrite=False),
        sample((5,), (7,), (7,)),
        sample((4, 3), (), (3,)),
    ],
    values={"index": indices(lambda call: call.x.shape[0])},
)
def scatter(x: Array, index: Array, updates: Array, overwrite: bool) -> Array:
    """Without `overwrite`, the updates of a row add up, but they still replace it."""
    where = (flat(index),)
    if index.ndim:
        updates = updates[: len(index)]
    if overwrite:
        return _assigned(x, where, updates)
    return _combined(_assigned(x, where, 0), where, updates)


@reference("scatter_grad", surrogates=["updates_grad"])
def scatter_grad(index: Array, updates: Array, out_grad: Array) -> tuple[Array, Array]:
    """As in Paddle and PyTorch, an update that was overwritten gets a gradient too."""
    where = (flat(index),)
    return _assigned(out_grad, where, 0), _padded(out_grad[where], updates.shape)


@reference(
    "scatter_nd_add",
    samples=[
        sample((4, 6), (8, 1), (8, 6)),
        sample((3, 5, 3), (2, 3, 2), (2, 3, 3)),
        sample((4, 3), (5, 2), (5,)),
        sample((4, 2, 4), (2,), (4,)),
    ],
    values={"index": COORDINATES},
)
def scatter_nd_add(x: Array, index: Array, updates: Array) -> Array:
    return _combined(x[None], coordinates(index), updates)[0, ...]


@reference("scatter_nd_add_grad")
def scatter_nd_add_grad(index: Array, out_grad: Array) -> tuple[Array, Array]:
    return out_grad, np.asarray(out_grad[None][coordinates(index)])


@reference(
    "index_put",
    samples=[
        sample((4, 6), [(4,)], (4, 6)),
        sample((4, 4, 2), [(6,), (6,)], (6, 2), accumulate=True),
        sample((3, 3, 5), [(3, 1), (2,)], (5,), accumulate=True),
        sample((5, 3), [(3,)], (1,)),
        sample((6, 4), [tensor((6,), values=booleans())], (4,)),
    ],
    values={"indices": indices(lambda call: min(call.x.shape[: len(call.indices)]))},
)
def index_put(x: Array, indices: list[Array], value: Array, accumulate: bool) -> Array:
    return (_combined if accumulate else _assigned)(x, tuple(indices), value)


@reference("index_put_grad", surrogates=["value_grad"])
def index_put_grad(
    indices: list[Array], value: Array, out_grad: Array, accumulate: bool
) -> tuple[Array, Array]:
    """As in `scatter_grad`, a value that was overwritten gets a gradient too."""
    x_grad = out_grad if accumulate else _assigned(out_grad, tuple(indices), 0)
    return x_grad, sum_to(out_grad[tuple(indices)], value.shape)


# How put_along_axis combines values, and what it starts from without `include_self`.
_REDUCTIONS: dict[str, tuple[np.ufunc, float | None]] = {
    "add": (np.add, 0),
    "mean": (np.add, 0),
    "mul": (np.multiply, 1),
    "multiply": (np.multiply, 1),
    "amax": (np.maximum, None),
    "amin": (np.minimum, None),
}
_TIES = integers(-1, 3, "float32")  # and zeros, for products


def _corner(shape: tuple[int, ...]) -> Where:
    return tuple(slice(size) for size in shape)


def _padded(array: Array, shape: tuple[int, ...]) -> Array:
    return _assigned(np.zeros(shape, array.dtype), _corner(array.shape), array)


def _written(values: Array, shape: tuple[int, ...]) -> Array:
    """One value for each index. `values` may have more than that, or be broadcast."""
    return np.broadcast_to(values[_corner(shape)] if values.ndim == len(shape) else values, shape)


def _own(arr: Array, where: Where, include_self: bool) -> Array:
    """1 where the element of `arr` takes part in the result, and 0 elsewhere."""
    ones = np.ones(arr.shape)
    return ones if include_self else _assigned(ones, where, 0)


@reference(
    "put_along_axis",
    samples=[
        sample((4, 6), (4, 4), (4, 4), 1),
        sample((4, 6), (6, 6), (6, 6), 0, "add"),
        sample((3, 5), (3, 3), (3, 3), -1, "add", include_self=False),
        sample((6, 4, 2), (4, 1, 3), (4, 1, 3), 2, "mean"),
        sample(tensor((4, 3), values=_TIES), (4, 4), tensor((4, 4), values=_TIES), 1, "mul"),
        sample(tensor((3, 4), values=_TIES), (5, 4), tensor((5, 4), values=_TIES), 0, "amax"),
        sample((5,), (4,), (4,), 0, "amin", include_self=False),
    ],
    values={"indices": ALONG_AXIS},
)
def put_along_axis(
    arr: Array, indices: Array, values: Array, axis: int, reduce: str, include_self: bool
) -> Array:
    where, values = along(arr.shape, indices, axis), _written(values, indices.shape)
    if reduce == "assign":
        return _assigned(arr, where, values)
    combine, neutral = _REDUCTIONS[reduce]
    start = arr if include_self else _assigned(arr, where, values if neutral is None else neutral)
    out = _combined(start, where, values, combine)
    if reduce != "mean":
        return out
    count = _combined(_own(arr, where, include_self), where, np.ones(indices.shape))
    return np.asarray(out / count, arr.dtype)


@reference("put_along_axis_grad")
def put_along_axis_grad(
    arr: Array,
    indices: Array,
    values: Array,
    out: Array,
    out_grad: Array,
    axis: int,
    reduce: str,
    include_self: bool,
) -> tuple[Array, Array]:
    where, written = along(arr.shape, indices, axis), _written(values, indices.shape)
    own = _own(arr, where, include_self and reduce != "assign")
    arr_slope, slope = _slopes(reduce, arr, own, where, written, out)
    grad = out_grad[where] * slope
    if values.ndim != indices.ndim:
        return out_grad * arr_slope, sum_to(grad, values.shape)
    read = values[_corner(indices.shape)]
    return out_grad * arr_slope, _padded(sum_to(grad, read.shape), values.shape)


def _slopes(
    reduce: str, arr: Array, own: Array, where: Where, values: Array, out: Array
) -> tuple[Array, Array]:
    """How the result moves with each element of `arr`, and with each value."""
    if reduce == "assign":
        turn = np.arange(values.size).reshape(values.shape)
        return own, _assigned(np.zeros(arr.shape, np.intp), where, turn)[where] == turn
    if reduce in ("mul", "multiply"):
        return _product_slopes(np.where(own, arr, 1), own, where, values)
    share = np.ones(values.shape)
    if reduce == "add":
        return own, share
    if reduce in ("amax", "amin"):
        own, share = own * (arr == out), share * (values == out[where])
    count = np.maximum(_combined(own, where, share), 1)
    return own / count, share / count[where]


def _product_slopes(start: Array, own: Array, where: Where, values: Array) -> tuple[Array, Array]:
    # Each slope is the product of the other factors. Zeros are counted, not divided out.
    is_zero = values == 0
    nonzero = np.where(is_zero, 1, values)
    product = _combined(np.ones(start.shape), where, nonzero, np.multiply)
    zeros = sum_at(start.shape, where, is_zero.astype(np.intp))
    others = (start * product)[where] / nonzero * (zeros[where] == is_zero)
    return own * product * (zeros == 0), others
