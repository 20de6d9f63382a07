"""Convolutions. A transposed one is the gradient of a plain one's input."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from shardwise.sim.reference import Array, reference, sample
from shardwise.sim.references._windows import Windows, channel_axis, margins, sliding

Sizes = tuple[int, ...]


class _Geometry(NamedTuple):
    kernel: Sizes
    strides: Sizes
    paddings: Sizes
    padding_algorithm: str
    dilations: Sizes

    @classmethod
    def of(cls, filter: Array, attributes: dict[str, Any]) -> "_Geometry":
        kernel, algorithm = filter.shape[2:], attributes["padding_algorithm"]
        # Paddle drops the dilations when it chooses the padding.
        dilations = (1,) * len(kernel) if algorithm == "SAME" else tuple(attributes["dilations"])
        strides, paddings = tuple(attributes["strides"]), tuple(attributes["paddings"])
        return cls(kernel, strides, paddings, algorithm, dilations)

    def axes(self, image: Sizes) -> list[tuple[int, int, int]]:
        """For each axis: the stride, the padding before it, and a window's reach beyond both."""
        padded = margins(image, self.kernel, self.strides, self.paddings, self.padding_algorithm)
        return [
            (stride, before, dilation * (taps - 1) + 1 - before - after)
            for taps, stride, dilation, (before, after) in zip(
                self.kernel, self.strides, self.dilations, padded
            )
        ]

    def windows(self, image: Sizes, grid: Sequence[int], padded_for: Sizes) -> Windows:
        positions = [
            sliding(count, taps, stride, before, dilation)
            for count, taps, dilation, (stride, before, _) in zip(
                grid, self.kernel, self.dilations, self.axes(padded_for)
            )
        ]
        return Windows.of(image, positions)


