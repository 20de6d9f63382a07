"""The one program that every JAX device runs for a strategy, and its transpose."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from shardwise.engine import LocalCall
from shardwise.errors import ShardingError
from shardwise.targets.strategy import Strategy, axes_in_use

__all__: list[str] = []

Arrays = dict[str, Any]  # by label
# From shards, the attributes that differ, and the keywords of the variant if it is to run.
Run = Callable[[Arrays, Mapping[str, Any], Mapping[str, Any] | None], Arrays]

_COLLECTIVES: dict[str, Callable[..., Any]] = {
    "sum": lax.psum,
    "avg": lax.pmean,
    "max": lax.pmax,
    "min": lax.pmin,
    "any": lax.pmax,
    "all": lax.pmin,
    "prod": lambda part, axes: lax.all_gather(part, axes).prod(0),
}


class DeviceProgram:
    """`names` has JAX's name for each mesh axis, and `whole` the outputs' shapes and dtypes."""

    def __init__(
        self, strategy: Strategy, names: Mapping[str, Any], run: Run, whole: Arrays
    ) -> None:
        self._strategy, self._names, self._run, self._whole = strategy, names, run, whole
        used = {axis for spec in strategy.moving() for axis in axes_in_use(spec)}
        self._axes = [axis for axis in strategy.mesh.names if axis in used]
        first = dict.fromkeys(strategy.mesh.names, 0)
        places = product(*(range(strategy.mesh.axis_size(axis)) for axis in self._axes))
        self._calls = [strategy.local(first | dict(zip(self._axes, at))) for at in places]

    def forward(self, shards: Arrays) -> Arrays:
        for label in self._strategy.addends:
            shards[label] = self._on_first(self._strategy.counted_once(label), shards[label])
        made = self._parts(shards)
        for label, kind, axes in self._pending(made):
            made[label] = self._reduced(made[label], kind, axes)
        return made

    def backward(self, shards: Arrays, gradients: Arrays) -> Arrays:
        """Each part of each output is seeded on one device, and what inputs share is summed."""
        strategy = self._strategy

        def run(varied: Arrays) -> Arrays:
            made = self._parts(shards | varied)
            return {label: made[label] for label in gradients}

        for label, gradient in gradients.items():
            spec = strategy.outputs.get(label)
            own = axes_in_use(spec) if spec and spec.shape is not None else set()
            gradients[label] = self._on_first([a for a in self._axes if a not in own], gradient)
        for label, kind, axes in self._pending(gradients):
            if kind == "avg":
                gradients[label] /= lax.axis_size(self._theirs(axes))
        varied = {k: x for k, x in shards.items() if jnp.issubdtype(x.dtype, jnp.inexact)}
        found: Arrays = jax.vjp(run, varied)[1](gradients)[0]
        for label in found.keys() - strategy.unread:
            # Every device along a sum has the whole gradient of what is added to it.
            own = {*axes_in_use(strategy.arriving(label)), *strategy.counted_once(label)}
            found[label] = self._reduced(
                found[label], "sum", [a for a in self._axes if a not in own]
            )
        return found

    def _parts(self, shards: Arrays) -> Arrays:
        """The outputs before any reduction. Each set of static values has a branch."""
        calls, keywords = self._calls, None
        if calls[0].variant:
            keywords = {
                name: self._own([c.parameters[name] for c in calls]) for name in calls[0].parameters
            }
        statics = [call._replace(parameters={}) for call in calls]
        distinct = [call for at, call in enumerate(statics) if statics.index(call) == at]
        branches = [partial(self._branch, call, keywords) for call in distinct]
        if len(branches) == 1:
            return branches[0](shards)
        return lax.switch(self._own([*map(distinct.index, statics)]), branches, shards)  # type: ignore[no-any-return]

    def _branch(
        self, call: LocalCall, keywords: Mapping[str, Any] | None, shards: Arrays
    ) -> Arrays:
        strategy = self._strategy
        shards = shards | {
            k: jnp.zeros(shape, shards[k].dtype) for k, shape in call.stand_ins.items()
        }
        shards |= {label: shards[label][index] for label, index in call.slices.items()}
        if keywords is not None:
            keywords = {**keywords, **strategy.exchanging(self._reduced)}
        made = self._run(shards, call.attributes, keywords)
        for label, whole in self._whole.items():
            spec, part = strategy.outputs.get(label), jnp.asarray(made[label], whole.dtype)
            shape = whole.shape
            if spec and spec.shape is not None:
                shape = spec.replace(shape=shape).local_shape()
            if label in call.pads:
                part = jnp.zeros(shape, whole.dtype).at[call.pads[label]].set(part)
            if part.shape != shape:
                raise ShardingError(
                    f"{strategy.op.name}: a shard of {label} has the shape {list(part.shape)}, "
                    f"where its rule promises {list(shape)}; correct the spmd_rule or the kernel"
                )
            made[label] = part
        return made

    def _pending(self, outputs: Collection[str]) -> list[tuple[str, str, list[str]]]:
        """Each output's reductions, in order. Neighbours of one kind are one collective."""
        found: list[tuple[str, str, list[str]]] = []
        for label, spec in self._strategy.outputs.items():
            for axis, kind in spec.partial.items() if label in outputs else ():
                if not found or found[-1][:2] != (label, kind):
                    found.append((label, kind, []))
                found[-1][2].append(axis)
        return found

    def _reduced(self, part: Any, kind: str, axes: Sequence[str]) -> Any:
        return _COLLECTIVES[kind](part, self._theirs(axes)).astype(part.dtype) if axes else part

    def _on_first(self, axes: Sequence[str], x: Any) -> Any:
        """Zeros, but on the first device along these axes."""
        return (
            jnp.where(lax.axis_index(self._theirs(axes)) == 0, x, jnp.zeros_like(x)) if axes else x
        )

    def _own(self, values: list[Any]) -> Any:
        """Of a value per device, this one's. It is traced only if they differ."""
        if all(value == values[0] for value in values):
            return values[0]
        return jnp.asarray(values)[lax.axis_index(self._theirs(self._axes))]

    def _theirs(self, axes: Sequence[str]) -> tuple[Any, ...]:
        return tuple(self._names[axis] for axis in axes)
