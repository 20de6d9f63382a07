"""Windows that slide over images, as convolutions and pooling read them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardwise.sim.reference import Array


class Windows(NamedTuple):
    """Where each window reads an image."""

    image: tuple[int, ...]  # the spatial sizes of what is read
    grid: tuple[int, ...]  # how many windows there are along each axis
    reads: Array  # [taps, windows] of flat positions; one past the last is the padding

    @classmethod
    def of(cls, image: Sequence[int], positions: Sequence[Array]) -> "Windows":
        """From each axis's positions, [taps, windows]. Those outside the image are padding."""
        reads, inside = np.zeros((1, 1), np.intp), np.ones((1, 1), bool)
        for size, at in zip(image, positions):
            shape = len(reads) * len(at), reads.shape[1] * at.shape[1]
            at = at[:, None, :]
            reads = (reads[:, None, :, None] * size + at).reshape(shape)
            inside = (inside[:, None, :, None] & (at >= 0) & (at < size)).reshape(shape)
        grid = tuple(at.shape[1] for at in positions)
        return cls(tuple(image), grid, np.where(inside, reads, math.prod(image)))

    def unfold(self, x: Array, padding: float = 0) -> Array:
        """From [batch, channels, *image] to [batch, channels, taps, windows]."""
        size = math.prod(self.image)
        pixels = np.full((*x.shape[:2], size + 1), padding, x.dtype)
        pixels[..., :size] = x.reshape(*x.shape[:2], size)
        return pixels.take(self.reads, axis=-1)

    def fold(self, taps: Array) -> Array:
        """The transpose of `unfold`: each tap is added to the pixel that it was read from."""
        leading, size = taps.shape[:2], math.prod(self.image) + 1
        count = math.prod(leading)
        targets = np.arange(count)[:, None, None] * size + self.reads
        pixels = np.bincount(targets.ravel(), taps.ravel(), count * size).astype(taps.dtype)
        return pixels.reshape(count, size)[:, :-1].reshape(*leading, *self.image)


def sliding(count: int, taps: int, stride: int, before: int, dilation: int = 1) -> Array:
    """The positions that `count` windows read along one axis."""
    return np.arange(taps)[:, None] * dilation + np.arange(count) * stride - before


def margins(
    image: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
) -> list[tuple[int, int]]:
    """The padding before and after each axis."""
    if padding_algorithm == "VALID":
        return [(0, 0)] * len(image)
    if padding_algorithm == "SAME":
        totals = [
            max((-(-size // stride) - 1) * stride + taps - size, 0)
            for size, taps, stride in zip(image, kernel, strides)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    if len(paddings) == len(image):
        return list(zip(paddings, paddings))
    return list(zip(paddings[::2], paddings[1::2]))


def channel_axis(data_format: str) -> int:
    return -1 if data_format.endswith("C") else 1
