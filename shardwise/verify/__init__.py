"""Checks sharding rules by computation, on a simulated mesh. It needs NumPy."""

from shardwise.verify.compare import Mismatch
from shardwise.verify.shards import assemble, split
from shardwise.verify.simulate import run_on_shards, run_whole

__all__ = ["Mismatch", "assemble", "run_on_shards", "run_whole", "split"]
