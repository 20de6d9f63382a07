"""The example ops and those of ops.yaml in JAX. None knows of sharding, but the variant."""

import jax
import jax.numpy as jnp
import numpy as np


def add_rms_norm(x, residual, weight, epsilon):
    summed = x + residual
    return summed * jax.lax.rsqrt((summed**2).mean(-1, keepdims=True) + epsilon) * weight, summed


def scaled_matmul(x, weight, x_scale, weight_scale, bias):
    n, k = weight.shape
    weight = weight * weight_scale.repeat(128, 0).repeat(128, 1)[:n, :k]
    return (x * x_scale.repeat(128, 1)[:, :k]) @ weight.T + bias


def linear_cross_entropy(x, weight, labels, ignore_index):
    losses = label_loss((x @ weight.T).reshape(-1, len(weight)), labels.ravel())
    return jnp.where(labels.ravel() == ignore_index, 0, losses).sum()


def selective_scan(u, delta, a, b, c):
    def step(state, inputs):
        u, delta, b, c = inputs
        state = jnp.exp(delta[..., None] * a) * state + (delta * u)[..., None] * b[:, None]
        return state, (state * c[:, None]).sum(-1)

    steps = [x.swapaxes(0, 1) for x in (u, delta, b, c)]
    state, out = jax.lax.scan(step, jnp.zeros((len(u), *a.shape), u.dtype), steps)
    return out.swapaxes(0, 1), state


def split_heads(x, heads):
    return x.reshape(len(x), heads, -1).swapaxes(0, 1)


def affine(x, weight, bias=None):
    return x @ weight if bias is None else x @ weight + bias


def lookup(weight, ids, start_index):
    rows = np.arange(start_index, start_index + len(weight))  # a constant, from a static attribute
    return (ids[..., None] == rows) @ weight


def label_loss(logits, labels):
    return jax.nn.logsumexp(logits, 1) - (logits * jax.nn.one_hot(labels, logits.shape[1])).sum(1)


def label_loss_of_shard(logits, labels, *, start, all_reduce):
    largest = all_reduce(jax.lax.stop_gradient(logits).max(1))
    total = all_reduce(jnp.exp(logits - largest[:, None]).sum(1))
    at_labels = (logits * jax.nn.one_hot(labels - start, logits.shape[1])).sum(1)
    return jnp.log(total) + largest - all_reduce(at_labels)


KERNELS = {
    **{f.__name__: f for f in (add_rms_norm, scaled_matmul, linear_cross_entropy, selective_scan)},
    **{f.__name__: f for f in (split_heads, affine, lookup, label_loss)},
    "row_max": lambda x: x.max(1),
    "row_mean": lambda x: x.mean(1),
    "row_product": lambda x: x.prod(1),
    "any_large": lambda x: (x > 0.7).any(1),
    "gated": lambda x, gate: (x * gate[:, None], gate * 2),
    "scale_each": lambda xs, scale: [x * scale for x in xs],
    "summed": lambda x, axis, keepdim: x.sum(axis, keepdims=keepdim),
    "viewed": lambda x, shape: x.reshape(shape),
    "scale_columns": lambda x, scale, like: x * scale + jnp.ones_like(like),
    "jitter": lambda x: x + jax.random.uniform(jax.random.key(0), x.shape[1:]),
    "running_total": lambda x: x.cumsum(0),
}
