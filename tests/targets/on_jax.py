"""A partitioned JAX call, held against its kernel on whole arrays."""

import re
from collections import Counter

import jax
import numpy as np

from shardwise import TensorSpec
from shardwise.exchange import jax as exchange
from tests.targets import cases

_COLLECTIVE = re.compile(r" (all-gather|all-reduce|all-to-all|collective-permute)(?:-start)?\(")


def mesh_of(mesh, kinds):
    """`kinds` has a letter per axis: a for auto, or e for explicit."""
    types = {"a": jax.sharding.AxisType.Auto, "e": jax.sharding.AxisType.Explicit}
    devices = np.reshape(jax.devices()[: mesh.size], mesh.shape)
    return jax.sharding.Mesh(devices, mesh.names, tuple(types[kind] for kind in kinds))


def run(function, *arrays):
    """What it gives under `jit`, and the collectives in its HLO."""
    compiled = jax.jit(function).lower(*arrays).compile()
    return compiled(*arrays), Counter(_COLLECTIVE.findall(compiled.as_text()))


def compared(function, kernel, args, mesh):
    """The outputs, and the collectives of the call and of its gradient. `kernel` takes `args`."""
    leaves, tree = jax.tree.flatten(args)
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, TensorSpec)]
    whole = [cases.values_of(leaves[at], at) for at in places]
    sharded = [
        jax.device_put(x, exchange.to_sharding(leaves[at], mesh)) for x, at in zip(whole, places)
    ]

    def on_arrays(function):
        def call(*arrays):
            given = dict(zip(places, arrays))
            return function(*tree.unflatten(given.get(*pair) for pair in enumerate(leaves)))

        return call

    def gradient_of(function):
        def gradient(arrays, seeds):
            return _floats(
                jax.vjp(lambda *xs: _floats(on_arrays(function)(*xs)), *arrays)[1](seeds)
            )

        return gradient

    actual, forward = run(on_arrays(function), *sharded)
    assert_close(actual, jax.jit(on_arrays(kernel))(*whole))
    seeds = [np.random.default_rng(0).uniform(-1, 1, x.shape) for x in _floats(actual)]
    if not seeds:
        return actual, forward, Counter()
    placed = [jax.device_put(seed, x.sharding) for seed, x in zip(seeds, _floats(actual))]
    gradients, backward = run(gradient_of(function), sharded, placed)
    assert_close(gradients, jax.jit(gradient_of(kernel))(whole, seeds))
    return actual, forward, backward


def assert_close(actual, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-9, 1e-9, strict=True), actual, expected
    )


def _floats(tree):
    return [x for x in jax.tree.leaves(tree) if x.dtype == np.float64]
