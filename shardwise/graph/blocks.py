"""The parts of a training graph. A block numbers its values, so that one serves many layers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from shardwise.graph.nodes import Node, ValueRole
from shardwise.graph.operation import TensorType

__all__: list[str] = []

NodeRole = Literal[
    "forward",
    "output",  # hands its input to the caller, as `label`
    "update",  # its first input replaces its second, the buffer `label`
    "seed",  # the caller gives the gradient of the output `label`
    "gradient",  # adds a term to each of its outputs; a gradient with no term is zero
    "optimizer",  # reads a parameter's whole gradient, then the parameter and its state
    "input_gradient",  # hands an input's whole gradient to the caller
]
AddedRole = Literal["gradient", "optimizer_state"]


class TrainingValue(NamedTuple):
    type: TensorType
    role: ValueRole | AddedRole
    trainable: bool = False
    of: int = -1  # the value that a gradient or a piece of optimizer state belongs to
    # The next three are about the whole graph, and not only the block.
    is_read: bool = False  # in either phase
    feeds_layer: bool = False  # whether a node with a parameter depends on it
    feeds_unruled: bool = False  # whether an op with no rule does, with no layer in between


class TrainingNode(NamedTuple):
    role: NodeRole
    inputs: tuple[int, ...]  # positions in `Block.values`
    outputs: tuple[Any, ...] = ()  # likewise, but None for a gradient that nothing needs
    operation: Any = None  # the `Operation` of a forward or gradient node
    origin: int = -1  # the position in `Instance.nodes` of the node that it runs or differentiates
    label: str = ""
    # Of a gradient node: the position of its node in `Block.forward`, and for each input, that of
    # the matching tensor among that node's inputs and then outputs.
    forward: int = -1
    mirrors: tuple[int, ...] = ()
    # Also of a gradient node: each input that is a gradient, with the value that it belongs to,
    # and the value that each output belongs to.
    incoming: tuple[tuple[int, int], ...] = ()
    outgoing: tuple[Any, ...] = ()
    is_parameter: tuple[bool, ...] = ()  # for each input
    has_one_reader: tuple[bool, ...] = ()  # for each input of a forward node
    stops_gradient: bool = False  # whether a gradient would pass, but the op has none


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """A stretch of the forward phase, with its part of the backward phase."""

    values: tuple[TrainingValue, ...]  # those of `Instance.names`, and then gradients and state
    ports: tuple[int, ...]  # the values that other blocks use too
    sources: tuple[int, ...]  # the inputs and state that no earlier block uses
    forward: tuple[TrainingNode, ...]
    results: tuple[TrainingNode, ...] = ()  # outputs and updates; only the last block has any
    backward: tuple[TrainingNode, ...] = ()

    @cached_property
    def hands_on_views(self) -> bool:
        """Whether memory may pass right through, from one neighbour to another, as a view."""
        gradients = [at for at, value in enumerate(self.values) if value.of in self.ports]
        shared = {*self.ports, *gradients}
        foreign = shared.difference(*[node.outputs for node in self.forward])
        for node in self.forward + self.backward:
            is_view = node.operation and node.operation.is_view
            if is_view and node.inputs[node.operation.reads.index(True)] in foreign:
                if node.outputs[0] in shared:
                    return True
                foreign.add(node.outputs[0])
        return False

    @cached_property
    def destinations(self) -> dict[int, int]:
        """The values that rows are routed to, such as experts' weights, each with that axis.

        Those that they are made from count too, as by a cast or a dequantization.
        """
        found: dict[int, int] = {}
        for node in reversed(self.forward):
            rule = node.operation.rule
            if not rule or not (rule.constraints.routed or node.outputs[0] in found):
                continue
            routed, made = rule.constraints.routed, rule.constraints.outputs[0]
            factor = routed[1] if routed else made.axes[found[node.outputs[0]]]
            pairs = zip(node.inputs, rule.constraints.inputs)
            found |= {at: own.axes.index(factor) for at, own in pairs if factor in own.axes}
        return found

    @cached_property
    def dequantized(self) -> dict[int, int]:
        """The weights that are not kept for the backward phase, with the nodes that make them."""
        return {
            node.outputs[0]: position
            for position, node in enumerate(self.forward)
            if node.operation.name == "dequantize" and node.is_parameter[0]
            if node.outputs[0] not in self.ports
        }

    def __repr__(self) -> str:
        return f"<Block: {len(self.forward)} forward and {len(self.backward)} backward nodes>"


class Instance(NamedTuple):
    """One use of a block: the graph's nodes and values that its numbers stand for."""

    nodes: tuple[Node, ...]
    names: tuple[str, ...]
    ports: tuple[str, ...]
