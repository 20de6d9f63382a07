"""Table lookups, and one_hot."""

from typing import Any

import numpy as np

from shardwise.sim.reference import Array, indices, reference, sample, variant
from shardwise.sim.references._positions import sum_at


def _look_up(weight: Array, rows: Array, wanted: Array) -> Array:
    out = np.zeros((*rows.shape, weight.shape[1]), weight.dtype)
    out[wanted] = weight[rows[wanted]]
    return out


def _look_up_grad(weight: Array, rows: Array, wanted: Array, out_grad: Array) -> Array:
    return sum_at(weight.shape, (rows[wanted],), out_grad[wanted])


def _held(weight: Array, ids: Array, start: int) -> Array:
    return (start <= ids) & (ids < start + len(weight))


@reference(
    "embedding",
    samples=[
        sample((4, 6), (8, 4)),
        sample((7,), (5, 3), padding_idx=3),
        sample((3, 1, 4), (4, 2), padding_idx=0),
        sample((), (6, 4)),
    ],
    values={"x": indices(lambda call: call.weight.shape[0], distinct=True)},
)
def embedding(x: Array, weight: Array, padding_idx: int) -> Array:
    return _look_up(weight, x, x != padding_idx)


@reference("embedding_grad")
def embedding_grad(x: Array, weight: Array, out_grad: Array, padding_idx: int) -> Array:
    return _look_up_grad(weight, x, x != padding_idx, out_grad)


@variant("shifted_ids", "embedding")
def shifted_embedding(x: Array, weight: Array, padding_idx: int, start: int) -> Array:
    return _look_up(weight, x - start, _held(weight, x, start) & (x != padding_idx))


@variant("shifted_ids", "embedding_grad")
def shifted_embedding_grad(
    x: Array, weight: Array, out_grad: Array, padding_idx: int, start: int
) -> Array:
    return _look_up_grad(weight, x - start, _held(weight, x, start) & (x != padding_idx), out_grad)


def _past_the_table(call: Any) -> int:
    return int(call.start_index + len(call.weight) + 1)


@reference(
    "c_embedding",
    samples=[sample((8, 4), (4, 6)), sample((5, 3), (9,), start_index=2, vocab_size=10)],
    values={"x": indices(_past_the_table, distinct=True)},
)
def c_embedding(weight: Array, x: Array, start_index: int) -> Array:
    return _look_up(weight, x - start_index, _held(weight, x, start_index))


@reference("c_embedding_grad")
def c_embedding_grad(weight: Array, x: Array, out_grad: Array, start_index: int) -> Array:
    return _look_up_grad(weight, x - start_index, _held(weight, x, start_index), out_grad)


@reference(
    "one_hot",
    samples=[sample((4, 6), 4), sample((3, 1), 5), sample((), 6)],
    values={"x": indices(lambda call: call.num_classes)},
)
def one_hot(x: Array, num_classes: int) -> Array:
    return np.asarray(x[..., None] == np.arange(num_classes), np.float64)
