"""Runs plans on `torch.distributed`. Importing this imports PyTorch."""

from shardwise.torch.checkpoint import make_checkpointable
from shardwise.torch.module import ParallelModule, parallelize
from shardwise.torch.observing import Observed, observe

__all__ = ["Observed", "ParallelModule", "make_checkpointable", "observe", "parallelize"]
