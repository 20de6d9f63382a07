"""Seeded random ops and shardings."""

from itertools import count
from math import prod

from shardwise import Mesh

SIZES = (2, 3, 4, 6, 8)
MESHES = [Mesh(a=2), Mesh(a=3), Mesh(a=2, b=2), Mesh(a=2, b=3)]


def grow(graph, rng, pool, module):
    """Add one op on recent tensors, and give its output. Its parameters are in `module`."""
    x = rng.choice(pool[-3:] if rng.random() < 0.8 else pool)
    shape, rank = x.shape, len(x.shape)
    axis = rng.randrange(rank)
    numbers = count()

    def parameter(*sizes):
        return graph.parameter(f"{module}.p{next(numbers)}", sizes, trainable=rng.random() < 0.8)

    def alike():
        others = [value for value in pool if value.shape == shape]
        return rng.choice(others) if rng.random() < 0.7 else parameter(*shape[axis:])

    def regrouped():
        first = rng.choice([size for size in range(1, 13) if prod(shape) % size == 0])
        return graph.call("reshape", x, [first, prod(shape) // first])

    def piece():
        parts = rng.choice([parts for parts in (1, 2, 3) if shape[axis] % parts == 0])
        pieces = graph.call("split_with_num", x, parts, axis)
        return graph.call("multiply", rng.choice(pieces), rng.choice(pieces))

    width = rng.choice(SIZES)
    return rng.choice(
        [
            lambda: graph.call("matmul", x, parameter(shape[-1], width)),
            lambda: graph.call("matmul", x, parameter(width, shape[-1]), transpose_y=True),
            lambda: graph.call("linear_v2", x, parameter(shape[-1], width), parameter(width)),
            lambda: graph.call("add", x, alike()),
            lambda: graph.call("subtract", alike(), x),
            lambda: graph.call("multiply", x, alike()),
            lambda: graph.call("tanh", x),
            lambda: graph.call("scale", x, 0.5, 1.0),
            lambda: graph.call("softmax", x, axis),
            lambda: graph.call(rng.choice(["sum", "mean", "max"]), x, [axis], keepdim=True),
            lambda: graph.call("transpose", x, rng.sample(range(rank), rank)),
            lambda: graph.call("concat", [x, x], axis),
            lambda: graph.call("unsqueeze", x, [axis]) if rank < 4 else regrouped(),
            lambda: graph.call("dropout", x, None, 0.25),
            lambda: graph.call("layer_norm", x, parameter(shape[-1]), None, 1e-2, rank - 1),
            regrouped,
            piece,
        ]
    )()


def sharding(rng, shape, mesh):
    dims = [[] for _ in shape]
    for axis in rng.sample(mesh.names, len(mesh.names)):
        at = rng.randrange(len(shape))
        if rng.random() < 0.7 and shape[at] > 1:
            blocks = [2] if not dims[at] and shape[at] % 2 == 0 and rng.random() < 0.15 else []
            dims[at] += [*blocks, axis]
    return dims
