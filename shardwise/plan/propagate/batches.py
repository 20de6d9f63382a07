"""Shards the batch again after an operation that needs all of it.

Otherwise one such operation would leave every device computing the whole batch from there on.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardwise.cuts import Cuts, mesh_axes
from shardwise.graph.blocks import Block
from shardwise.plan.layout.annotations import Annotated
from shardwise.plan.propagate.answers import Given
from shardwise.plan.propagate.choice import Operand
from shardwise.plan.shardings import Sharding

__all__: list[str] = []


class Batch(NamedTuple):
    """A leading axis that has been gathered."""

    size: int
    cuts: Cuts  # those that it had


def batch_axes(blocks: Iterable[Annotated]) -> frozenset[str]:
    """The mesh axes on the first of an input's several axes."""
    return frozenset(
        axis
        for annotated in blocks
        for value, (sharding, _) in annotated.values.items()
        if annotated.block.values[value].role == "input" and len(sharding.cuts) > 1
        for axis in mesh_axes(sharding.cuts[0])
    )


def in_use(block: Block, value: int, stored: Sharding, axes: frozenset[str]) -> Sharding:
    """A parameter that is sharded as the batch is, is only stored so, and gathered for use.

    Experts stay where they are, as their tokens come to them.
    """
    if block.values[value].role != "parameter" or stored.axes.isdisjoint(axes):
        return stored
    experts = block.destinations.get(value)
    return stored.without(axes.difference(() if experts is None else stored.cuts[experts]))


def gathered_batch(
    axes: frozenset[str], operands: Sequence[Operand], needed: Given
) -> Batch | None:
    for (copies, given, _), required in zip(operands, needed):
        if copies and given.cuts and given is not required:
            others = given.axes - (axes - required.axes)
            if cuts := given.without(others).cuts[0]:
                return Batch(given.type.shape[0], cuts)
    return None


def restored(sharding: Sharding, batch: Batch) -> Sharding:
    """With the batch's cuts, if it leads with the batch and they are free."""
    if sharding.type.shape[:1] != (batch.size,) or not sharding.used_axes.isdisjoint(batch.cuts):
        return sharding
    return sharding.refined(sharding.with_cuts([batch.cuts, *sharding.cuts[1:]]))
