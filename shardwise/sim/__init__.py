"""A simulated mesh on NumPy, where a tensor is the list of every device's shard.

An op computes through its reference, which `shardwise.sim.reference` declares.
"""

from shardwise.sim.collectives import perform
from shardwise.sim.compare import Mismatch
from shardwise.sim.ops import run_on_shards, run_whole
from shardwise.sim.shards import assemble, split

__all__ = ["Mismatch", "assemble", "perform", "run_on_shards", "run_whole", "split"]
