"""JetMoE's mixtures, which are outside transformers' interface for experts.

Its own code splits the tokens by expert, into sizes that depend on the data. Here each token has a
row for each of its picks, and the rows stay in the tokens' order.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

_Picks = tuple[Tensor, Tensor]  # the experts and their weights, as [batch, tokens, picks]


@contextmanager
def jetmoe_as_grouped_products() -> Iterator[None]:
    file = sys.modules.get("transformers.models.jetmoe.modeling_jetmoe")
    if file is None:
        yield
        return
    with (
        patch.object(file.JetMoeMoE, "forward", _feed_forward),
        patch.multiple(file.JetMoeMoA, map=_spread, reduce=_combine),
    ):
        yield


def _product(experts: Any, rows: Tensor, index: Tensor) -> Tensor:
    flat = rows.flatten(0, -2), experts.weight, index.flatten()
    return torch.ops.shardwise.grouped_matmul(*flat, True).unflatten(0, index.shape)


def _spread(self: Any, x: Tensor) -> tuple[Tensor, Tensor, _Picks]:
    logits = self.router.layer(x).float()
    best, index = logits.topk(self.router.top_k)
    rows = _product(self.input_linear, x.unsqueeze(-2).expand(*index.shape, -1), index)
    return rows, logits.flatten(0, -2), (index, best.softmax(-1).type_as(x))


def _combine(self: Any, rows: Tensor, picks: _Picks) -> Tensor:
    index, weights = picks
    return (_product(self.output_linear, rows, index) * weights.unsqueeze(-1)).sum(-2) + self.bias


def _feed_forward(self: Any, x: Tensor) -> Tensor:
    rows, _, picks = _spread(self, x)
    gates, values = rows.chunk(2, -1)
    return _combine(self, self.activation(gates) * values, picks)
