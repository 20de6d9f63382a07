"""What `for_dtensor.py` calls. Importing this imports PyTorch."""

from shardwise.targets.dtensor.handler import register

__all__ = ["register"]
