"""PyTorch code for the ops that the front end emits, and for their backward ops.

A kernel is in the file that is named as its op's rule's is. Importing a file registers its kernels.
"""

from shardwise.torch.kernels import (  # noqa: F401
    attention,
    creation,
    einsum,
    elementwise,
    experts,
    indexing,
    joins,
    linalg,
    losses,
    movement,
    norms,
    quantization,
    reductions,
    reshapes,
    sampling,
    scans,
    slices,
    vision,
)
from shardwise.torch.kernels.table import find_kernel, unsupported_option

__all__ = ["find_kernel", "unsupported_option"]
