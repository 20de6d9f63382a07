"""Shards the batch again after a call that needs all of it.

Otherwise one such call would leave every device computing the whole batch from there on.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardwise.cuts import Cuts
from shardwise.plan.calls import Specs
from shardwise.plan.choice import Operand
from shardwise.plan.program import Program
from shardwise.plan.specs import refined, sharding_axes, used_axes, with_cuts, without
from shardwise.spec import TensorSpec

__all__: list[str] = []


class Batch(NamedTuple):
    """A leading axis that has been gathered."""

    size: int
    cuts: Cuts  # those that it had


def batch_axes(inputs: Iterable[TensorSpec]) -> frozenset[str]:
    return frozenset(axis for spec in inputs if spec.ndim > 1 for axis in spec.dims[0])


def gathered_batch(
    axes: frozenset[str], operands: Sequence[Operand], needed: Specs
) -> Batch | None:
    for (copies, given, _), required in zip(operands, needed):
        if copies and given.ndim:
            others = sharding_axes(given) - (axes - sharding_axes(required))
            if cuts := without(given, others).cuts[0]:
                return Batch(given.shape[0], cuts)
    return None


def restored(spec: TensorSpec, batch: Batch) -> TensorSpec:
    """The spec with the batch's cuts, if it leads with the batch and they are free."""
    if spec.shape[:1] != (batch.size,) or not used_axes(spec).isdisjoint(batch.cuts):
        return spec
    return refined(spec, with_cuts(spec, [batch.cuts, *spec.cuts[1:]]))


def needed_whole(program: Program) -> set[str]:
    """Values on their way to an op without a rule, with no layer in between."""
    names: set[str] = set()
    values = program.graph.values
    for task in reversed(program.tasks):
        if task.call.op.is_default if task.call.op else not task.call.is_elementwise:
            names.update(task.inputs)
        elif not names.isdisjoint(task.outputs):
            is_layer = any(values[name].role == "parameter" for name in task.inputs)
            names.update(() if is_layer else task.inputs)
    return names
