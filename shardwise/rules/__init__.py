"""The rule kernels, one module per family, and the table that the generator reads."""

from shardwise.engine import KernelTable

__all__ = ["KERNELS"]

KERNELS = KernelTable.of_modules([])
