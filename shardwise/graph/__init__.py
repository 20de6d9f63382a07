"""A model as a graph of op calls, free of any mesh and of any framework."""

from shardwise.graph.graph import Graph
from shardwise.graph.nodes import Node, Value
from shardwise.graph.training import SymbolicGraph, TrainingGraph

__all__ = ["Graph", "Node", "SymbolicGraph", "TrainingGraph", "Value"]
