"""One traced call of a partitioned JAX function: what XLA is told of it, and of its gradient."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from shardwise.cuts import is_strided
from shardwise.engine import Op
from shardwise.engine.record.rule import FREE, WHOLE, factors_in
from shardwise.errors import ShardingError
from shardwise.exchange._common import is_even
from shardwise.mesh import Mesh
from shardwise.spec import LINEAR_KINDS, TensorSpec
from shardwise.targets.jax.device import Arrays, DeviceProgram
from shardwise.targets.jax.shardy import dims_of, shardy_rule
from shardwise.targets.strategy import (
    Strategy,
    check_outputs,
    choose,
    known_dtype,
    labels,
    must_run_whole,
    numbered_mesh,
    relabelled,
)

__all__: list[str] = []

Kernel = Callable[..., Any]
Dims = Mapping[str, Sequence[Sequence[str]]]  # by label, the mesh axes on each tensor axis


class Call:
    """Tensors go by label. `static` has the op's arguments, with a blank for each tensor."""

    def __init__(
        self, op: Op, kernel: Kernel, variant: Kernel | None, static: dict[str, Any], arrays: Arrays
    ) -> None:
        self._op, self._kernel, self._variant, self._static = op, kernel, variant, static
        types = {label: jax.typeof(x) for label, x in arrays.items()}
        self._inputs = {
            k: jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type)
            for k, t in types.items()
        }
        self._rule = op.describe(*self._arguments(numbered_mesh([1]), {}))
        # Under `jit`, the kernel keeps its constants, which `custom_partitioning` would refuse.
        self._whole = jax.jit(lambda arrays: kernel(self._values(arrays)))
        program, self._returned = jax.make_jaxpr(self._whole, return_shape=True)(self._inputs)
        if any(isinstance(constant, jax.core.Tracer) for constant in program.consts):
            raise ShardingError(
                f"{op.name}: the kernel uses a traced array that is not among its arguments, so "
                "the rule cannot shard it; declare it in the YAML, and pass it"
            )
        self._outputs = self._labelled(self._returned)
        check_outputs(op, self._rule, {label: x.shape for label, x in self._outputs.items()})

    def __call__(self, arrays: Arrays) -> Any:
        forward, backward = self._forward(), self._backward()

        def pull(arrays: Arrays, gradients: Arrays) -> tuple[dict[str, Any]]:
            return (dict.fromkeys(arrays) | backward(arrays, _inexact(gradients)),)

        function = jax.custom_vjp(lambda arrays: forward(arrays))
        function.defvjp(lambda arrays: (forward(arrays), arrays), pull)
        made = self._on_explicit_axes(function, arrays)
        named = [relabelled(name, value, made) for name, value in self._named(self._returned)]
        if len(named) == 1:
            return named[0]
        return getattr(self._returned, "_make", type(self._returned))(named)

    def _on_explicit_axes(self, function: Kernel, arrays: Arrays) -> Arrays:
        """Explicit axes are part of a type, so the outputs' must be told while tracing."""
        shardings = {label: jax.typeof(x).sharding for label, x in arrays.items()}
        meshes = [jax.sharding.get_abstract_mesh(), *(s.mesh for s in shardings.values())]
        theirs = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if theirs is None:
            return function(arrays)  # type: ignore[no-any-return]
        mesh = numbered_mesh(theirs.axis_sizes)
        ours = dict(zip(theirs.axis_names, mesh.names))
        dims = {
            label: [[ours[axis] for axis in jax.tree.leaves(entry)] for entry in s.spec.partitions]
            for label, s in shardings.items()
        }
        strategy = self._strategy(mesh, dims, {}, is_gradient=False)
        wanted = {label: _sharding(theirs, strategy.outputs.get(label)) for label in self._outputs}
        # A pending sum is resolved first: XLA has none between ops.
        arrays = {
            label: (
                jax.reshard(
                    x,
                    shardings[label].update(spec=PartitionSpec(*shardings[label].spec.partitions)),
                )
                if shardings[label].spec.unreduced
                else x
            )
            for label, x in arrays.items()
        }
        function = jax.sharding.auto_axes(function, axes=theirs.explicit_axes, out_sharding=wanted)
        return function(arrays)  # type: ignore[no-any-return]

    def _forward(self) -> Kernel:
        def partition(mesh: Any, operands: Any, results: Any) -> Any:
            program, inputs, outputs = self._program(mesh, operands[0], results, is_gradient=False)
            return mesh, program.forward, outputs, (inputs,)

        function = custom_partitioning(lambda arrays: self._labelled(self._whole(arrays)))
        operands, results = _shapes(self._inputs), _shapes(self._outputs, "-> ")
        rule = shardy_rule(self._rule.constraints, self._shardable(False), operands, results)
        function.def_partition(partition, decode_shardings=False, sharding_rule=rule)
        return function  # type: ignore[no-any-return]

    def _backward(self) -> Kernel:
        """From the inputs and the outputs' gradients to the inputs'. It needs no backward op."""
        sources, seeds = _inexact(self._inputs), _inexact(self._outputs)

        def whole(arrays: Arrays, gradients: Arrays) -> Any:
            def run(varied: Arrays) -> Arrays:
                return _inexact(self._labelled(self._whole(arrays | varied)))

            return jax.vjp(run, _inexact(arrays))[1](gradients)[0]

        def partition(mesh: Any, operands: Any, results: Any) -> Any:
            program, inputs, outputs = self._program(
                mesh, operands[0], operands[1], is_gradient=True
            )
            taken = inputs, {label: outputs[label] for label in seeds}
            return mesh, program.backward, {label: inputs[label] for label in sources}, taken

        function = custom_partitioning(whole)
        operands = _shapes(self._inputs) + _shapes(seeds, "-> ")
        rule = shardy_rule(
            self._rule.constraints, self._shardable(True), operands, _shapes(sources)
        )
        function.def_partition(partition, decode_shardings=False, sharding_rule=rule)
        return function  # type: ignore[no-any-return]

    def _program(
        self, theirs: Any, operands: Arrays, results: Arrays, *, is_gradient: bool
    ) -> tuple[DeviceProgram, dict[str, Any], dict[str, Any]]:
        """For the shardings that XLA proposes: what devices run, and on which shardings."""
        if theirs.empty:
            raise ShardingError(f"{self._op.name}: JAX has no mesh; give arrays a NamedSharding")
        mesh = numbered_mesh(theirs.axis_sizes)
        given, wanted = (
            {k: dims_of(x.sharding, x.ndim, theirs.devices, mesh) for k, x in side.items()}
            for side in (operands, results)
        )
        strategy = self._strategy(mesh, given, wanted, is_gradient=is_gradient)
        run = self._run
        program = DeviceProgram(
            strategy, dict(zip(mesh.names, theirs.axis_names)), run, self._outputs
        )
        held = {
            k: strategy.given[k] if k in strategy.unread else spec
            for k, spec in strategy.inputs.items()
        }
        inputs = {label: _sharding(theirs, spec) for label, spec in held.items()}
        outputs = {label: _sharding(theirs, strategy.outputs.get(label)) for label in self._outputs}
        return program, inputs, outputs

    def _strategy(self, mesh: Mesh, given: Dims, wanted: Dims, *, is_gradient: bool) -> Strategy:
        described = {output.name for output in self._rule.constraints.outputs}
        specs = {
            k: mesh.tensor(self._outputs[k].shape, wanted[k]) for k in wanted if k in described
        }
        allows = partial(_is_expressible, is_gradient=is_gradient)
        args = self._arguments(mesh, given)
        return choose(self._op, args, allows, variants=self._variant is not None, wanted=specs)

    def _shardable(self, is_gradient: bool) -> list[int]:
        constraints = self._rule.constraints
        if must_run_whole(self._op, self._rule):
            return []
        barred = factors_in(self._rule.local.noise or ())
        barred += () if self._variant else constraints.needs_variant
        return [
            at
            for at, factor in enumerate(constraints.factors)
            if at not in barred and factor.kind != WHOLE
            if not is_gradient or factor.kind in (FREE, *LINEAR_KINDS)
        ]

    def _arguments(self, mesh: Mesh, dims: Dims) -> list[Any]:
        specs = {
            label: mesh.tensor(x.shape, dims.get(label) or None, dtype=known_dtype(x.dtype))
            for label, x in self._inputs.items()
        }
        return list(self._values(specs).values())

    def _values(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {name: relabelled(name, value, tensors) for name, value in self._static.items()}

    def _run(
        self, shards: Arrays, attributes: Mapping[str, Any], keywords: Mapping[str, Any] | None
    ) -> Arrays:
        """The kernel on one device's shards, or with `keywords` the variant."""
        values = self._values(shards) | dict(attributes)
        if keywords is None or self._variant is None:
            return self._labelled(self._kernel(values))
        return self._labelled(self._variant(values, **keywords))

    def _labelled(self, returned: Any) -> Arrays:
        return labels(self._named(returned))

    def _named(self, returned: Any) -> list[tuple[str, Any]]:
        names = [output.name for output in self._op.schema.outputs]
        if len(names) == 1:
            return [(names[0], returned)]
        if not isinstance(returned, tuple | list) or len(returned) != len(names):
            raise ShardingError(f"{self._op.name}: the kernel must return ({', '.join(names)})")
        return list(zip(names, returned))


def _is_expressible(strategy: Strategy, is_gradient: bool) -> bool:
    """XLA pads an uneven shard with anything, which a kernel would take for data."""
    specs = [*strategy.moving(), *(strategy.inputs[label] for label in strategy.unread)]
    for spec in specs:
        if any(
            is_strided(cuts) or not is_even(spec, at) for at, cuts in enumerate(spec.cuts) if cuts
        ):
            return False
    if strategy.result.exchanges:  # devices in different branches would wait for each other
        first, last = (
            strategy.local(at)._replace(parameters={}) for at in (0, strategy.mesh.size - 1)
        )
        if first != last:
            return False
    kinds = {kind for spec in strategy.outputs.values() for kind in spec.partial.values()}
    return not is_gradient or kinds <= LINEAR_KINDS


def _sharding(theirs: Any, spec: TensorSpec | None) -> NamedSharding:
    """Without the pending reductions, which are resolved before XLA sees the tensor."""
    if spec is None or spec.shape is None:
        return NamedSharding(theirs, PartitionSpec())
    names = dict(zip(spec.mesh.names, theirs.axis_names))
    entries = [tuple(names[axis] for axis in axes) or None for axes in spec.dims]
    return NamedSharding(theirs, PartitionSpec(*entries))


def _shapes(arrays: Arrays, prefix: str = "") -> list[tuple[str, Sequence[int]]]:
    """In the order in which JAX flattens a dict."""
    return [(prefix + label, arrays[label].shape) for label in sorted(arrays)]


def _inexact(arrays: Arrays) -> Arrays:
    """Those that have gradients."""
    return {label: x for label, x in arrays.items() if jnp.issubdtype(x.dtype, jnp.inexact)}
