"""Plans a whole model: how each tensor is sharded, what is communicated, and what is held."""

from shardwise.graph import Graph, Node, TrainingGraph, Value
from shardwise.plan import _moved  # noqa: F401
from shardwise.plan.figures import Collective, CollectiveTotal, Evaluation, Memory, PlanWarning
from shardwise.plan.layout import Layout
from shardwise.plan.plan import Plan
from shardwise.plan.planner import Planner, make_plan
from shardwise.plan.steps import Compute, Move

__all__ = [
    "Collective",
    "CollectiveTotal",
    "Compute",
    "Evaluation",
    "Graph",
    "Layout",
    "Memory",
    "Move",
    "Node",
    "Plan",
    "PlanWarning",
    "Planner",
    "TrainingGraph",
    "Value",
    "make_plan",
]
