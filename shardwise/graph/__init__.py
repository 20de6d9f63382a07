"""A model as a graph of op calls, free of any mesh and of any framework."""

from shardwise.graph.graph import Graph, Node, Value

__all__ = ["Graph", "Node", "Value"]