@lru_cache(maxsize=64)
def _windows_over(image: Sizes, geometry: _Geometry) -> Windows:
    axes = geometry.axes(image)
    grid = [(size - reach) // stride + 1 for size, (stride, _, reach) in zip(image, axes)]
    return geometry.windows(image, grid, image)


@lru_cache(maxsize=64)
def _windows_onto(grid: Sizes, geometry: _Geometry, extra: Sizes, image: Sizes) -> Windows:
    """The windows of a transposed convolution, whose input has one pixel for each."""
    image = image or tuple(
        (count - 1) * stride + reach + more
        for count, (stride, _, reach), more in zip(grid, geometry.axes(grid), extra or (0, 0))
    )
    return geometry.windows(image, grid, grid)


class _Convolution(NamedTuple):
    """The three products among an image, a filter and a response, each of them from the others.

    Images and responses are laid out as the op's data format says.
    """

    windows: Windows
    filter: Array
    groups: int
    channel_axis: int

    def response(self, image: Array) -> Array:
        out = self._weights() @ self._patches(image)
        out = out.reshape(len(image), len(self.filter), *self.windows.grid)
        return np.moveaxis(out, 1, self.channel_axis)

    def image(self, response: Array) -> Array:
        taps = self._weights().swapaxes(1, 2) @ self._grouped(response)
        channels = self.groups * self.filter.shape[1]
        taps = taps.reshape(len(response), channels, *self.windows.reads.shape)
        return np.moveaxis(self.windows.fold(taps), 1, self.channel_axis)

    def filter_grad(self, image: Array, response: Array) -> Array:
        per_sample = self._grouped(response) @ self._patches(image).swapaxes(2, 3)
        return np.reshape(per_sample.sum(0), self.filter.shape)

    def _weights(self) -> Array:
        """[groups, filters, channels x taps]"""
        filters = len(self.filter) // max(self.groups, 1)
        return self.filter.reshape(self.groups, filters, math.prod(self.filter.shape[1:]))

    def _patches(self, image: Array) -> Array:
        """[batch, groups, channels x taps, windows]"""
        taps = self.windows.unfold(np.moveaxis(image, self.channel_axis, 1))
        return taps.reshape(len(taps), self.groups, self._weights().shape[2], taps.shape[3])

    def _grouped(self, response: Array) -> Array:
        """[batch, groups, filters, windows]"""
        shape = len(response), *self._weights().shape[:2], math.prod(self.windows.grid)
        return np.moveaxis(response, self.channel_axis, 1).reshape(shape)


def _spatial(x: Array, axis: int) -> Sizes:
    return x.shape[2:] if axis == 1 else x.shape[1:-1]


def _plain(input: Array, filter: Array, attributes: dict[str, Any]) -> _Convolution:
    axis = channel_axis(attributes["data_format"])
    windows = _windows_over(_spatial(input, axis), _Geometry.of(filter, attributes))
    return _Convolution(windows, filter, attributes["groups"], axis)


def _transposed(x: Array, filter: Array, attributes: dict[str, Any]) -> _Convolution:
    axis = channel_axis(attributes["data_format"])
    extra, image = tuple(attributes["output_padding"]), tuple(attributes["output_size"])
    windows = _windows_onto(_spatial(x, axis), _Geometry.of(filter, attributes), extra, image)
    return _Convolution(windows, filter, attributes["groups"], axis)


@reference(
    "conv2d",
    samples=[
        sample((4, 4, 4, 3), (6, 4, 3, 2), paddings=[1, 0]),
        sample(
            (3, 5, 4, 3), (5, 3, 2, 2), [2, 1], [0, 1, 2, 1], dilations=[1, 2], data_format="NHWC"
        ),
        sample((2, 8, 3, 3), (4, 2, 2, 2), [2, 2], padding_algorithm="SAME", groups=4),
        sample((1, 6, 3, 2), (6, 2, 2, 1), paddings=[1, 1], padding_algorithm="VALID", groups=3),
        sample((2, 2, 4, 4), (2, 2, 2, 1), strides=[2, 1]),
    ],
)
@reference(
    "depthwise_conv2d",
    samples=[
        sample((4, 4, 4, 3), (4, 1, 3, 2), paddings=[1, 0], groups=4),
        sample((3, 3, 4, 3), (6, 1, 2, 2), strides=[1, 2], groups=3, data_format="NHWC"),
    ],
)
@reference(
    "conv3d",
    samples=[
        sample((2, 4, 4, 2, 3), (6, 4, 3, 1, 2), paddings=[1, 0, 0]),
        sample((3, 3, 2, 3, 3), (5, 3, 2, 2, 1), strides=[1, 1, 2], data_format="NDHWC"),
        sample((1, 4, 2, 3, 2), (4, 2, 1, 2, 2), dilations=[1, 2, 1], groups=2),
    ],
)
def convolution(input: Array, filter: Array, **attributes: Any) -> Array:
    return _plain(input, filter, attributes).response(input)


@reference("conv2d_grad", "depthwise_conv2d_grad", "conv3d_grad")
def convolution_grad(
    input: Array, filter: Array, out_grad: Array, **attributes: Any
) -> tuple[Array, Array]:
    products = _plain(input, filter, attributes)
    return products.image(out_grad), products.filter_grad(input, out_grad)


@reference(
    "conv2d_transpose",
    samples=[
        sample((4, 4, 2, 2), (4, 6, 3, 2), paddings=[1, 0]),
        sample((3, 2, 3, 3), (3, 5, 2, 2), [2, 1], output_padding=[1, 0], data_format="NHWC"),
        sample((2, 8, 2, 2), (8, 1, 2, 2), [2, 2], output_size=[5, 5], groups=4, dilations=[1, 2]),
        sample((1, 3, 3, 2), (3, 2, 3, 2), padding_algorithm="SAME", groups=3),
        sample((2, 2, 4, 3), (2, 2, 2, 1), strides=[2, 1]),
    ],
)
def conv2d_transpose(x: Array, filter: Array, **attributes: Any) -> Array:
    return _transposed(x, filter, attributes).image(x)


@reference("conv2d_transpose_grad")
def conv2d_transpose_grad(
    x: Array, filter: Array, out_grad: Array, **attributes: Any
) -> tuple[Array, Array]:
    products = _transposed(x, filter, attributes)
    return products.response(out_grad), products.filter_grad(out_grad, x)
