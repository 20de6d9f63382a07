"""One small exchange before each call, so that ranks that disagree fail together and say why."""

from collections.abc import Mapping
from itertools import zip_longest
from zlib import crc32

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from shardwise.errors import ShardingError
from shardwise.frontend.modules import summary
from shardwise.torch.communicator import Communicator
from shardwise.torch.planning import Planned, described
from shardwise.torch.seeding import mixed

__all__: list[str] = []

_FAILED = -1


def report_failure(communicator: Communicator, error: Exception) -> None:
    """Tell the ranks that are in `agree` why this one has no plan."""
    communicator.compare([_FAILED, 0, 0])
    communicator.share(summary(error))


def agree(
    communicator: Communicator, planned: Planned, tensors: Mapping[str, Tensor], seed: int
) -> int:
    """The first rank's seed. All ranks must have one plan, and equal plain tensors."""
    if communicator.mesh.size == 1:
        return seed
    checksums = {name: checksum(x) for name, x in tensors.items() if not isinstance(x, DTensor)}
    digests, sums, seeds = zip(*communicator.compare([planned.digest, mixed(checksums), seed]))
    ranks = communicator.mesh.device_ids
    if _FAILED in digests:
        at = digests.index(_FAILED)
        failure = communicator.share(None)[at]
        raise ShardingError(f"rank {ranks[at]} cannot plan the module: {failure}")
    if at := _first_other(digests):
        plans = communicator.share(described(planned.executor.plan))
        pairs = zip_longest(plans[0], plans[at], fillvalue="nothing more")
        first, other = next(pair for pair in pairs if pair[0] != pair[1])
        raise ShardingError(
            f"the ranks have different plans: rank {ranks[0]} has {first}, where rank "
            f"{ranks[at]} has {other}; give every rank the same module, mesh and "
            "layout, and inputs of the same shapes"
        )
    if at := _first_other(sums):
        found = communicator.share(checksums)
        name = next(key for key in found[0] | found[at] if found[0].get(key) != found[at].get(key))
        raise ShardingError(
            f"{planned.guard.names.get(name, name)} differs between rank {ranks[0]} and rank "
            f"{ranks[at]}, but a plain tensor must be the whole one, the same on every rank. If "
            "each rank has its own part of the batch, as from a DistributedSampler, pass "
            "DTensor.from_local(part, mesh, placements), with Shard(0) for the mesh axis that "
            "splits the batch and Replicate() for the others"
        )
    return int(seeds[0])


def _first_other(values: tuple[int, ...]) -> int:
    return next((at for at, value in enumerate(values) if value != values[0]), 0)


def checksum(tensor: Tensor) -> int:
    flat = tensor.detach().resolve_conj().resolve_neg().cpu().flatten()
    return crc32(flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy())
