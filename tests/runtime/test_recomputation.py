"""A parallel module recomputes what its own code or its caller asks for, and runs no pipeline."""

import pytest

from shardwise import Mesh, ShardingError
from shardwise.plan import Layout

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from shardwise.torch import observe, parallelize  # noqa: E402
from tests.runtime.ranks import assert_close, gradients, on_two_ranks  # noqa: E402
from tests.runtime.twins import DP, TP, assert_same_step, batch, mlp  # noqa: E402

TENSOR = Layout(parameters={"*.up.weight": ["tp", None], "*.down.weight": [None, "tp"]})


class Layer(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.up, self.down, self.drop = nn.Linear(4, 32), nn.Linear(32, 4), nn.Dropout(dropout)

    def forward(self, x):
        return x + self.down(self.drop(self.up(x).sin())).sin()


class Stack(nn.Module):
    def __init__(self, is_reentrant=None, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.is_reentrant = nn.Linear(4, 4), is_reentrant
        self.layers = nn.ModuleList([Layer(dropout), Layer(dropout)])

    def forward(self, x):
        x = self.first(x)
        for layer in self.layers:
            is_plain = self.is_reentrant is None
            x = layer(x) if is_plain else checkpoint(layer, x, use_reentrant=self.is_reentrant)
        return x


def saved_shapes(module, x):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: shapes.append(tensor.shape) or tensor, lambda tensor: tensor
    ):
        module(x)
    return {tuple(shape) for shape in shapes if len(shape) == 2 and shape[0] == len(x)}


@pytest.mark.parametrize(
    ("is_reentrant", "recompute"), [(False, "none"), (True, "none"), (None, "full")]
)
@on_two_ranks
def test_a_layers_inner_tensors_are_made_again(is_reentrant, recompute):
    plain, x = Stack(is_reentrant), batch(6)
    parallel = parallelize(plain, x, TP, TENSOR, recompute=recompute)
    assert saved_shapes(parallel, x) == {(6, 4)}
    assert_same_step(parallel, plain, x)
    with observe(parallel.first.weight.device_mesh) as seen:
        parallel(x).sum().backward()
    planned = [(each.kind, each.mesh_axes, each.bytes) for each in parallel.plan.collectives]
    assert [tuple(each) for each in seen.collectives] == planned
    assert len(planned) == 6  # for each layer: forward, again, and its input's gradient


@on_two_ranks
def test_dropout_draws_the_same_mask_again():
    found, x = [], batch(6)
    for how in "none", "full":
        parallel = parallelize(Stack(dropout=0.5), x, DP, "fully-sharded", recompute=how)
        torch.manual_seed(1)
        parallel(x).full_tensor().square().sum().backward()
        found.append((gradients(parallel), parallel.plan.memory.activations))
    assert_close(found[0][0], found[1][0])
    assert found[1][1] < found[0][1]


@on_two_ranks
def test_what_it_cannot_run_is_refused():
    with pytest.raises(ShardingError, match=r"pp=2 is a pipeline.*--emit"):
        parallelize(mlp(), batch(), Mesh(pp=2), "data-parallel")
    with pytest.raises(ShardingError, match="'none' or 'full'"):
        parallelize(mlp(), batch(), TP, recompute="selective")
    named = Layout(parameters={"0.weight": ["pp", None]})
    assert parallelize(mlp(), batch(), Mesh(pp=2), named).plan.collectives
