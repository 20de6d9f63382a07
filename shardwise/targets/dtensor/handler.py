"""Runs PyTorch operators on DTensors, by our rules.

`register_sharding` takes the choices for one mesh axis, so it cannot see that two axes together
cut through a block, and it always runs the plain operator. An op handler has neither limit.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config as autograd_config
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

from shardwise.engine import Op, roles_of
from shardwise.errors import ShardingError, did_you_mean
from shardwise.exchange.torch_operator import Operator
from shardwise.memo import Memo
from shardwise.targets.dtensor.layout import strategy_for
from shardwise.targets.dtensor.rank import RankCall
from shardwise.targets.strategy import Strategy, check_outputs, labels, relabelled

__all__: list[str] = []

_dispatcher = DTensor._op_dispatcher


def register(ops: Iterable[Op], variants: Mapping[str, Callable[..., Any]] | None = None) -> None:
    """Have DTensor shard each op's `torch_op` by its rule: all of them, or on an error none.

    `variants` has, by op name, the kernel to run where the rule asks for its variant.
    """
    by_name, variants = {op.name: op for op in ops}, variants or {}
    for name in variants:
        if name not in by_name:
            hint = did_you_mean(name, by_name)
            raise ShardingError(f"variants has {name!r}, which is no op with a torch_op.{hint}")
    handlers = [_Handler(op, variants.get(name)) for name, op in by_name.items()]
    _dispatcher._custom_op_handlers.update({each.operator.overload: each for each in handlers})
    # This cache's key has neither the rank nor the rules, so it would hand one rank the graph that
    # another traced. Inductor's own cache is keyed by the graph itself, and stays on.
    autograd_config.enable_autograd_cache = autograd_config.enable_remote_autograd_cache = False


class _Handler:
    """DTensor calls it below autograd, in place of its own propagation."""

    def __init__(self, op: Op, variant: Callable[..., Any] | None) -> None:
        self.op, self.operator, self._variant = op, Operator(op.schema), variant
        # Arguments go by the YAML's names, and those that it leaves out by a name it cannot have.
        theirs = [parameter.name for parameter in self.operator.parameters]
        ours = [argument.name for argument in op.schema.args]
        self._names = ours + [f".{name}" for name in theirs[len(ours) :]]
        self._our_name = dict(zip(theirs, self._names))
        self._their_name = dict(zip(self._names, theirs))
        self._defaults = {n: p.default_value for n, p in zip(self._names, self.operator.parameters)}
        self._wrapped = set(compress(ours, self.operator.is_wrapped))
        roles = roles_of(op.schema)[0] if op.forward else ()
        self._gradients = {name for name, role in zip(ours, roles) if role.kind == "output_grad"}
        self._calls: Memo[RankCall] = Memo(1 << 10)

    def __call__(self, overload: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        passed = dict(zip(self._names, args)) | {self._our_name[k]: v for k, v in kwargs.items()}
        tensors = {k: x for k, x in labels(passed.items()).items() if isinstance(x, Tensor)}
        first = next(x for x in tensors.values() if isinstance(x, DTensor))
        mesh = first.device_mesh
        specs = {label: self._spec(label, x, mesh) for label, x in tensors.items()}
        described = {name: relabelled(name, value, specs) for name, value in passed.items()}
        # Traced sizes may be symbols, which have no hash. Equal meshes may be of different groups.
        key = None if _are_we_tracing() else (id(mesh), *map(_hashable, described.items()))
        if (call := self._calls.get(key)) is None:
            call = self._planned(described, specs, mesh)
            if key:
                self._calls.keep(key, call)
        shards = {k: x._local_tensor if isinstance(x, DTensor) else x for k, x in tensors.items()}
        outputs = call(shards, lambda shards: self._run(call, passed, shards), first.device)
        returned = outputs[0] if len(outputs) == 1 else tuple(outputs) or None
        if overload.is_view:
            return return_and_correct_aliasing(overload, args, kwargs, returned)
        return returned

    def _spec(self, label: str, x: Tensor, mesh: Any) -> DTensorSpec:
        if isinstance(x, DTensor):
            return x._spec
        # Autograd makes a plain tensor of zeros for the gradient of an output that was not used.
        if label.partition("[")[0] in self._gradients:
            meta = TensorMeta(x.shape, x.stride(), x.dtype)
            return DTensorSpec(mesh, (Replicate(),) * mesh.ndim, meta)
        return _dispatcher._try_replicate_spec_for_scalar_tensor(self.operator.overload, x, mesh)

    def _planned(
        self, described: dict[str, Any], specs: dict[str, DTensorSpec], mesh: Any
    ) -> RankCall:
        for label, spec in specs.items():
            if spec.mesh != mesh:
                raise ShardingError(
                    f"{self.op.name}: {label} is on {spec.mesh}, but another tensor on {mesh}; "
                    "all tensors of a call must be on one mesh"
                )
        propagator = _dispatcher.sharding_propagator
        fake = OpSchema(self.operator.overload, (), self._keywords(described))
        metas = self._named(propagator._propagate_tensor_meta_non_cached(fake))
        strategy = self._strategy(self._defaults | described, specs, mesh)
        if strategy:
            shapes = {
                label: [size if isinstance(size, int) else -1 for size in meta.shape]
                for label, meta in labels(metas.items()).items()
            }
            check_outputs(self.op, strategy.rule, shapes)
        return RankCall(self.op.name, strategy, specs, metas, mesh)

    def _strategy(
        self, values: dict[str, Any], specs: dict[str, DTensorSpec], mesh: Any
    ) -> Strategy | None:
        """None if the call must run whole, on every rank."""
        if self.op.is_default or self.operator.is_random:
            return None
        try:
            args = [self._as_declared(name, values[name]) for name in self._names]
            del args[len(self.op.schema.args) :]
            return strategy_for(self.op, args, specs, mesh, variants=self._variant is not None)
        except (ShardingError, TypeError) as error:
            message = f"{self.operator.overload} runs whole where its rule does not apply: {error}"
            warnings.warn(message, stacklevel=1)
            return None

    def _as_declared(self, name: str, value: Any) -> Any:
        if name.startswith(".") and value != self._defaults[name]:
            raise ShardingError(f"the YAML of {self.op.name} lacks the argument {name[1:]}")
        value = tree_map_only(torch.SymInt, int, tree_map_only(torch.SymFloat, float, value))
        return value[0] if name in self._wrapped and value and len(value) == 1 else value

    def _run(
        self, call: RankCall, passed: dict[str, Any], shards: dict[str, Tensor]
    ) -> dict[str, Any]:
        values = {name: relabelled(name, value, shards) for name, value in passed.items()}
        for name, value in call.local.attributes.items():
            values[name] = [value] if name in self._wrapped else value
        if call.local.variant and self._variant:
            values = self._defaults | values
            args = [values[argument.name] for argument in self.op.schema.args]
            return self._named(self._variant(*args, **call.variant_keywords()))
        return self._named(self.operator.overload(**self._keywords(values)))

    def _keywords(self, values: dict[str, Any]) -> dict[str, Any]:
        return {self._their_name[name]: value for name, value in values.items()}

    def _named(self, returned: Any) -> dict[str, Any]:
        names = [output.name for output in self.op.schema.outputs]
        return dict(zip(names, returned if len(names) > 1 else [returned]))


def _hashable(item: tuple[str, Any]) -> object:
    """1 and 1.0 are equal, but may give outputs of different dtypes."""
    name, value = item
    if isinstance(value, list | tuple):
        return name, *value, *map(type, value)
    return name, value, type(value)
