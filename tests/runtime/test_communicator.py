"""Real collectives give what simulated ones do, and are exactly the steps' own."""

import random

import pytest

from shardwise import Mesh, ShardingError, reshard

torch = pytest.importorskip("torch")
from shardwise.exchange.dtensor import to_mesh  # noqa: E402
from shardwise.sim.collectives import perform  # noqa: E402
from shardwise.torch import observe  # noqa: E402
from shardwise.torch.communicator import Communicator  # noqa: E402
from tests.resharding.test_simulated import random_layout  # noqa: E402
from tests.runtime.ranks import needs_torch_2_13, on_ranks  # noqa: E402

KINDS = {
    "float64": ["sum", "avg", "max", "min", "prod"],
    "bfloat16": ["sum"],
    "int64": ["sum", "max"],
    "bool": ["any", "all"],
}


def check_random_reshardings(mesh, count):
    communicator, rng, seen = Communicator(to_mesh(mesh)), random.Random(0), set()
    torch.manual_seed(0)
    for _ in range(count):
        shape = [rng.choice([0, 1, 3, 5, 6, 8, 12]) for _ in range(rng.randint(0, 3))]
        dtype = rng.choice(list(KINDS))
        source, target = (random_layout(rng, mesh, shape, KINDS[dtype], dtype) for _ in "st")
        route = reshard(source, target)
        shards = [torch.randint(3, source.local_shape(d)).double() for d in range(mesh.size)]
        if dtype == "bool":
            shards = [shard > 0 for shard in shards]
        mine = shards[communicator.position].to(getattr(torch, dtype))
        kept = mine.clone()
        with observe(communicator.device_mesh) as seen_by_torch:
            result = communicator.perform(route.steps, mine)
        expected = perform(route.steps, [shard.numpy() for shard in shards])[communicator.position]
        torch.testing.assert_close(result, torch.tensor(expected).to(mine.dtype), msg=str(route))
        assert torch.equal(mine, kept)
        planned = [(step.kind, step.mesh_axes, step.bytes) for step in route.collectives]
        if communicator.position == 0:
            assert seen_by_torch.collectives == planned, route
        assert [made[:2] for made in seen_by_torch.collectives] == [step[:2] for step in planned]
        seen |= {step.kind for step in route.steps}
    return len(seen)


def on_four_ranks():
    meshes = [Mesh(a=2, b=2), Mesh({"a": 2, "b": 1, "c": 2}, [3, 1, 0, 2])]
    return [check_random_reshardings(mesh, 60) for mesh in meshes]


def on_eight_ranks():
    return check_random_reshardings(Mesh(a=2, b=2, c=2), 25)


@needs_torch_2_13
def test_every_kind_of_step_on_any_order_of_ranks():
    assert on_ranks(4, on_four_ranks) == [[6, 6]] * 4


def test_groups_of_some_mesh_axes():
    assert on_ranks(8, on_eight_ranks) == [6] * 8


def gather_with_dtensor():
    mesh, rng, gathered = Mesh(a=2, b=2), random.Random(0), 0
    communicator = Communicator(to_mesh(mesh))
    for _ in range(80):
        shape = [rng.choice([3, 7, 12, 18, 24]) for _ in range(rng.randint(1, 2))]
        spec = random_layout(rng, mesh, shape, ["sum", "max", "prod"], "float32")
        whole = torch.arange(1.0, 1 + torch.Size(shape).numel()).view(shape)
        try:
            tensor = communicator.wrap(communicator.shard_of(whole, spec), spec)
        except ShardingError:
            continue
        assert torch.equal(tensor.full_tensor(), whole), spec
        gathered += 1
    return gathered


@needs_torch_2_13
def test_dtensor_itself_puts_together_every_layout_that_we_give_it():
    assert min(on_ranks(4, gather_with_dtensor)) > 50
