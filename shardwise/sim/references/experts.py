"""Mixture of experts: sending tokens to their experts' slots, and weighing what comes back."""

from collections.abc import Generator
from typing import Any

import numpy as np

from shardwise.sim.reference import (
    Array,
    NoValues,
    Values,
    indices,
    integers,
    reference,
    sample,
    uniform,
    variant,
)
from shardwise.sim.references._positions import along, sum_at
from shardwise.sim.references._special import erf

_Variant = Generator[Any, Any, Any]


def _skewed(rng: np.random.Generator, shape: tuple[int, ...], call: Any) -> Array:
    """The first experts get most picks, the second gets none, and some picks are of no expert."""
    picks = np.minimum(rng.geometric(0.3, shape) - 1, call.up.shape[0])
    return np.asarray(np.where(picks == 1, 0, picks))


def _activation(name: str, x: Array, alpha: float) -> tuple[Array, Array]:
    """Its value and its slope."""
    if name in ("relu", "relu2"):
        y = np.maximum(x, 0)
        return (y, x > 0) if name == "relu" else (y * y, 2 * y)
    # The others are x times a distribution function.
    if name == "silu":
        share = (1 + np.tanh(alpha * x / 2)) / 2
        density = alpha * share * (1 - share)
    elif name == "gelu":
        share, density = (1 + erf(x / 2**0.5)) / 2, np.exp(-x * x / 2) / (2 * np.pi) ** 0.5
    else:
        scale = (2 / np.pi) ** 0.5
        share = (1 + np.tanh(scale * (x + 0.044715 * x**3))) / 2
        density = 2 * share * (1 - share) * scale * (1 + 3 * 0.044715 * x * x)
    return x * share, share + x * density


def _gated(
    hidden: Array, activation: str, gate: str, alpha: float, limit: float, shift: float
) -> tuple[Array, list[tuple[slice, Array]]]:
    """What enters the second product, and its slope in each set of the columns of `hidden`."""
    half, bound = hidden.shape[-1] // 2, limit or np.inf
    if gate == "none":
        value, slope = _activation(activation, hidden, alpha)
        return value, [(slice(None), slope)]
    first, second = np.s_[:half, half:] if gate == "halves" else np.s_[::2, 1::2]
    gates, ups = hidden[..., first], hidden[..., second]
    value, slope = _activation(activation, np.minimum(gates, bound), alpha)
    factor = np.clip(ups, -bound, bound) + shift
    slopes = [(first, slope * factor * (gates <= bound)), (second, value * (abs(ups) <= bound))]
    return value * factor, slopes


def _hidden(rows: Array, index: Array, up: Array, up_bias: Array | None, transposed: bool) -> Array:
    hidden = grouped_matmul(rows, up, index, not transposed)
    return hidden if up_bias is None else hidden + _members(index, len(up)) @ up_bias


def _members(group: Array, count: int) -> Array:
    return np.asarray(group[..., None] == np.arange(count))


def _for_each_pick(x: Array, index: Array) -> Array:
    return np.repeat(x[:, None], index.shape[1], 1)


def _on_one_device(steps: _Variant) -> Any:
    """Run a variant whose rows all stay where they are."""
    reply = None
    try:
        while True:
            reply = steps.send(reply)[1:]
    except StopIteration as stop:
        return stop.value


@reference(
    "experts",
    samples=[
        sample((8, 3), (8, 2), (8, 2), (4, 8, 3), (4, 3, 4), None),
        sample(
            *[(5, 2), (5, 3), (5, 3), (5, 2, 4), (5, 2, 4), (5, 4)],
            *["silu", "interleaved", True, 1.7, 1.5, 1.0],
        ),
        sample((4, 2), (4, 1), (4, 1), (3, 3, 2), (3, 2, 3), (3, 3), "relu2", "none"),
    ],
    values={"index": Values(_skewed, "int64")},
)
def experts(
    x: Array,
    index: Array,
    weights: Array,
    up: Array,
    down: Array,
    up_bias: Array | None,
    transposed: bool,
    **gating: Any,
) -> tuple[Any, ...]:
    """Between the products is `activation(min(gate, limit)) * (clip(up, limit) + shift)`.

    `alpha` scales the argument of silu's sigmoid. A `limit` of 0 is none.
    """
    hidden = _hidden(_for_each_pick(x, index), index, up, up_bias, transposed)
    results = grouped_matmul(_gated(hidden, **gating)[0], down, index, not transposed)
    return (weights[..., None] * results).sum(1), *[NoValues()] * 4


