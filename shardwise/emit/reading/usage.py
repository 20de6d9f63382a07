"""What each mesh axis does in a plan, whatever the axis and the layout are called."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, TypeVar

from shardwise.cost.timeline import PIPELINE_AXIS
from shardwise.cuts import Cuts, is_strided
from shardwise.graph.nodes import Value, names_in
from shardwise.plan import Plan
from shardwise.plan.steps import Compute, Move, reads
from shardwise.spec import TensorSpec

__all__: list[str] = []

Axes = tuple[str, ...]
_T = TypeVar("_T")
# Each op's arguments for the activation and the weight, and its attribute that transposes that.
_PRODUCTS = {
    "matmul": ("x", "y", "transpose_y"),
    "linear_v2": ("input", "weight", "transpose_weight"),
}


class Linear(NamedTuple):
    """An activation times a parameter."""

    step: Compute
    parameter: str
    input: str
    weight: TensorSpec  # as the product reads it
    output_axis: int  # of the weight: 0 in an nn.Linear


class Usage:
    """Mesh axes of size 1 do nothing, and are left out. All others are in the mesh's order."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.graph = plan, plan.graph
        forward = [step for step in plan.steps if step.phase == "forward"]
        self.forward = forward
        self.computes = [step for step in forward if isinstance(step, Compute)]
        self.moves = [step for step in forward if isinstance(step, Move)]
        self.parameters = self.given("parameter")
        self.linears = list(self._linears())
        self.experts_steps = [step for step in self.computes if step.op == "experts"]
        self._read: dict[object, Any] = {}

        inputs = [spec.dims for spec in self.given("input").values() if spec.ndim]
        stacks = [plan.specs[str(step.inputs["up"])].dims for step in self.experts_steps]
        self.batch = self._ordered(dims[0] for dims in inputs)
        self.experts = self._ordered(dims[0] for dims in stacks)
        self.within_experts = self._ordered(own for dims in stacks for own in dims[1:])
        tables = [plan.specs[str(s.inputs["weight"])] for s in self.computes if s.op == "embedding"]
        weights = [*tables, *[each.weight for each in self.linears]]
        on_weights = self._ordered(own for spec in weights for own in spec.dims)
        self.tensor = _without(self._ordered([on_weights, self.within_experts]), self.batch)
        on_sequence = self._ordered(dims[1] for dims in inputs if len(dims) > 1)
        self.context = _without(on_sequence, self.tensor + self.batch)
        self.data = self._ordered([self.batch, self.context])
        self.used = self._ordered(own for spec in {*plan.specs.values()} for own in spec.dims)
        # The planner leaves a pipeline to the estimate, so its axis is one that nothing is on.
        is_pipelined = PIPELINE_AXIS not in self.used
        self.pipeline = self._ordered([(PIPELINE_AXIS,) * is_pipelined])

    def given(self, role: str) -> dict[str, TensorSpec]:
        specs, values = self.plan.specs, self.graph.values.items()
        return {name: specs[name] for name, value in values if value.role == role and name in specs}

    def value(self, tensor: str) -> Value | None:
        """The graph's value of which this tensor is a copy."""
        return self.graph.values.get(tensor.partition("#")[0])

    def parameter(self, tensor: object) -> str | None:
        value = self.value(tensor) if isinstance(tensor, str) else None
        return value.name if value and value.role == "parameter" else None

    def read(self, reader: Callable[["Usage"], _T]) -> _T:
        """What the reader finds, which is remembered."""
        if reader not in self._read:
            self._read[reader] = reader(self)
        found: _T = self._read[reader]
        return found

    def downstream(self, tensors: Iterable[str]) -> set[str]:
        """These, and all that the forward phase makes of them."""
        found = set(tensors)
        for step in self.forward:
            if not found.isdisjoint(reads(step)):
                found.update([step.target] if isinstance(step, Move) else names_in(step.outputs))
        return found

    @cached_property
    def config(self) -> dict[str, Any]:
        """That of a Hugging Face model, or else empty."""
        config = self.graph.metadata.get("config")
        return config if isinstance(config, dict) else {}

    @cached_property
    def expert_parameters(self) -> set[str]:
        tensors = [name for step in self.experts_steps for name in names_in(step.inputs)]
        return set(filter(None, map(self.parameter, tensors)))

    @cached_property
    def storage(self) -> Axes:
        """The data axes on which parameters other than experts are stored in shards."""
        dense = [s for name, s in self.parameters.items() if name not in self.expert_parameters]
        on = self._ordered(own for spec in dense for own in spec.dims)
        return tuple([axis for axis in on if axis in self.data])

    @cached_property
    def is_striped(self) -> bool:
        return any(is_strided(cuts) for spec in self.given("input").values() for cuts in spec.cuts)

    @cached_property
    def uneven_heads(self) -> list[str]:
        """The commonest reason for a plan to gather inside attention."""
        size = prod([self.plan.mesh.axes[axis] for axis in self.tensor])
        keys = "n_head", "num_attention_heads", "num_key_value_heads"
        return [
            f"{key} of {count} on {size} devices: take a size of {' and '.join(self.tensor)} that "
            "divides it"
            for key in keys
            if isinstance(count := self.config.get(key), int) and count % size
        ]

    @cached_property
    def data_obstacles(self) -> list[str]:
        """Where the plan differs from data parallelism as trainers have it: alike in all layers."""
        found, specs = [], self.plan.specs
        for axis in _without(self.used, self.data + self.tensor):
            name = next(name for name, spec in specs.items() if axes_on(spec, (axis,)))
            found.append(
                f"{name} as {specs[name]}: {axis} shards neither the inputs nor a layer's weight"
            )
        for name, spec in self.given("input").items():
            if any(axis not in self.tensor for own in spec.dims[2:] for axis in own):
                found.append(f"the input {name} as {spec}: only examples and tokens are sharded")
        if self.storage and (whole := _without(self.context, self.storage)):
            found.append(f"parameters stored in shards, but not on {' and '.join(whole)}")
        from_inputs = self.downstream(self.given("input"))
        for move in self.moves:
            source, target = specs[move.source], specs[move.target]
            is_gathered = {*axes_on(source, self.batch)} - {*axes_on(target, self.batch)}
            if is_gathered and move.source in from_inputs:
                found.append(
                    f"{move.module or 'the model'} moving {source} to {target}: a device sees "
                    "only its own examples"
                )
        for each in self.linears:
            spec = specs[each.input]
            if each.input in from_inputs and axes_on(spec, self.data, -1) != self.data:
                found.append(
                    f"{each.step.module} reading {spec}: every layer takes its part of the data, "
                    f"on {' and '.join(self.data)}"
                )
        for name, spec in self.parameters.items():
            is_expert = name in self.expert_parameters
            own = _without(axes_on(spec, self.data), self.experts if is_expert else ())
            wanted = _without(self.storage, self.experts if is_expert else ())
            # The planner stores neither a scalar nor an axis in strides in smaller shards.
            if own != wanted and not all(map(is_strided, spec.cuts)):
                found.append(
                    f"{name} as {spec}, while other parameters are stored in shards on "
                    f"{' and '.join(self.storage) or 'no axis'}: all are stored alike"
                )
        for step in self.experts_steps:
            spec = specs[str(step.inputs["up"])]
            if (axes_on(spec, self.experts, 1), axes_on(spec, self.within_experts)) != (
                self.experts,
                self.within_experts,
            ):
                found.append(f"{step.module} as {spec}: all layers' experts are sharded alike")
        return found

    def _linears(self) -> Iterator[Linear]:
        for step in self.computes:
            if step.op in _PRODUCTS and step.result is not None:
                x, weight, transposes = _PRODUCTS[step.op]
                name = self.parameter(step.inputs[weight])
                if name and (spec := self.plan.specs[str(step.inputs[weight])]).ndim == 2:
                    axis = 0 if step.attributes[transposes] else 1
                    yield Linear(step, name, str(step.inputs[x]), spec, axis)

    def _ordered(self, groups: Iterable[Axes]) -> Axes:
        found = {axis for group in groups for axis in group}
        return tuple([a for a, size in self.plan.mesh.axes.items() if size > 1 and a in found])


def axes_on(spec: TensorSpec, axes: Axes, end: int | None = None) -> Axes:
    """Those of these mesh axes that shard the tensor, or its axes before `end`."""
    return tuple([axis for axis in axes if any(axis in own for own in spec.dims[:end])])


def place_of(spec: TensorSpec, axis: str) -> tuple[int, int] | None:
    """The tensor axis that a mesh axis shards, and in how many blocks."""
    for at, cuts in enumerate(spec.cuts):
        if axis in cuts:
            return at, _blocks(cuts[: cuts.index(axis)])
    return None


def _blocks(cuts: Cuts) -> int:
    return prod([cut for cut in cuts if isinstance(cut, int)])


def _without(axes: Axes, others: Axes) -> Axes:
    return tuple([axis for axis in axes if axis not in others])
