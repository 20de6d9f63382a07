"""Runs a plan on a simulated mesh, with the NumPy reference of each op."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from shardwise.errors import ShardingError, did_you_mean
from shardwise.graph.nodes import map_slot, names_in
from shardwise.plan.interpreter import Interpreter
from shardwise.plan.plan import Plan
from shardwise.plan.steps import Compute, Move, by_tensor
from shardwise.sim import assemble, perform, run_on_shards, split
from shardwise.sim.arrays import Array, numpy_type
from shardwise.sim.ops import has_reference
from shardwise.spec import TensorSpec

__all__ = ["Outcome", "simulate"]

# Runs a step that has no reference: from its whole inputs by argument, to its list of outputs.
Opaque = Callable[[Compute, Mapping[str, Any]], Sequence[Any]]


class Outcome(NamedTuple):
    """Whole arrays, put together from the devices' shards. Floating ones are float64."""

    outputs: dict[str, Array]  # by label
    gradients: dict[str, Array]  # by trainable value
    updates: dict[str, Array]  # by buffer


def simulate(
    plan: Plan,
    arrays: Mapping[str, ArrayLike],
    output_grads: Mapping[str, ArrayLike] | None = None,
    *,
    opaque: Opaque | None = None,
    seed: int = 0,
) -> Outcome:
    """Run every step on every device, each holding only its shards.

    `arrays` has the whole inputs, parameters and buffers by name. `output_grads` is by label, and
    ones where left out. Random ops draw from `seed`, and draw the same on any mesh.
    """
    held = _given(plan, arrays, output_grads or {})
    interpreter, backend = Interpreter(plan), _NumPyBackend(plan, opaque, seed)
    interpreter.forward(backend, held)
    interpreter.backward(backend, held)
    outputs, gradients, updates = (
        {key: assemble(held[name], plan.specs[name]) for key, name in names.items()}
        for names in (plan.outputs, plan.gradients, plan.updates)
    )
    return Outcome(outputs, gradients, updates)


def _given(
    plan: Plan, arrays: Mapping[str, ArrayLike], output_grads: Mapping[str, ArrayLike]
) -> dict[str, list[Array]]:
    graph = plan.graph
    sources = [value for value in graph.values.values() if value.role != "activation"]
    given = {value.name: value.data for value in sources if value.data is not None}
    given |= {graph.aliases.get(name, name): array for name, array in arrays.items()}
    for value in sources:
        if value.name not in given:
            hint = did_you_mean(value.name, arrays.keys() - graph.values.keys())
            raise ShardingError(f"simulate: there is no array for {value.name!r}.{hint}")
    for label in output_grads:
        if label not in plan.seeds:
            raise ShardingError(
                f"simulate: the plan takes no gradient for {label!r}, only for {list(plan.seeds)}"
            )
    whole = {value.name: given[value.name] for value in sources}
    for label, name in plan.seeds.items():
        whole[name] = output_grads.get(label, np.ones(plan.specs[name].shape))
    held = {}
    for name, array in whole.items():
        spec = plan.specs[name]
        try:
            held[name] = split(np.asarray(array, numpy_type(spec.dtype)), spec)
        except ShardingError as error:
            raise ShardingError(f"simulate: {name}: {error}") from None
    return held


class _NumPyBackend:
    """A tensor is the list of every device's shard."""

    def __init__(self, plan: Plan, opaque: Opaque | None, seed: int) -> None:
        self._plan, self._opaque, self._seed = plan, opaque, seed

    def move(self, step: Move, source: list[Array]) -> list[Array]:
        return perform(step.route.steps, source)

    def compute(self, step: Compute, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        assert step.result is not None
        op = self._plan.graph.op(step.op)
        if not has_reference(op):
            return self.opaque(step, inputs)
        unread = {name: map_slot(_zeros, step.result.inputs[name]) for name in step.unread}
        drawn = step.result.noise
        generator = np.random.default_rng([self._seed, crc32(step.node.encode())])
        noise = None if drawn is None else generator.random(drawn.shape)
        with np.errstate(all="ignore"):  # models count on log(0) and the like, as frameworks allow
            return run_on_shards(op, step.result, {**inputs, **unread}, noise)

    def opaque(self, step: Compute, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._opaque is None:
            raise ShardingError(
                f"simulate: {step.op} in {step.module or 'the model'} has no NumPy reference; "
                "give a function that runs it, as opaque="
            )
        specs = self._plan.specs
        unread = filter(None, names_in({key: step.inputs[key] for key in step.unread}))
        held = {name: _zeros(specs[name]) for name in unread}
        held |= by_tensor({key: step.inputs[key] for key in inputs}, inputs)
        whole = {
            argument: map_slot(
                lambda name: assemble(held[name], specs[name]) if name else None, slot
            )
            for argument, slot in step.inputs.items()
        }
        results = dict(zip(names_in(step.outputs), self._opaque(step, whole), strict=True))
        return {
            output: map_slot(lambda name: split(results[name], specs[name]) if name else None, slot)
            for output, slot in step.outputs.items()
        }


def _zeros(spec: TensorSpec) -> list[Array]:
    """What stands in for a tensor of which only the shape counts."""
    return split(np.zeros(spec.shape, numpy_type(spec.dtype)), spec.replace(partial=()))
