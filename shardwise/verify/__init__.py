"""Checks sharding rules by computation, on a simulated mesh. It needs NumPy.

References are declared with `shardwise.verify.reference`.
"""

from shardwise.verify.answers import check_answer
from shardwise.verify.compare import Mismatch
from shardwise.verify.report import Fault, OpReport, Report, Waste
from shardwise.verify.runner import assert_verified, verify_ops
from shardwise.verify.shards import assemble, split
from shardwise.verify.simulate import run_on_shards, run_whole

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
