"""What the ranks run: a call on DTensors, held against the same call on whole tensors."""

import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from unittest.mock import patch

import torch
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from shardwise import TensorSpec
from shardwise.exchange import dtensor as exchange
from shardwise.exchange.torch_operator import Operator
from shardwise.sim.shards import split
from tests.targets import cases, torch_kernels

device_mesh = cache(exchange.to_mesh)


@contextmanager
def registered(folder, variants=True):
    """The ranks go on to other tests, so DTensor gets its own handlers back."""
    with patch.object(sys, "path", [str(folder), str(cases.EXAMPLES), *sys.path]):
        import_module("fused_kernels")
        target = import_module(f"{cases.PACKAGE}.for_dtensor")
    with patch.dict(DTensor._op_dispatcher._custom_op_handlers):
        target.register(
            variants={"label_loss": torch_kernels.label_loss_of_shard} if variants else None
        )
        yield target.registry


class Collectives(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # it comes back with the shards
        for kind in ("gather", "all_reduce", "scatter", "all_to_all"):
            self.counts[kind] += "c10d" in func.namespace and kind in func.__name__
        return func(*args, **kwargs or {})


def distributed(whole, spec):
    """A pending sum gets unequal parts."""
    shard = split(whole.detach().numpy(), spec)[torch.distributed.get_rank()]
    mesh, placements = device_mesh(spec.mesh), exchange.to_placements(spec)
    x = DTensor.from_local(
        torch.tensor(shard), mesh, placements, shape=whole.shape, stride=whole.stride()
    )
    return x.requires_grad_(whole.requires_grad)


def tensors_for(args, has_gradient):
    """The arguments with whole tensors in place of specs, and with DTensors."""
    seeds = iter(range(100))

    def made(spec):
        x = torch.tensor(cases.values_of(spec, next(seeds)))
        return x.requires_grad_(has_gradient and x.is_floating_point())

    whole = tree_map_only(TensorSpec, made, args)
    return whole, tree_map(lambda x, s: distributed(x, s) if x is not s else x, whole, args)


def compared(op, args, has_gradient=False):
    """The outputs' specs, and the collectives of the forward and the backward pass."""
    whole, sharded = tensors_for(args, has_gradient)
    operator = Operator(op.schema)
    torch.manual_seed(0)
    expected = tree_leaves(operator(op.bind(*whole)))
    torch.manual_seed(0)
    forward, backward = Collectives(), Collectives()
    with forward:
        actual = tree_leaves(operator(op.bind(*sharded)))
    pairs = [*zip(actual, expected, strict=True)]
    if has_gradient:
        # Only the first output is used, so autograd makes up the others' gradients.
        spec = exchange.spec_of(actual[0]).replace(partial={})
        seed = torch.tensor(cases.values_of(spec, 100))
        expected[0].backward(seed)
        seed = distributed(seed, spec)
        leaves = [
            pair
            for pair in zip(tree_leaves(sharded), tree_leaves(whole))
            if getattr(pair[1], "grad", None) is not None
        ]
        with backward:
            gradients = torch.autograd.grad(actual[0], [x for x, _ in leaves], seed)
        pairs += [(gradient, x.grad) for gradient, (_, x) in zip(gradients, leaves)]
    for ours, theirs in pairs:
        torch.testing.assert_close(ours.full_tensor(), theirs)
    return [exchange.spec_of(x) for x in actual], +forward.counts, +backward.counts
