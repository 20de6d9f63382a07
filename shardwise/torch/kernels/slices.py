"""Ops that read or write a slice."""

from collections.abc import Sequence

from torch import Tensor

from shardwise.torch.kernels.table import kernel

Sizes = Sequence[int]


@kernel("slice")
def slice_(input: Tensor, axes: Sizes, starts: Sizes, ends: Sizes, decrease_axis: Sizes) -> Tensor:
    return strided_slice(input, axes, starts, ends, [1] * len(axes)).squeeze(decrease_axis)


@kernel("strided_slice")
def strided_slice(x: Tensor, axes: Sizes, starts: Sizes, ends: Sizes, strides: Sizes) -> Tensor:
    for axis, *bounds in zip(axes, starts, ends, strides):
        kept = range(x.shape[axis])[slice(*bounds)]
        rising = kept if kept.step > 0 else kept[::-1]
        index = slice(rising.start, rising.stop, rising.step) if kept else slice(0)
        x = x[(slice(None),) * (axis % x.ndim) + (index,)]
        x = x if kept.step > 0 else x.flip(axis)
    return x
