"""Layouts to convert, and the slices that they mean."""

from math import prod

from shardwise import Mesh

MESH = Mesh({"a": 2, "b": 3}, [4, 2, 0, 1, 5, 3])  # ids out of order, so that a mix-up shows

EVEN = ["[]", "[6]", "[6@a]", "[6@b, 4@a]", "[2, 12@(a,b)]", "[12@(b,a), 2]"]
UNEVEN = ["[7@b]", "[4@b, 3@a]", "[7@(a,b)]", "[9@(a,b)]"]
REORDERED_UNEVEN = "[7@(b,a)]"
STRIDED = "[2@a, 12@(2,b)]"


def spec(text):
    return MESH.parse("f32" + text)


def counting(layout):
    """A tensor of this layout's shape whose elements all differ."""
    import numpy as np

    return np.arange(prod(layout.shape), dtype="float32").reshape(layout.shape)


def shard_of(layout, device_id):
    shard = counting(layout)
    for axis, pieces in enumerate(layout.local_ranges(layout.mesh.device_ids.index(device_id))):
        shard = shard.take([index for piece in pieces for index in piece], axis)
    return shard.tolist()
