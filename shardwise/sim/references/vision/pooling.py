"""The maximum or average of each window of an image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwise.sim.reference import Array, reference, sample
from shardwise.sim.references._windows import Windows, channel_axis, margins, sliding


def _adaptive(size: int, count: int) -> Array:
    """The positions of `count` windows that cover an axis. Short ones are filled up with -1."""
    edges = np.arange(count + 1) * size
    starts, ends = edges[:-1] // count, -(-edges[1:] // count)
    positions = starts + np.arange((ends - starts).max())[:, None]
    return np.where(positions < ends, positions, -1)


def _windows(
    image: Sequence[int],
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool,
    exclusive: bool,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
    **_: object,
) -> tuple[Windows, Array]:
    """The windows, and what the average of each divides by."""
    if global_pooling or adaptive:
        grid = (1, 1) if global_pooling else kernel_size
        positions = [_adaptive(size, count) for size, count in zip(image, grid)]
        counts = [(at >= 0).sum(0) for at in positions]
    else:
        positions, counts = [], []
        padded = margins(image, kernel_size, strides, paddings, padding_algorithm)
        for size, taps, stride, (before, after) in zip(image, kernel_size, strides, padded):
            room = size + before + after - taps + (stride - 1 if ceil_mode else 0)
            at = sliding(room // stride + 1, taps, stride, before)
            positions.append(at)
            # Paddle counts as much padding after the image as there is before it.
            counts.append(((at >= 0) & (at < size) if exclusive else at < size + before).sum(0))
    return Windows.of(image, positions), np.maximum(np.outer(*counts).ravel(), 1)


@reference(
    "pool2d",
    samples=[
        sample((4, 2, 4, 4), [2, 2], [2, 2]),
        sample((3, 5, 4, 3), [3, 2], [2, 1], [1, 0], data_format="NHWC"),
        sample((2, 3, 4, 3), [3, 2], [2, 2], [1, 0], ceil_mode=True, pooling_type="avg"),
        sample((1, 4, 3, 3), [2, 3], paddings=[1, 1], exclusive=False, pooling_type="avg"),
        sample((2, 2, 5, 4), [3, 2], pooling_type="avg", adaptive=True),
        sample((2, 3, 4, 2), [1, 1], pooling_type="avg", global_pooling=True),
        sample((2, 2, 3, 4), [2, 3], [2, 1], padding_algorithm="SAME"),
    ],
)
def pool2d(x: Array, data_format: str, pooling_type: str, **geometry: Any) -> Array:
    x = np.moveaxis(x, channel_axis(data_format), 1)
    windows, counts = _windows(x.shape[2:], **geometry)
    if pooling_type == "max":
        out = windows.unfold(x, -np.inf).max(2, initial=-np.inf)
    else:
        out = windows.unfold(x).sum(2) / counts
    pooled: Array = out.reshape(*x.shape[:2], *windows.grid)
    return np.moveaxis(pooled, 1, channel_axis(data_format))


@reference("pool2d_grad")
def pool2d_grad(
    x: Array, out: Array, out_grad: Array, data_format: str, pooling_type: str, **geometry: Any
) -> Array:
    x, out, out_grad = (np.moveaxis(t, channel_axis(data_format), 1) for t in (x, out, out_grad))
    windows, counts = _windows(x.shape[2:], **geometry)
    per_window = *x.shape[:2], 1, math.prod(windows.grid)
    if pooling_type == "max":
        # The first tap that holds the maximum, found by distance since `out` may be rounded.
        distance = np.abs(windows.unfold(x, -np.inf) - out.reshape(per_window))
        shares = distance.argmin(2, keepdims=True) == np.arange(len(windows.reads))[:, None]
    else:
        shares = np.ones(windows.reads.shape) / counts
    x_grad = windows.fold(out_grad.reshape(per_window) * shares)
    return np.moveaxis(x_grad, 1, channel_axis(data_format))
