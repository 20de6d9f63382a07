"""Checks that an imported graph computes what its module does."""

import copy

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from shardwise import Mesh
from shardwise.frontend.modules import trace
from shardwise.plan import make_plan
from shardwise.sim.plans import simulate


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def without_rule(graph):
    return {
        (node.op, node.attributes.get("reason"))
        for node in graph.nodes
        if node.is_opaque or graph.op(node.op).is_default
    }


def assert_agrees(module, args=(), kwargs=None, *, imported=None, tolerance=1e-9, on=None):
    """Compare outputs, gradients and changed buffers, with every op mapped. Gives the plan.

    `on` is a mesh and a layout.
    """
    kwargs = kwargs or {}
    imported = imported or trace(module, args, kwargs)
    graph = imported.graph
    assert without_rule(graph) == set()
    module = copy.deepcopy(module)
    args, kwargs = tree_map_only(torch.Tensor, _own_copy, (args, kwargs))
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    tensors |= imported.inputs(args, kwargs) | imported.constants
    arrays = {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}

    labels = tree_leaves(imported.result({label: label for label in graph.outputs}))
    returned = zip(labels, tree_leaves(module(*args, **kwargs)), strict=True)
    expected = {label: leaf for label, leaf in returned if isinstance(leaf, torch.Tensor)}
    roots = {"loss": expected["loss"]} if graph.loss else expected
    seeds = {k: torch.randn_like(root) for k, root in roots.items() if root.requires_grad}
    if seeds:
        torch.autograd.backward([roots[label] for label in seeds], list(seeds.values()))

    plan = make_plan(graph, *on or [Mesh(device=1)], train=bool(seeds))
    assert [w.message for w in plan.warnings if w.kind in ("no_rule", "no_gradient")] == []
    outcome = simulate(plan, arrays, {k: v.numpy() for k, v in seeds.items() if k in plan.seeds})

    def check(actual, wanted, name):
        assert actual.shape == wanted.shape, name
        np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance, err_msg=name)

    for label, tensor in expected.items():
        check(outcome.outputs[label], tensor.detach().numpy(), label)
    buffers = dict(module.named_buffers())
    for name, tensor in tensors.items():
        zeros = np.zeros(tensor.shape)
        if tensor.requires_grad and seeds:
            gradient = zeros if tensor.grad is None else tensor.grad.numpy()
            check(outcome.gradients.get(name, zeros), gradient, f"the gradient of {name}")
        after = outcome.updates.get(name, outcome.outputs.get(imported.updates.get(name)))
        now = buffers.get(name, tensor).detach().numpy()
        check(arrays[name] if after is None else after, now, f"{name} after the call")
    return plan


def _own_copy(tensor):
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)
