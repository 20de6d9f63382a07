"""Random numbers that are a function of their position, so that any block can be made alone."""

import torch
from torch import Tensor

from shardwise.cuts import pieces
from shardwise.spec import TensorSpec

__all__: list[str] = []

# SplitMix64's increment and multipliers, as signed integers.
_GAMMA, _FIRST, _SECOND = (
    number - 2**64 for number in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


class Noise:
    """One rank's shard of uniform numbers in [0, 1). They are the same on any mesh."""

    def __init__(self, spec: TensorSpec, position: int, seed: int, device: torch.device) -> None:
        mesh, self._seed = spec.mesh, torch.tensor(seed, device=device)
        self._indices = []
        for size, cuts in zip(spec.shape, spec.cuts):
            held = pieces(size, cuts, mesh.axes, mesh.coordinates(position))
            ranges = [torch.arange(each.start, each.start + len(each)) for each in held]
            self._indices.append(torch.cat(ranges).to(device))

    def __getitem__(self, block: tuple[slice, ...]) -> Tensor:
        """`block` has a slice for each axis."""
        bits = self._seed
        for indices, part in zip(self._indices, block, strict=True):
            bits = _mixed(bits[..., None] + (indices[part] + 1) * _GAMMA)
        return _shifted(bits, 40) / 2**24


def _mixed(bits: Tensor) -> Tensor:
    bits = (bits ^ _shifted(bits, 30)) * _FIRST
    bits = (bits ^ _shifted(bits, 27)) * _SECOND
    return bits ^ _shifted(bits, 31)


def _shifted(bits: Tensor, count: int) -> Tensor:
    """To the right, without copying the sign."""
    return (bits >> count) & ((1 << 64 - count) - 1)
