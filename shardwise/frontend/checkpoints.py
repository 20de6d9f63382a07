"""Keeps, through an export, which calls a module makes inside `torch.utils.checkpoint`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import checkpoint

from shardwise.graph.graph import Graph

_KEY = "shardwise_checkpoint"  # in a node's custom metadata, which export's passes keep


@contextmanager
def checkpoints_marked() -> Iterator[None]:
    with (
        patch.object(checkpoint.CheckpointFunction, "apply", _run_reentrant),
        patch.object(checkpoint, "_checkpoint_hook", lambda frame: _marking()),
    ):
        yield


def regions_in(exported: Any, graph: Graph) -> list[list[str]]:
    """The names of the graph's nodes in each of the outermost checkpoints."""
    marks = dict(_marks(exported.graph_module))
    regions: dict[str, list[str]] = {}
    for node in graph.nodes if marks else ():
        if node.origin in marks:
            regions.setdefault(marks[node.origin], []).append(node.name)
    return list(regions.values())


def _marks(module: Any) -> Iterator[tuple[str, str]]:
    """By call, with those in blocks such as `no_grad`."""
    for node in module.graph.nodes:
        if node.op == "get_attr":
            yield from _marks(getattr(module, node.target))
        elif mark := node.meta.get("custom", {}).get(_KEY):
            yield node.name, mark


@contextmanager
def _marking() -> Iterator[None]:
    mode = get_proxy_mode()
    nodes = mode.tracer.graph.nodes if mode else []  # a dry run of Python code has no trace
    before = next(reversed(nodes), None)
    yield
    made = list(takewhile(lambda node: node is not before, reversed(nodes)))
    for node in made:
        node.meta["custom"] = {**node.meta.get("custom", {}), _KEY: made[0].name}


def _run_reentrant(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
    """It would run under `no_grad`, and get its gradients by running again."""
    if not torch.is_grad_enabled():
        return function(*args)
    if any(isinstance(x, Tensor) and x.requires_grad for x in args):
        with _marking():
            return function(*args)
    checkpoint.check_backward_validity(args)  # PyTorch's warning that there will be no gradients
    with torch.no_grad():
        return function(*args)
