"""The reshardings for which one step is best on any links, so that they need no search."""

from shardwise.cuts import is_strided, largest_length
from shardwise.resharding.placements import Group, Placement
from shardwise.resharding.steps import StepKind
from shardwise.spec import Pending, TensorSpec

__all__: list[str] = []

State = tuple[Placement, Pending]


def direct_step(spec: TensorSpec, start: State, goal: State, moving: Group) -> StepKind | None:
    """A slice is free, and no detour beats a collective over one mesh axis with equal shards."""
    changed = [each for each in zip(spec.shape, start[0], goal[0]) if each[1] != each[2]]
    if any([is_strided(old + new) for _, old, new in changed]):
        return None
    if start[1] == goal[1] and all([new[: len(old)] == old for _, old, new in changed]):
        return StepKind.SLICE
    if len(moving) > 1 or moving[0] in dict(goal[1]):
        return None
    sizes = spec.mesh.axes
    for size, *ends in changed:
        if largest_length(size, min(ends), sizes) % sizes[moving[0]]:
            return None
    if start[1] != goal[1]:
        return StepKind.REDUCE_SCATTER if changed else StepKind.ALL_REDUCE
    return StepKind.ALL_GATHER if len(changed) == 1 else StepKind.ALL_TO_ALL
