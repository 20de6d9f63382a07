"""PyTorch code for the ops that the front end emits, and for their backward ops."""

from shardwise.torch.kernels import arranging, indexing, layers, pointwise, products, reductions
from shardwise.torch.kernels.table import check_indices, find_kernel, unsupported_option

__all__ = ["check_indices", "find_kernel", "unsupported_option"]

_FAMILIES = arranging, indexing, layers, pointwise, products, reductions  # importing registers them
