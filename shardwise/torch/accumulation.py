"""Gradients that are added up over micro-batches before they are reduced.

Until then, `.grad` is a DTensor with a pending sum, so its value is right at every moment.
"""

import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import spec_of, to_placements
from shardwise.plan import Move, Plan
from shardwise.plan.steps import reads
from shardwise.resharding import reshard
from shardwise.spec import TensorSpec
from shardwise.torch.communicator import Communicator

__all__: list[str] = []

_ALIGNED = torch.utils.weak.WeakIdKeyDictionary()  # the parameters that have the hook below


class Accumulation(NamedTuple):
    communicator: Communicator
    reduces: bool  # at the end of this call's backward pass

    def deferred(self, plan: Plan, sources: Mapping[str, Tensor]) -> dict[str, TensorSpec]:
        """The gradients whose last move is left out, and the layouts in which they stay."""
        parameters = {
            name: sources[source]
            for source, name in plan.gradients.items()
            if plan.graph.values[source].role == "parameter"
            and isinstance(sources[source], DTensor)
            and (not self.reduces or _is_pending(sources[source]))
        }
        if not parameters:
            return {}
        read = {name for step in plan.steps for name in reads(step)}
        gradients = list(plan.gradients.values())
        specs = {
            step.target: plan.specs[step.source]
            for step in plan.steps
            if isinstance(step, Move) and step.target in parameters and step.target not in read
            if gradients.count(step.target) == 1 and _can_wait(plan.specs[step.source])
        }
        for parameter in map(parameters.__getitem__, specs):
            if parameter not in _ALIGNED:
                hook = partial(_aligned, weakref.ref(parameter), self.communicator)
                _ALIGNED[parameter] = parameter.register_hook(hook).id
        if self.reduces:
            finish = partial(reduce_gradients, parameters.values(), self.communicator)
            torch.autograd.Variable._execution_engine.queue_callback(finish)
        return specs


def reduce_gradients(parameters: Iterable[Tensor], communicator: Communicator) -> None:
    for parameter in filter(_is_pending, parameters):
        parameter.grad = communicator.laid_out(parameter.grad, spec_of(parameter))


def _is_pending(parameter: Tensor) -> bool:
    gradient = parameter.grad
    return isinstance(gradient, DTensor) and gradient.placements != parameter.placements


def _can_wait(spec: TensorSpec) -> bool:
    try:
        to_placements(spec)
    except ShardingError:
        return False
    return bool(spec.partial)


def _aligned(
    reference: weakref.ref[Tensor], communicator: Communicator, new: Tensor | None
) -> Tensor | None:
    """Autograd adds a gradient in place, for which both must have one layout."""
    parameter = reference()
    old = None if parameter is None else parameter.grad
    if parameter is None or new is None or old is None or old.placements == new.placements:
        return new
    is_free = not reshard(spec_of(old), spec_of(new)).collectives
    spec = spec_of(new if is_free else parameter)
    parameter.grad = communicator.laid_out(old, spec)
    return communicator.laid_out(new, spec)
