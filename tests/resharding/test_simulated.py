"""Steps are performed on real numbers, and must keep the tensor's value."""

import random
from itertools import product

import pytest

from shardwise import Mesh, ShardingError, reshard
from shardwise.resharding import Link, make_step
from tests.resharding.exhaustive import layouts

np = pytest.importorskip("numpy")
from shardwise.sim.collectives import perform  # noqa: E402

REDUCE = {"sum": np.sum, "avg": np.mean, "max": np.max, "min": np.min, "prod": np.prod}
REDUCE |= {"any": np.any, "all": np.all}


def index(spec, device):
    held = spec.local_ranges(device)
    return np.ix_(*[np.array([i for piece in pieces for i in piece], int) for pieces in held])


def term_of(spec, device):
    at = spec.mesh.coordinates(device)
    return tuple(at[axis] for axis in spec.partial)


def terms_shape(spec):
    return *[spec.mesh.axes[axis] for axis in spec.partial], *spec.shape


def value_of(spec, shards):
    terms = np.full(terms_shape(spec), np.nan)
    for device, shard in enumerate(shards):
        term = terms[(*term_of(spec, device), ...)]
        seen = term[index(spec, device)]
        assert shard.shape == np.shape(seen)
        assert (np.isnan(seen) | (seen == shard)).all(), "replicas differ"
        term[index(spec, device)] = shard
    for kind in spec.partial.values():
        terms = REDUCE[kind](terms, axis=0)
    return terms


def check(source, target, **options):
    random_numbers = np.random.default_rng(0)
    terms = random_numbers.uniform(-2, 2, terms_shape(source))
    terms = terms > 0 if source.dtype == "bool" else terms
    shards = [terms[(*term_of(source, d), ...)][index(source, d)] for d in range(source.mesh.size)]
    route = reshard(source, target, **options)
    after = value_of(target, perform(route.steps, shards))
    np.testing.assert_allclose(after, value_of(source, shards), atol=1e-9, err_msg=str(route))


def random_layout(rng, mesh, shape, kinds, dtype):
    while True:
        dims, partial = [[] for _ in shape], {}
        for axis in rng.sample(mesh.names, len(mesh.names)):
            role = rng.random()
            if role < 0.3:
                partial[axis] = rng.choice(kinds)
            elif role < 0.85 and shape:
                rng.choice(dims).extend([rng.choice([1, 1, 1, 2, 3]), axis])
        try:
            return mesh.tensor(shape, dims, partial=partial, dtype=dtype)
        except ShardingError:  # a stride that does not divide its axis
            continue


@pytest.mark.parametrize("seed", range(8))
def test_random_layouts_with_strides_and_uneven_sizes(seed):
    rng = random.Random(seed)
    for _ in range(60):
        mesh = Mesh({name: rng.choice([1, 2, 2, 3]) for name in "abc"[: rng.randint(1, 3)]})
        shape = [rng.choice([0, 1, 2, 5, 6, 7, 12, 18, 24]) for _ in range(rng.randint(0, 3))]
        logical = rng.random() < 0.15
        kinds = ["any", "all"] if logical else ["sum", "sum", "avg", "max", "min", "prod"]
        ends = [random_layout(rng, mesh, shape, kinds, "bool" if logical else "f64") for _ in "st"]
        links = {axis: Link(rng.choice([0, 1]), rng.choice([1, 50])) for axis in mesh.names}
        check(*ends, links=links, every_axis=rng.random() < 0.3)


def test_mixed_partial_kinds_apply_in_mesh_order():
    specs = layouts(Mesh(a=2, b=3), (2,), kinds=("sum", "avg", "max", "prod"))
    for source, target in product(specs, specs):
        check(source, target)


def test_many_mesh_axes():
    rng, mesh = random.Random(0), Mesh(dict.fromkeys("abcdef", 2))
    for _ in range(5):
        check(*[random_layout(rng, mesh, (12, 5, 8), ["sum", "max"], "f64") for _ in "st"])


def test_a_step_that_cannot_give_its_result_is_refused():
    mesh = Mesh(a=2, b=2)
    before, after = mesh.parse("f32[4@(a,b)]"), mesh.parse("f32[4@b]")
    with pytest.raises(ShardingError, match="does not give device 0"):
        perform([make_step("all_gather", ["a"], before, after)], [np.zeros(1)] * 4)


def test_shards_of_another_layout_are_refused():
    mesh = Mesh(a=2)
    route = reshard(mesh.parse("f32[3@a]"), mesh.parse("f32[3]"))
    with pytest.raises(ShardingError, match=r"\[1\], \[2\] are not those of f32\[3@a\]"):
        perform(route.steps, [np.zeros(1), np.zeros(2)])
