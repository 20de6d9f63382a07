"""What a plan sends and holds, and what is wrong with it."""

from typing import NamedTuple

from shardwise.plan.steps import Phase

__all__ = ["Collective", "CollectiveTotal", "Evaluation", "Memory", "PlanWarning"]


class Collective(NamedTuple):
    """One exchange between devices."""

    kind: str  # "all_reduce", "all_gather", "reduce_scatter" or "all_to_all"
    phase: Phase
    module: str
    mesh_axes: tuple[str, ...]
    bytes: int  # per device, as `shardwise.reshard` counts them
    seconds: float
    tensor: str  # the tensor that it makes, or that its op does
    step: int  # an index into `Plan.steps`
    # "activation", "parameter", either with "_gradient", or "routing": counts of experts' tokens
    payload: str


class CollectiveTotal(NamedTuple):
    """All the collectives of a step that agree in the first four fields."""

    kind: str
    phase: Phase
    mesh_axes: tuple[str, ...]
    payload: str
    calls: int
    bytes: int
    seconds: float


class Memory(NamedTuple):
    """Bytes on the fullest device."""

    parameters: int
    buffers: int
    gradients: int
    optimizer: int
    activations: int  # their peak, with gathered parameters and gradients in flight
    peak: int  # the highest of `timeline`
    timeline: tuple[int, ...]  # everything that is held during each step


class Evaluation(NamedTuple):
    """The figures of the plan that a mesh and a layout would give."""

    collectives: tuple[CollectiveTotal, ...]
    memory: Memory  # with an empty timeline

    @property
    def seconds(self) -> float:
        """The time of all collectives, one after another."""
        return sum(total.seconds for total in self.collectives)


class PlanWarning(NamedTuple):
    """Waste, or something that the plan could not do."""

    kind: str  # "no_rule", "gathered_output", "replicated_parameter", "indivisible", ...
    message: str
    module: str
    tensor: str
    bytes: int
    op: str = ""