@variant("routed", "experts")
def routed_experts(
    x: Array,
    index: Array,
    weights: Array,
    up: Array,
    down: Array,
    up_bias: Array | None,
    transposed: bool,
    **gating: Any,
) -> _Variant:
    rows, own = yield "dispatch", _for_each_pick(x, index), index
    inner = _gated(_hidden(rows, own, up, up_bias, transposed), **gating)[0]
    (results,) = yield "combine", grouped_matmul(inner, down, own, not transposed)
    return (weights[..., None] * results).sum(1), *[NoValues()] * 4


@reference("experts_grad")
def experts_grad(**arguments: Any) -> Any:
    return _on_one_device(routed_experts_grad(**arguments))


@variant("routed", "experts_grad")
def routed_experts_grad(
    x: Array,
    index: Array,
    weights: Array,
    up: Array,
    down: Array,
    up_bias: Array | None,
    out_grad: Array,
    transposed: bool,
    **others: Any,
) -> _Variant:
    """What a kernel would have saved is made again, and goes with the gradients' rows."""
    gating = {name: others[name] for name in ("activation", "gate", "alpha", "limit", "shift")}
    sent = weights[..., None] * out_grad[:, None]
    results_grad, rows, own = yield "dispatch", sent, _for_each_pick(x, index), index
    hidden = _hidden(rows, own, up, up_bias, transposed)
    inner, slopes = _gated(hidden, **gating)
    inner_grad, down_grad = grouped_matmul_grad(inner, down, own, results_grad, not transposed)
    hidden_grad = np.zeros_like(hidden)
    for columns, slope in slopes:
        hidden_grad[..., columns] = inner_grad * slope
    rows_grad, up_grad = grouped_matmul_grad(rows, up, own, hidden_grad, not transposed)
    results = grouped_matmul(inner, down, own, not transposed)
    rows_grad, results = yield "combine", rows_grad, results
    bias_grad = None if up_bias is None else _over_rows(_members(own, len(up)), hidden_grad)
    return rows_grad.sum(1), (results * out_grad[:, None]).sum(2), up_grad, down_grad, bias_grad


def _over_rows(first: Array, second: Array) -> Array:
    """The sum of the outer products of their last axes. `first` may have two such axes."""
    rows = list(range(second.ndim - 1))
    return np.asarray(np.tensordot(first, second, (rows, rows)))


@reference(
    "grouped_matmul",
    samples=[
        sample((6, 4), (4, 4, 2), (6,)),
        sample((4, 2, 3), (3, 5, 3), (4, 2), True, 1),
    ],
    values={"group": integers(0, 5)},
)
def grouped_matmul(
    x: Array, y: Array, group: Array, transpose_y: bool = False, first_group: int = 0
) -> Array:
    members = _members(group - first_group, len(y))
    return np.asarray(
        np.einsum("...g,...k,gkn->...n", members, x, y.swapaxes(1, 2) if transpose_y else y)
    )


@reference("grouped_matmul_grad")
def grouped_matmul_grad(
    x: Array, y: Array, group: Array, out_grad: Array, transpose_y: bool, first_group: int = 0
) -> tuple[Array, Array]:
    members = _members(group - first_group, len(y))
    y_grad = _over_rows(members[..., None] * x[..., None, :], out_grad)
    x_grad = grouped_matmul(out_grad, y, group, not transpose_y, first_group)
    return x_grad, y_grad.swapaxes(1, 2) if transpose_y else y_grad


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
