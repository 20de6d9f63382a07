from contextlib import contextmanager
from itertools import product

import pytest

from shardwise import Mesh, ShardingError
from tests.exchange import cases
from tests.exchange.cases import MESH, counting, shard_of, spec

torch = pytest.importorskip("torch")
from torch.distributed.tensor import (  # noqa: E402
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
)
from torch.distributed.tensor.placement_types import _StridedShard  # noqa: E402
from torch.testing._internal.distributed.fake_pg import FakeStore  # noqa: E402

from shardwise.exchange import dtensor  # noqa: E402


@contextmanager
def as_rank(rank):
    """DTensor cuts a rank's shard without talking to the others."""
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=6)
    try:
        yield dtensor.to_mesh(MESH)
    finally:
        torch.distributed.destroy_process_group()


def distributed(layout, device_mesh, placements):
    whole = torch.from_numpy(counting(layout))
    return distribute_tensor(whole, device_mesh, placements, src_data_rank=None)


@pytest.mark.parametrize("rank", range(6))
def test_each_rank_holds_our_slice(rank):
    texts = [*cases.EVEN, *cases.UNEVEN, cases.STRIDED, "[24@(a,2,b)]"]
    with as_rank(rank) as device_mesh:
        for layout in map(spec, [*texts, cases.REORDERED_UNEVEN, "[1@(a,b)]", "[15@(3,a)]"]):
            tensor = distributed(layout, device_mesh, dtensor.to_placements(layout))
            assert tensor.to_local().tolist() == shard_of(layout, rank), layout
            assert dtensor.spec_of(tensor) == layout


@pytest.mark.parametrize("rank", range(6))
def test_any_split_factors_are_read_exactly_or_refused(rank):
    read = 0
    with as_rank(rank) as device_mesh:
        for size, *factors in product([7, 12, 18, 20, 36], range(1, 7), range(1, 5)):
            placements = [_StridedShard(0, split_factor=f) if f > 1 else Shard(0) for f in factors]
            try:
                layout = dtensor.from_placements(device_mesh, placements, [size])
            except ShardingError:
                continue
            read += 1
            local = distributed(layout, device_mesh, placements).to_local()
            assert local.tolist() == shard_of(layout, rank), placements
    assert read > 20


def test_uneven_strides_out_of_mesh_order_are_refused():
    with pytest.raises(ShardingError, match=r"DTensor cannot express .* uneven axis 0"):
        dtensor.to_placements(spec("[14@(2,b,a)]"))


@pytest.mark.parametrize("text", ["[24@(2,a,b)]", "[24@(2,b,a)]", "[72@(3,b,2,a)]"])
def test_strides_that_dtensor_would_gather_wrongly_are_refused(text):
    with pytest.raises(ShardingError, match="gathers axis 0 wrongly"):
        dtensor.to_placements(spec(text))


def test_partial_kinds():
    for kind, reduce_op in [("sum", "sum"), ("avg", "avg"), ("min", "min"), ("prod", "product")]:
        layout = spec(f"[4@a]{{b:{kind}}}")
        assert dtensor.to_placements(layout) == (Shard(0), Partial(reduce_op))
        assert dtensor.from_placements(MESH, [Shard(-1), Partial(reduce_op)], [4]) == layout
    with pytest.raises(ShardingError, match="no partial kind 'any'"):
        dtensor.to_placements(spec("[4]{a:any}"))
    with pytest.raises(ShardingError, match="mixes no partial kinds"):
        dtensor.to_placements(spec("[4]{a:sum, b:max}"))


@pytest.mark.parametrize(
    ("placements", "message"),
    [
        ([Partial("bxor"), Replicate()], "nothing like"),
        ([Shard(0)], "one placement per axis"),
        ([Shard(1), Replicate()], r"shape \[4\] lacks"),
    ],
)
def test_bad_placements(placements, message):
    with pytest.raises(ShardingError, match=message):
        dtensor.from_placements(MESH, placements, [4])


def test_a_dtensor_with_shards_of_other_sizes_is_refused():
    with as_rank(4) as device_mesh:
        placements = [Shard(0), Replicate()]
        odd = DTensor.from_local(torch.ones(1), device_mesh, placements, shape=(4,), stride=(1,))
        with pytest.raises(ShardingError, match=r"shape \[1\]"):
            dtensor.spec_of(odd)


def test_a_mesh_larger_than_the_world_is_refused():
    with as_rank(0), pytest.raises(ShardingError, match="needs 8 processes"):
        dtensor.to_mesh(Mesh(a=8))
