"""Inputs and values at the edges give plain PyTorch's results, or its errors."""

import pytest

from shardwise import Mesh, ShardingError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.distributed import get_rank  # noqa: E402
from torch.distributed.tensor import DTensor, Shard  # noqa: E402

from shardwise.exchange.dtensor import spec_of, to_mesh  # noqa: E402
from shardwise.plan import Layout  # noqa: E402
from shardwise.torch import parallelize  # noqa: E402
from tests.runtime.ranks import assert_close, on_two_ranks, whole  # noqa: E402
from tests.runtime.twins import (  # noqa: E402
    COLUMNS_THEN_ROWS,
    DP,
    TP,
    Calling,
    assert_same_step,
    assert_same_steps,
    batch,
    mlp,
    twins,
)

TABLE_BY_ROWS = Layout(parameters={"weight": ["tp", None]})


def sharded_call(function, *args, sharding=("dp", ...)):
    parallel = parallelize(Calling(function), args, DP, Layout(inputs={"*": list(sharding)}))
    return whole({"output": parallel(*args)})["output"]


@on_two_ranks
def test_another_plain_batch_on_each_rank_is_refused_with_the_way_out():
    plain, mesh = mlp(), to_mesh(DP)
    part = batch(8).chunk(2)[get_rank()]
    parallel = parallelize(plain, part, mesh, "data-parallel")
    with pytest.raises(ShardingError, match=r"input differs between rank 0 .*DTensor.from_local"):
        parallel(part)
    actual = parallel(DTensor.from_local(part, mesh, [Shard(0)]))
    assert_close({"output": actual}, {"output": plain(batch(8))})


@pytest.mark.parametrize("token", [10, -1])
@on_two_ranks
def test_a_token_outside_a_sharded_table(token):
    parallel = parallelize(nn.Embedding(10, 4), torch.tensor([0, 9]), TP, TABLE_BY_ROWS)
    with pytest.raises(IndexError):
        parallel(torch.tensor([0, token]))


def gathering(x, index):
    return x.gather(1, index[:, None])


def selecting(x, index):
    return x.index_select(1, index)


def indexing(x, index):
    return x[:, index]


@pytest.mark.parametrize("function", [gathering, selecting, indexing, nn.functional.cross_entropy])
@on_two_ranks
def test_an_index_outside_a_sharded_axis(function):
    layout = Layout(inputs={"args_0": [None, "tp"]})
    parallel = parallelize(Calling(function), (batch(), torch.arange(4)), TP, layout)
    for index in 3, 4, -1, -5:
        args = batch(), torch.tensor([0, 1, 2, index])
        try:
            expected = function(*args)
        except (IndexError, RuntimeError):
            with pytest.raises((IndexError, RuntimeError)):
                parallel(*args)
        else:
            assert_close({index: parallel(*args)}, {index: expected})


@on_two_ranks
def test_a_mesh_with_its_ranks_in_another_order():
    mesh, plain = Mesh({"tp": 2}, [1, 0]), mlp()
    parallel = parallelize(plain, batch(), mesh, COLUMNS_THEN_ROWS)
    weight = parallel[0].weight
    assert torch.equal(weight.full_tensor(), plain[0].weight)
    spec = spec_of(weight)
    [rows], _ = spec.local_ranges(spec.mesh.device_ids.index(get_rank()))
    assert torch.equal(weight.to_local(), plain[0].weight[rows])
    assert_same_step(parallel, plain)


class Normalized(nn.Linear):
    def forward(self, x):
        return x @ (self.weight / self.weight.data.abs().max()) + self.bias.data


def strided(x):
    return x.t().contiguous().as_strided((4, 6), (2, 1))


def as_complex(x):
    pairs = x.t().reshape(2, 4, 3).permute(1, 2, 0).contiguous()
    return torch.view_as_real(torch.view_as_complex(pairs).square()).flatten(1)


@pytest.mark.parametrize("between", [Normalized(6, 6), strided, as_complex])
@on_two_ranks
def test_ops_that_see_storage(between):
    assert_same_steps(between)


@on_two_ranks
def test_a_sparse_gradient_is_refused_only_where_there_is_one():
    table, tokens = nn.Embedding(10, 4, sparse=True), torch.tensor([0, 9])
    with pytest.raises(ShardingError, match="set sparse=False"):
        parallelize(table, tokens, TP, TABLE_BY_ROWS)
    parallel = parallelize(table.requires_grad_(False), tokens, TP, TABLE_BY_ROWS)
    assert_close({"rows": parallel(tokens)}, {"rows": table(tokens)})


@pytest.mark.parametrize("function", [torch.amax, torch.amin, torch.max, torch.argmax])
@on_two_ranks
def test_a_nan_on_either_rank_reaches_the_result(function):
    for at in 0, 3:
        x = torch.arange(4.0).index_fill(0, torch.tensor(at), torch.nan)
        torch.testing.assert_close(sharded_call(function, x), function(x), equal_nan=True)


def mean_square(x):
    return nn.functional.mse_loss(x / 200, x * 0)


@pytest.mark.parametrize("function", [torch.mean, mean_square])
@on_two_ranks
def test_a_half_precision_mean_does_not_overflow(function):
    x = torch.full([8], 40000.0, dtype=torch.float16)
    torch.testing.assert_close(sharded_call(function, x), function(x))


@on_two_ranks
def test_an_op_without_a_rule_follows_autocast():
    parallel, plain = twins(nn.PReLU())
    with torch.autocast("cpu", torch.bfloat16):
        outputs = parallel(batch()), plain(batch())
    torch.testing.assert_close(*outputs, atol=0.02, rtol=0.02)
    torch.autograd.backward([output.sum() for output in outputs])
    grads = whole({"ours": parallel[1].weight.grad, "theirs": plain[1].weight.grad})
    torch.testing.assert_close(*grads.values(), atol=0.02, rtol=0.02)


@on_two_ranks
def test_dropout_follows_the_generator():
    x = torch.ones(4, 50)
    parallel = parallelize(nn.Dropout(), x, DP, "data-parallel")
    torch.manual_seed(1)
    first, state, second = parallel(x), torch.get_rng_state(), parallel(x)
    torch.manual_seed(1)
    again = parallel(x)
    resumed = parallelize(nn.Dropout(), x, DP, "data-parallel")
    torch.set_rng_state(state)
    masks = whole({"first": first, "second": second, "again": again, "resumed": resumed(x)})
    assert torch.equal(masks["first"], masks["again"])
    assert torch.equal(masks["second"], masks["resumed"])
    assert not torch.equal(masks["first"], masks["second"])


@on_two_ranks
def test_a_module_without_dropout_leaves_the_generator_alone():
    plain = mlp()
    state = torch.get_rng_state()
    parallelize(plain, batch(), TP, COLUMNS_THEN_ROWS)(batch()).sum().backward()
    assert torch.equal(torch.get_rng_state(), state)


@on_two_ranks
def test_shards_are_initialized_independently_and_replicas_alike():
    parallel = parallelize(mlp().to("meta"), batch(), TP, COLUMNS_THEN_ROWS)
    torch.manual_seed(0)
    for layer in parallel[0], parallel[2]:
        layer.reset_parameters()
    assert_close(parallel.named_parameters(), mlp().named_parameters())
    nn.init.normal_(parallel[0].weight)
    assert not torch.equal(*parallel[0].weight.full_tensor().chunk(2))
    torch.manual_seed(get_rank())
    copies = [None, None]
    torch.distributed.all_gather_object(
        copies, nn.init.normal_(parallel[2].bias).to_local().tolist()
    )
    assert copies[0] == copies[1]
