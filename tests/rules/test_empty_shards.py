"""Axes that several mesh axes cut unevenly, so that a device other than the last may be empty."""

from itertools import product

import pytest

from shardwise import Mesh, ops
from shardwise.spec import has_empty_shard


def is_empty_somewhere(spec):
    return any(0 in spec.local_shape(device) for device in range(spec.mesh.size))


def test_empty_shards_are_found_on_any_device():
    for a, b, c in product([1, 2, 3, 5], [2, 3, 4], [1, 2, 3]):
        mesh = Mesh(a=a, b=b, c=c)
        specs = [mesh.tensor([size], [("a", "b", "c")]) for size in range(70)]
        specs += [mesh.tensor([2 * size], [(2, "a", "b")]) for size in range(30)]
        for spec in specs:
            assert has_empty_shard(spec) == is_empty_somewhere(spec), spec


@pytest.mark.parametrize("name", ["max", "min", "amax", "amin"])
def test_an_extreme_leaves_no_device_empty(name):
    mesh = Mesh(dp=2, tp=4)
    for size in range(1, 40):
        x = mesh.parse(f"[{size}@(dp,tp)]")
        required = getattr(ops, name)(x).inputs.x
        assert not is_empty_somewhere(required), x
        assert (required == x) == (not is_empty_somewhere(x)), x
