import pytest

from shardwise import Mesh, PartialKind, ShardingError
from tests.exchange import cases
from tests.exchange.cases import MESH, counting, shard_of, spec

paddle = pytest.importorskip("paddle")
from shardwise.exchange import paddle as exchange  # noqa: E402

dist = paddle.distributed


def distributed(layout, placements, rank, monkeypatch):
    """Paddle cuts a rank's shard without talking to the others."""
    monkeypatch.setenv("PADDLE_TRAINER_ID", str(rank))
    whole = paddle.to_tensor(counting(layout))
    return dist.shard_tensor(whole, exchange.to_mesh(layout.mesh), placements)


@pytest.mark.parametrize(
    "text", [*cases.EVEN, *cases.UNEVEN, cases.REORDERED_UNEVEN, cases.STRIDED]
)
def test_each_rank_holds_our_slice(text, monkeypatch):
    layout = spec(text)
    for rank in range(6):
        tensor = distributed(layout, exchange.to_placements(layout), rank, monkeypatch)
        assert tensor._local_value().numpy().tolist() == shard_of(layout, rank)
        assert exchange.spec_of(tensor) == layout


@pytest.mark.parametrize("size", range(1, 15))
def test_an_uneven_split_is_refused_exactly_when_paddle_fails(size, monkeypatch):
    layout = Mesh(a=2, b=4).parse(f"f32[{size}@(a,b)]")
    try:
        shards = [distributed(layout, [dist.Shard(0)] * 2, r, monkeypatch) for r in range(8)]
    except ValueError:
        with pytest.raises(ShardingError, match="past the end"):
            exchange.to_placements(layout)
    else:
        held = [shard._local_value().numpy().tolist() for shard in shards]
        assert held == [shard_of(layout, rank) for rank in range(8)]
        assert (
            exchange.from_placements(layout.mesh, exchange.to_placements(layout), [size]) == layout
        )


@pytest.mark.parametrize("kind", PartialKind)
def test_partial_kinds(kind):
    layout = spec(f"[4]{{a:{kind}}}")
    partial, _ = exchange.to_placements(layout)
    assert partial.reduce_type().name.lower() == f"kred{kind}"
    assert exchange.from_placements(MESH, [partial], [4]) == layout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[24@(2,a,b)]", "one mesh axis only"),
        ("[4@(2,a), 6@(2,b)]", "one mesh axis only"),
        ("[14@(2,b)]", "equal shards"),
        ("[4]{a:sum, b:max}", "no order"),
    ],
)
def test_what_paddle_cannot_express(text, message):
    with pytest.raises(ShardingError, match=message):
        exchange.to_placements(spec(text))
