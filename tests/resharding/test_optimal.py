import random
from functools import cache
from itertools import product
from math import inf

import pytest

from shardwise import Mesh, reshard
from shardwise.resharding import Link, search
from tests.resharding.exhaustive import layouts, least_times

NETWORKS = {
    "latency decides": {},
    "bandwidth decides": dict.fromkeys("abc", Link(1e-9, 1e3)),
    "one slow axis": {"a": Link(0.05, 10.0), "b": Link(1e-3, 1e3), "c": Link(0.0, 4e3)},
}


def taking_part(source, target):
    """The mesh axes that the two layouts don't use alike."""

    def role(spec, axis):
        places = [(d, axes[: axes.index(axis)]) for d, axes in enumerate(spec.dims) if axis in axes]
        return places, spec.partial.get(axis)

    return tuple(axis for axis in source.mesh.names if role(source, axis) != role(target, axis))


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    ("mesh", "shape"),
    [
        (Mesh(a=4), (6, 8)),
        (Mesh(a=2, b=4), (16,)),
        (Mesh(a=2, b=3), (5, 7)),
        (Mesh(a=4, b=2), (3, 8, 5)),
        (Mesh(a=2, b=2, c=2), (8, 3)),
    ],
    ids=str,
)
def test_no_sequence_of_steps_is_quicker(mesh, shape, network):
    links = {axis: link for axis, link in NETWORKS[network].items() if axis in mesh.names}
    specs = layouts(mesh, shape)
    least = cache(lambda movable: least_times(specs, links, movable))
    pairs = list(product(specs, specs))
    for source, target in random.Random(0).sample(pairs, min(len(pairs), 150)):
        anyhow = reshard(source, target, links, every_axis=True)
        assert anyhow.time == pytest.approx(least(mesh.names)[source, target]), anyhow
        plain = reshard(source, target, links)
        assert plain.time == pytest.approx(
            least(taking_part(source, target))[source, target]
        ), plain


@pytest.mark.parametrize("network", [*NETWORKS.values(), dict.fromkeys("ab", Link(0.0, inf))])
@pytest.mark.parametrize("shape", [(8, 12), (5, 8), (1, 0)])
def test_a_direct_step_is_the_one_that_the_search_finds(shape, network, monkeypatch):
    mesh = Mesh(a=2, b=4)
    links = tuple(network.get(axis, Link()) for axis in mesh.names)
    specs = layouts(mesh, shape)
    pairs = random.Random(0).sample(list(product(specs, specs)), 40)
    unremembered = search._remembered.__wrapped__
    direct = [unremembered(source, target, links, False) for source, target in pairs]
    monkeypatch.setattr(search, "direct_step", lambda *_: None)
    assert direct == [unremembered(source, target, links, False) for source, target in pairs]
