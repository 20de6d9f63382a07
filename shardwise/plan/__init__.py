"""Plans a whole model: how each tensor is sharded, what is communicated, and what is held."""

from shardwise.graph import Graph, Node, Value
from shardwise.plan import _moved  # noqa: F401
from shardwise.plan.layout import Layout
from shardwise.plan.model import Collective, Compute, Memory, Move, Plan, PlanWarning
from shardwise.plan.planner import make_plan

__all__ = [
    "Collective",
    "Compute",
    "Graph",
    "Layout",
    "Memory",
    "Move",
    "Node",
    "Plan",
    "PlanWarning",
    "Value",
    "make_plan",
]
