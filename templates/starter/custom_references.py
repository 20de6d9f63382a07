"""What each op computes, in NumPy. `shardwise verify` runs these on shards to check the rules."""

import numpy as np

from shardwise.verify.reference import Array, reference, sample


@reference("weighted_sum", samples=[sample((4, 6), (6,)), sample((5, 3, 2), (3,), axis=1)])
def weighted_sum(x: Array, weight: Array, axis: int) -> Array:
    return np.moveaxis(x, axis, -1) @ weight


@reference("weighted_sum_grad")
def weighted_sum_grad(x: Array, weight: Array, out_grad: Array, axis: int) -> tuple[Array, Array]:
    x_grad = np.moveaxis(np.multiply.outer(out_grad, weight), -1, axis)
    weight_grad = np.tensordot(out_grad, np.moveaxis(x, axis, -1), out_grad.ndim)
    return x_grad, weight_grad
