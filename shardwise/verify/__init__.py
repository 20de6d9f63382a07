"""Checks sharding rules by computation, on a simulated mesh. It needs NumPy.

References are declared with `shardwise.verify.reference`.
"""

from shardwise.sim.compare import Mismatch
from shardwise.sim.ops import run_on_shards, run_whole
from shardwise.sim.shards import assemble, split
from shardwise.verify import _moved  # noqa: F401
from shardwise.verify.checks.answers import check_answer
from shardwise.verify.report import Fault, OpReport, Report, Waste
from shardwise.verify.runner import assert_verified, verify_ops

__all__ = [
    "Fault",
    "Mismatch",
    "OpReport",
    "Report",
    "Waste",
    "assemble",
    "assert_verified",
    "check_answer",
    "run_on_shards",
    "run_whole",
    "split",
    "verify_ops",
]
