"""The cheapest way from one layout of a tensor to another.

`shardwise.sim.perform` performs the steps on NumPy arrays.
"""

from shardwise.moved import redirect
from shardwise.resharding.cost import Link
from shardwise.resharding.search import reshard
from shardwise.resharding.steps import Resharding, Step, StepKind, make_step

__all__ = ["Link", "Resharding", "Step", "StepKind", "make_step", "reshard"]

redirect({"resharding.simulation": "sim.collectives"})
