"""Mixture of experts: sending tokens to their experts' slots, and weighing what comes back."""

import numpy as np

from shardwise.sim.reference import Array, indices, reference, sample, uniform
from shardwise.sim.references._positions import along, sum_at


@reference(
    "moe_combine",
    "moe_combine_auto",
    samples=[sample((8, 6), (4, 2), (4, 2)), sample((7, 5), (3, 3), (3, 3))],
    values={"scatter_index": indices(lambda call: len(call.x))._replace(dtype="int32")},
)
def moe_combine(x: Array, combine_weights: Array, scatter_index: Array) -> Array:
    return np.asarray((combine_weights[..., None] * x[scatter_index]).sum(1))


@reference("moe_combine_grad")
def moe_combine_grad(
    x: Array, combine_weights: Array, scatter_index: Array, y_grad: Array
) -> tuple[Array, Array]:
    x_grad = sum_at(x.shape, (scatter_index,), combine_weights[..., None] * y_grad[:, None])
    return x_grad, (x[scatter_index] * y_grad[:, None]).sum(2)


@reference("moe_combine_auto_grad")
def moe_combine_auto_grad(
    x: Array, combine_weights: Array, scatter_index: Array, y_grad: Array
) -> tuple[Array, Array, Array]:
    gradients = moe_combine_grad(x, combine_weights, scatter_index, y_grad)
    return *gradients, np.zeros_like(scatter_index)


@reference(
    "moe_gate_dispatch_auto",
    samples=[sample((6, 4), (6, 4), None, 2, 4), sample((5, 5), (5, 3), (3,), 2, 2)],
    values={"gate_logits": uniform(0.1, 1), "corr_bias": uniform(0, 0.5)},
)
def moe_gate_dispatch(
    x: Array, gate_logits: Array, corr_bias: Array | None, k: int, capacity: int
) -> tuple[Array, Array, Array, Array, Array]:
    """All first choices get a slot before any second one. Those left over get weight 0."""
    experts = gate_logits.shape[1]
    preference = gate_logits if corr_bias is None else gate_logits + corr_bias
    expert_id = np.argsort(-preference, axis=1, kind="stable")[:, :k]
    chosen = expert_id.T.reshape(expert_id.size, 1) == np.arange(experts)
    rank = (chosen.cumsum(0)[chosen] - 1).reshape(expert_id.T.shape)  # in its expert's queue
    fits = rank < capacity
    y = np.zeros((experts, capacity, x.shape[1]), x.dtype)
    y[expert_id.T[fits], rank[fits]] = x[fits.nonzero()[1]]
    weights = np.take_along_axis(gate_logits, expert_id, 1) * fits.T
    slots = (expert_id.T * capacity + rank) * fits
    return y, weights, slots.astype(np.int32), chosen.sum(0).cumsum(), expert_id.astype(np.int32)


@reference("moe_gate_dispatch_auto_grad")
def moe_gate_dispatch_grad(
    combine_weights: Array,
    scatter_index: Array,
    expert_id: Array,
    y_grad: Array,
    combine_weights_grad: Array,
) -> tuple[Array, Array]:
    experts, capacity, width = y_grad.shape
    fits, shape = combine_weights != 0, (len(expert_id), experts)
    x_grad = moe_combine(y_grad.reshape(experts * capacity, width), fits, scatter_index.T)
    return x_grad, sum_at(shape, along(shape, expert_id, 1), combine_weights_grad * fits)
