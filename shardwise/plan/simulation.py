"""Runs a plan on a simulated mesh, with the NumPy reference of each op."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from shardwise.errors import ShardingError, did_you_mean
from shardwise.graph.graph import map_slot, names_in
from shardwise.plan.accounting import by_tensor
from shardwise.plan.model import Compute, Move, Plan
from shardwise.resharding.simulation import perform
from shardwise.verify import assemble, run_on_shards, split
from shardwise.verify.reference import find_reference
from shardwise.verify.samples import Array, numpy_type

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
    for step, released in zip(plan.steps, plan.releases):
        if isinstance(step, Move):
            held[step.target] = perform(step.route.steps, held[step.source])
        elif step.result is None or find_reference(step.op) is None:
            held.update(_run_opaque(plan, step, held, opaque))
        else:
            held.update(_run(plan, step, held, seed))
        for name in released:
            del held[name]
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


def _run(
    plan: Plan, step: Compute, held: Mapping[str, list[Array]], seed: int
) -> dict[str, list[Array]]:
    assert step.result is not None
    inputs = {}
    for name, slot in step.inputs.items():
        if name in step.unread:
            inputs[name] = map_slot(
                lambda spec: split(
                    np.zeros(spec.shape, numpy_type(spec.dtype)), spec.replace(partial=())
                ),
                step.result.inputs[name],
            )
        else:
            inputs[name] = map_slot(held.__getitem__, slot)
    drawn = step.result.noise
    generator = np.random.default_rng([seed, crc32(step.node.encode())])
    noise = None if drawn is None else generator.random(drawn.shape)
    with np.errstate(all="ignore"):  # models count on log(0) and the like, as frameworks allow
        outputs = run_on_shards(plan.graph.op(step.op), step.result, inputs, noise)
    return by_tensor(step, outputs)


def _run_opaque(
    plan: Plan, step: Compute, held: Mapping[str, list[Array]], opaque: Opaque | None
) -> dict[str, list[Array]]:
    if opaque is None:
        raise ShardingError(
            f"simulate: {step.op} in {step.module or 'the model'} has no NumPy reference; "
            "give a function that runs it, as opaque="
        )
    inputs = {
        name: map_slot(lambda item: assemble(held[item], plan.specs[item]) if item else None, slot)
        for name, slot in step.inputs.items()
    }
    results = zip(names_in(step.outputs), opaque(step, inputs), strict=True)
    return {name: split(array, plan.specs[name]) for name, array in results if name}
