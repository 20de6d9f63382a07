"""Adds a decoder's key/value cache to what each stage holds."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from shardwise.cost.estimate import Estimate, LiveTensor
from shardwise.cost.profile.lowering import layer_of
from shardwise.plan import Plan
from shardwise.plan.kv_cache import cache_bytes

__all__: list[str] = []


def with_cache(estimate: Estimate, plan: Plan, layers: Sequence[Collection[str]]) -> Estimate:
    """`plan` is of one micro-batch, and `layers` has the names of each stage's."""
    assert estimate.job.kv_cache is not None
    cached: list[list[LiveTensor]] = [[] for _ in layers]
    for module, size in cache_bytes(plan, estimate.job.kv_cache).items():
        owners = [own for own, names in zip(cached, layers) if layer_of(module) in names]
        for own in owners or cached:
            own.append(LiveTensor("kv_cache", module, size, estimate.micro_batches))
    stages = []
    for stage, own in zip(estimate.stages, cached):
        size = sum([each.bytes * each.copies for each in own])
        memory = stage.memory._replace(kv_cache=size, reserved=stage.memory.reserved + size)
        stages.append(stage._replace(memory=memory))
    return replace(estimate, stages=tuple(stages), _live=lambda at: estimate._live(at) + cached[at])
