"""Plans a whole model: how each tensor is sharded, what is communicated, and what is held."""

from shardwise.plan.graph import Graph, Node, Value
from shardwise.plan.model import Collective, Compute, Memory, Move, Plan, PlanWarning

__all__ = [
    "Collective",
    "Compute",
    "Graph",
    "Memory",
    "Move",
    "Node",
    "Plan",
    "PlanWarning",
    "Value",
]
