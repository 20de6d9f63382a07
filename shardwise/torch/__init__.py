"""Runs plans on `torch.distributed`. Importing this imports PyTorch."""

from shardwise.torch.checkpoint import make_checkpointable
from shardwise.torch.eager import apply_plan
from shardwise.torch.module import ParallelModule, full_module, parallelize
from shardwise.torch.observing import Observed, observe

__all__ = [
    "Observed",
    "ParallelModule",
    "apply_plan",
    "full_module",
    "make_checkpointable",
    "observe",
    "parallelize",
]
