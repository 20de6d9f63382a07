"""Follows the paths that a pending sum can take, to find a cheaper place to finish it.

Later is cheaper if the tensor has shrunk by then, or if other sums have joined it.
"""

from collections.abc import Container

from shardwise.graph.blocks import Block, TrainingNode

__all__: list[str] = []


def passing_terms(block: Block, node: TrainingNode, pending: Container[int]) -> list[int]:
    """The inputs whose pending sums can pass through a node together, to its first output."""
    inputs, operation = node.inputs, node.operation
    arriving = [
        at for at, alone in enumerate(node.has_one_reader) if alone and inputs[at] in pending
    ]
    if not arriving or any([block.values[value].is_read for value in node.outputs[1:]]):
        return []
    if operation.is_linear_in(tuple(range(len(inputs)))):
        return [inputs[at] for at in arriving]
    return [inputs[at] for at in arriving if operation.is_linear_in((at,))][:1]
