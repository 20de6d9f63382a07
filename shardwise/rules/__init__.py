"""The rule kernels, one module per family, and the table that the generator reads."""

from shardwise.engine import KernelTable
from shardwise.rules import (
    attention,
    creation,
    defaults,
    einsum,
    elementwise,
    experts,
    indexing,
    joins,
    linalg,
    losses,
    movement,
    norms,
    optimizers,
    quantization,
    reductions,
    reshapes,
    sampling,
    scans,
    slices,
    vision,
)

__all__ = ["KERNELS"]

KERNELS = KernelTable.of_modules(
    [
        *(attention, creation, defaults, einsum, elementwise, experts, indexing, joins, linalg),
        *(losses, movement, norms, optimizers, reductions, reshapes, scans, slices, vision),
        *(quantization, sampling),
    ]
)
