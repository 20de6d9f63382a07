"""Computes an op that has a `torch_op`, or its gradient, on PyTorch tensors."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from shardwise.engine import Op, Role, roles_of
from shardwise.errors import NoGradientError, ShardingError
from shardwise.exchange.torch_operator import Operator

__all__: list[str] = []

_NO_FORMULA = re.compile(r"no autograd formula was registered|derivative for .* is not implemented")
_CONSTANT = re.compile(r"not differentiable with respect to argument '(\w+)'")


class TorchKernel:
    """For an op that `is_torch_op`. A backward op without an operator runs the forward op again."""

    def __init__(self, op: Op) -> None:
        own = op if op.schema.torch_op or op.forward is None else op.forward
        self._op, self._operator = op, Operator(own.schema)
        self._run = self._call if own is op else self._differentiate
        self._was_watched = False

    def __call__(self, arguments: Mapping[str, Any], needed: Collection[str]) -> tuple[Any, ...]:
        """Each output, from the arguments by name. One that is not `needed` may be None."""
        # A handwritten kernel may take its tensors to be dense, as a shard or a stand-in is not.
        arguments = tree_map_only(Tensor, Tensor.contiguous, dict(arguments))
        if self._was_watched:
            return self._run(arguments, needed)
        with self._refusing_randomness(arguments):
            outputs = self._run(arguments, needed)
        self._was_watched = True
        return outputs

    def _call(self, arguments: Mapping[str, Any], needed: Collection[str]) -> tuple[Any, ...]:
        return self._operator([arguments[argument.name] for argument in self._op.schema.args])

    def _differentiate(
        self, arguments: Mapping[str, Any], needed: Collection[str]
    ) -> tuple[Any, ...]:
        schema, operator = self._op.schema, self._operator
        takes, gives = roles_of(schema)
        given = {role: arguments[argument.name] for role, argument in zip(takes, schema.args)}
        values = [given[Role("input", at)] for at in range(len(operator.schema.args))]
        sources = [role.position for role in gives]
        for at in [at for at, output in zip(sources, schema.outputs) if output.name in needed]:
            values[at] = tree_map_only(Tensor, _leaf, values[at])
        outputs = self._recorded(values)
        seeds = [given.get(Role("output_grad", at)) for at in range(len(outputs))]
        flowing = [
            (output, seed)
            for slot, its_seeds in zip(outputs, seeds)
            for output, seed in zip(tree_leaves(slot), tree_leaves(its_seeds))
            if output is not None and seed is not None and output.requires_grad
        ]
        try:
            if flowing:
                torch.autograd.backward(*zip(*flowing))
        except RuntimeError as error:
            if not _NO_FORMULA.search(str(error)):
                raise
            raise NoGradientError(
                f"autograd has no formula for {operator.schema.torch_op}; give it one with "
                "torch.library.register_autograd"
            ) from None
        return tuple(_gradients(values[at]) for at in sources)

    def _recorded(self, values: list[Any]) -> tuple[Any, ...]:
        """An input that the operator takes only as a constant, as a loss's weight, is detached."""
        # The caller's hooks would take these tensors for the model's activations.
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(_detached, _detached):
            try:
                return self._operator(values)
            except RuntimeError as error:
                names, found = [p.name for p in self._operator.parameters], _CONSTANT.search(
                    str(error)
                )
                if not found or found[1] not in names:
                    raise
        at = names.index(found[1])
        return self._recorded([*values[:at], values[at].detach(), *values[at + 1 :]])

    @contextmanager
    def _refusing_randomness(self, arguments: Mapping[str, Any]) -> Iterator[None]:
        """Replicas would disagree, and so would a forward op and its gradient."""
        devices = {x.device for x in tree_leaves(arguments) if isinstance(x, Tensor)}
        before = _generator_states(devices)
        yield
        if not all(map(torch.equal, before, _generator_states(devices))):
            raise ShardingError(
                f"{self._operator.schema.torch_op} draws random numbers, so its shards are not "
                "those of the whole; pass it the numbers as a tensor, or have it run whole by "
                "tagging it with torch.Tag.nondeterministic_seeded"
            )


def _generator_states(devices: Collection[torch.device]) -> list[Tensor]:
    others = [device for device in devices if device.type not in ("cpu", "meta")]
    return [torch.get_rng_state(), *(torch.get_device_module(d).get_rng_state(d) for d in others)]


def _detached(x: Tensor) -> Tensor:
    return x.detach()


def _leaf(x: Tensor) -> Tensor:
    return x.detach().requires_grad_(x.is_floating_point() or x.is_complex())


def _gradients(slot: Any) -> Any:
    """None for what has no leaf, such as indices; zeros where autograd gives nothing."""
    if not any(isinstance(x, Tensor) and x.requires_grad for x in tree_leaves(slot)):
        return None
    return tree_map_only(Tensor, lambda x: torch.zeros_like(x) if x.grad is None else x.grad, slot)
