"""Sizes for ops that slide a window over spatial axes."""

from collections.abc import Sequence
from typing import NamedTuple

from shardwise.engine import Dim, Dims, Factor, free, whole
from shardwise.errors import ShardingError
from shardwise.rules.common import at_least, of_length, one_of


class Window(NamedTuple):
    """The window along one axis of `size` inputs."""

    size: int
    extent: int  # dilation included
    stride: int
    padding: int  # both sides together

    def positions(self, round_up: bool = False) -> int:
        if self.size < 0 or self.extent < 0:
            return -1
        slack = self.size + self.padding - self.extent
        if slack < 0:
            raise ShardingError(
                f"a window of {self.extent} does not fit an axis of size {self.size} "
                f"with a padding of {self.padding}"
            )
        return (slack + (self.stride - 1) * round_up) // self.stride + 1

    def spread(self) -> int:
        """The size that a transposed convolution gives."""
        if self.size < 0 or self.extent < 0:
            return -1
        return (self.size - 1) * self.stride + self.extent - self.padding

    def factors(self, out_size: int) -> tuple[Factor, Factor]:
        """The axis before and after. A wider window would need its neighbours' elements."""
        if (self.extent, self.stride, self.padding) == (1, 1, 0) and out_size == self.size:
            same = free(self.size, "pixel", even=True)
            return same, same
        return whole(self.size), whole(out_size)


def windows(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    dilations: Sequence[int],
) -> list[Window]:
    rank = len(sizes)
    one_of("padding_algorithm", padding_algorithm, ("EXPLICIT", "SAME", "VALID"))
    for argument, values in ("strides", strides), ("dilations", dilations):
        of_length(argument, values, rank)
        at_least(argument, 1, *values)
    of_length("paddings", paddings, rank, 2 * rank)
    at_least("paddings", 0, *paddings)
    found = []
    for at, (size, taps, stride) in enumerate(zip(sizes, kernel, strides)):
        if taps == 0:
            raise ShardingError(f"the window has the sizes {list(kernel)}, but none may be 0")
        extent = -1 if taps < 0 else dilations[at] * (taps - 1) + 1
        padding = 2 * paddings[at] if len(paddings) == rank else sum(paddings[2 * at : 2 * at + 2])
        if padding_algorithm == "VALID":
            padding = 0
        elif padding_algorithm == "SAME":  # which Paddle does not dilate
            extent, padding = taps, max((-(-size // stride) - 1) * stride + taps - size, 0)
        found.append(Window(size, extent, stride, padding))
    return found


def spatial_sizes(shape: Sequence[int], channel_axis: int) -> Sequence[int]:
    return shape[2:] if channel_axis == 1 else shape[1:-1]


def image(batch: Dim, channels: Dim, spatial: Dims, channel_axis: int) -> list[Dim]:
    return [batch, channels, *spatial] if channel_axis == 1 else [batch, *spatial, channels]
