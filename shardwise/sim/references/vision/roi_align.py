"""Averages of bilinear samples from boxes. Rows and columns are sampled independently."""

from typing import Any

import numpy as np

from shardwise.sim.reference import Array, Values, reference, sample
from shardwise.sim.references._positions import sum_at


def _weights(edges: Array, size: int, bins: int, sampling_ratio: int, aligned: bool) -> Array:
    """From each box's two edges on an axis, each pixel's weight: [boxes, bins, size]."""
    start, length = edges[:, 0] - (0.5 if aligned else 0), edges[:, 1] - edges[:, 0]
    step = (length if aligned else np.maximum(length, 1)) / bins
    counts = np.full_like(step, sampling_ratio) if sampling_ratio > 0 else np.ceil(step)
    start, step, counts = (per_box[:, None, None] for per_box in (start, step, counts))
    turn = np.arange(counts.max(initial=0))
    spacing = 1 / np.maximum(counts, 1)
    points = start + step * (np.arange(bins)[:, None] + (turn + 0.5) * spacing)
    shares = spacing * ((turn < counts) & (points >= -1) & (points <= size))
    distances = np.abs(np.clip(points, 0, size - 1)[..., None] - np.arange(size))
    return np.asarray((shares[..., None] * np.maximum(1 - distances, 0)).sum(2))


def _sampling(
    x: Array,
    boxes: Array,
    boxes_num: Array | None,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    **_: object,
) -> tuple[Array, Array, Array]:
    """Each box's image, and the weights of its rows and of its columns."""
    images = np.repeat(np.arange(len(x)), len(boxes) if boxes_num is None else boxes_num)
    corners = boxes * spatial_scale
    rows = _weights(corners[:, [1, 3]], x.shape[2], pooled_height, sampling_ratio, aligned)
    columns = _weights(corners[:, [0, 2]], x.shape[3], pooled_width, sampling_ratio, aligned)
    return images, rows[:, None], columns[:, None]


def _make_boxes(rng: np.random.Generator, shape: tuple[int, ...], call: Any) -> Array:
    """Corners in order, of which some lie outside the image."""
    corners = np.sort(rng.uniform(-0.2, 1.3, (shape[0], 2, 2)), axis=1) * call.x.shape[:1:-1]
    return np.reshape(corners / call.spatial_scale, shape)


def _make_counts(rng: np.random.Generator, shape: tuple[int, ...], call: Any) -> Array:
    return np.bincount(rng.integers(0, shape[0], len(call.boxes)), minlength=shape[0])


@reference(
    "roi_align",
    samples=[
        sample((2, 4, 4, 4), (6, 4), (2,), 2, 2),
        sample((3, 3, 5, 3), (5, 4), (3,), 3, 1, spatial_scale=0.5, sampling_ratio=2, aligned=True),
        sample((1, 2, 4, 4), (4, 4), None, 2, 2, aligned=True),
    ],
    values={"boxes": Values(_make_boxes), "boxes_num": Values(_make_counts, "int32")},
)
def roi_align(x: Array, **arguments: Any) -> Array:
    images, rows, columns = _sampling(x, **arguments)
    return np.asarray(rows @ x[images] @ columns.swapaxes(2, 3))


@reference("roi_align_grad")
def roi_align_grad(x: Array, out_grad: Array, **arguments: Any) -> Array:
    images, rows, columns = _sampling(x, **arguments)
    return sum_at(x.shape, (images,), rows.swapaxes(2, 3) @ out_grad @ columns)
