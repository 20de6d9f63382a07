"""Small modules, and the comparison of a parallel one with its plain twin."""

import pytest
import torch
from torch import nn

from shardwise import Mesh, ShardingError
from shardwise.plan import Layout
from shardwise.torch import parallelize
from tests.runtime.ranks import assert_close, gradients

DP, TP = Mesh(dp=2), Mesh(tp=2)
COLUMNS_THEN_ROWS = Layout(parameters={"0.weight": ["tp", None], "2.weight": [None, "tp"]})
STRIDED = Layout(parameters={"0.weight": [[3, "tp"], None]})


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def mlp(between=None):
    """`between` is a module or a function."""
    between = nn.GELU() if between is None else between
    between = between if isinstance(between, nn.Module) else Calling(between)
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), between, nn.Linear(6, 3))


def batch(rows=4):
    return torch.linspace(-2, 3, 4 * rows).sin().view(rows, 4)


def twins(between=None):
    """A module whose middle gets sharded columns, and the plain one that it was made from."""
    plain = mlp(between)
    return parallelize(plain, batch(), TP, COLUMNS_THEN_ROWS), plain


def assert_same_step(parallel, plain, x=None):
    x = batch() if x is None else x
    outputs = []
    for module in parallel, plain:
        outputs.append(module(x))
        outputs[-1].square().sum().backward()
    assert_close({"output": outputs[0]}, {"output": outputs[1]})
    assert_close(gradients(parallel), gradients(plain))


def assert_same_steps(between):
    """With columns sharded and with rows, and twice, since the second call is not traced."""
    for mesh, layout in (TP, COLUMNS_THEN_ROWS), (DP, "data-parallel"):
        plain = mlp(between)
        plain.zero_grad()
        parallel = parallelize(plain, batch(), mesh, layout)
        for x in batch(), batch().flip(1) / 2:
            assert_same_step(parallel, plain, x)
            assert_close(parallel.state_dict(), plain.state_dict())


def assert_refused(between, cause):
    with pytest.raises(ShardingError, match=cause):
        twins(between)[0](batch()).sum().backward()
