"""Random numbers that follow PyTorch's generator, and are equal on ranks with the same shard."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, _random

__all__: list[str] = []


def draw_seed(generator: torch.Generator | None = None) -> int:
    return int(torch.randint(1 << 62, (), generator=generator, device="cpu"))


def mixed(*parts: object) -> int:
    """A seed that depends on all the parts, and is the same in every process."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=7).digest())


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Within the block, the generators start from a seed. After it, they are as they were."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            torch.get_device_module(device).manual_seed(seed)
        yield


def track_random_ops(device_type: str) -> None:
    """DTensor gives each shard its own random numbers on accelerators only; do so on CPUs."""
    if device_type == "cpu":
        _random._rng_tracker = _random._rng_tracker or _CpuTracker()
    elif isinstance(_random._rng_tracker, _CpuTracker):
        _random._rng_tracker = None


class _CpuTracker:
    distribute_region_enabled = True

    @contextmanager
    def _distribute_region(self, spec: Any, generator: Any = None) -> Iterator[None]:
        seed = torch.tensor(draw_seed(generator), device="cpu")
        for group in spec.mesh.get_all_groups():  # replicas must agree, however they were seeded
            dist.broadcast(seed, group=group, group_src=0)
        places = zip(spec.mesh.get_coordinate(), spec.placements)
        shard = [at for at, placement in places if not isinstance(placement, Replicate)]
        with seeded(mixed(int(seed), shard), seed.device):
            yield
