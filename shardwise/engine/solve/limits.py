"""Which cuts a factor can take."""

from shardwise.cuts import Cuts, block_count, is_strided, leaves_empty_shard, piece_count
from shardwise.engine.solve.compound import of_groups
from shardwise.engine.solve.policy import Policy
from shardwise.engine.solve.problem import Problem

__all__: list[str] = []


def limit(factor: int, cuts: Cuts, problem: Problem, policy: Policy) -> str:
    """Why a factor that is not whole cannot be cut in this way; empty if it can."""
    if len(cuts) > 1 and is_strided(cuts) and not _takes_strides(factor, cuts, problem):
        return "cannot be sharded in strides"
    if not policy.variants and factor in problem.constraints.needs_variant:
        return "cannot be sharded if each device runs the plain op"
    record, sizes = problem.constraints.factors[factor], problem.mesh._sizes
    size, kind, grouped = record.size, record.kind, problem.constraints.grouped
    is_held_to_groups = factor in grouped and (factor == grouped[1] or not policy.variants)
    if is_held_to_groups and of_groups(grouped, cuts, problem.constraints.factors, sizes) != cuts:
        return "cannot be sharded inside a group"
    if record.even:
        return "needs shards of equal size" if size < 0 or size % piece_count(cuts, sizes) else ""
    if kind in ("max", "min") and leaves_empty_shard(size, cuts, sizes):
        return f"must leave no device empty, since an empty shard has no {kind}"
    return ""


def _takes_strides(factor: int, cuts: Cuts, problem: Problem) -> bool:
    """Blocks must be equal, and a device that needs to know where its piece starts has only one."""
    constraints = problem.constraints
    size = constraints.factors[factor].size
    if size < 0 or size % block_count(cuts, problem.mesh._sizes):
        return False
    is_unsized = any(
        (-1, factor) in zip(tensor.shape, tensor.axes) for tensor in constraints.inputs
    )
    return not is_unsized and factor not in constraints.contiguous
