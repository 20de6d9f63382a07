"""Another import path of a plan and its parts."""

from shardwise.plan.figures import Collective, Memory, PlanWarning
from shardwise.plan.plan import Plan
from shardwise.plan.steps import Compute, Move
from shardwise.plan.steps import PlanStep as Step

__all__ = ["Collective", "Compute", "Memory", "Move", "Plan", "PlanWarning", "Step"]
