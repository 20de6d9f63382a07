"""Calls a module by its plan: finds or makes the plan, agrees on it, runs it."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.distributed.tensor import DTensor

from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import spec_of
from shardwise.graph.own_ops import RegistryLike
from shardwise.plan import Plan
from shardwise.torch.accumulation import Accumulation
from shardwise.torch.agreement import agree, report_failure
from shardwise.torch.autograd import run_plan
from shardwise.torch.checkpoint import check_nothing_is_half_loaded
from shardwise.torch.communicator import Communicator
from shardwise.torch.plan_cache import PlanCache
from shardwise.torch.planning import PlanMaker, Planned, plan_call, state_names
from shardwise.torch.seeding import draw_seed
from shardwise.torch.tracing.capture import INPUT, STATE, flattened, global_hooks, state_of
from shardwise.torch.tracing.markers import KEPT
from shardwise.torch.tracing.state import State
from shardwise.torch.tracing.watch import python_generators_kept

__all__: list[str] = []

_RETRACES_TO_WARN_AT = 8

# Parameters that have been copied into a parallel module.
ORIGINALS = torch.utils.weak.WeakIdKeyDictionary()


class Runner:
    latest: Plan

    def __init__(
        self,
        plain_class: type,
        communicator: Communicator,
        make_plan: PlanMaker,
        registry: RegistryLike | None,
    ) -> None:
        self.plain_class, self.communicator, self.reduces = plain_class, communicator, True
        self._make_plan, self._registry, self._cache = make_plan, registry, PlanCache()
        self._retraces = 0  # in a row, of calls whose tensors were nothing new

    def __deepcopy__(self, memo: object) -> "Runner":
        copy = Runner(self.plain_class, self.communicator, self._make_plan, self._registry)
        vars(copy).update({name: plan for name, plan in vars(self).items() if name == "latest"})
        return copy

    def plan_example(
        self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Plan:
        """Plan a call of the plain module. Its sharded copy will use the plan where it can."""
        try:
            kind = self._kind_of_call(module, state_of(module), args, kwargs)
            with python_generators_kept():  # an example is not a call
                planned = self._plan(module, args, kwargs)
        except Exception as error:
            report_failure(self.communicator, error)
            raise
        agree(self.communicator, planned, {}, 0)
        if planned.guard.is_portable:
            self._cache.add(kind, planned)
        self.latest = planned.executor.plan
        return self.latest

    def run(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        state, communicator = state_of(module), self.communicator
        try:
            check_nothing_is_half_loaded(module)
            planned, python = self._planned(module, state, args, kwargs)
            imported, executor = planned.imported, planned.executor
            captured = planned.guard.captured(python)
            _check_captured(captured, planned)
            sources = {name: state[name] for name in state_names(executor.plan)}
            sources |= planned.constants | captured | imported.inputs(args, kwargs)
        except Exception as error:
            if not any(isinstance(x, FakeTensor) for x in flattened(args, kwargs)[0]):
                report_failure(communicator, error)
            raise
        self.latest = executor.plan
        seed = agree(communicator, planned, sources, draw_seed() if executor.is_random else 0)
        outputs, updates = run_plan(
            executor, sources, seed, Accumulation(communicator, self.reduces)
        )
        for name, shard in updates.items():
            held, spec = communicator.values(state[name])
            held.copy_(communicator.move(shard, executor.plan.specs[name], spec))
        if planned.effects:
            tensors = {label: _whole(x) for label, x in outputs.items() if label.startswith(KEPT)}
            tensors |= {STATE + name: x for name, x in state.items()}
            tensors |= {f"{INPUT}{at}": x for at, x in enumerate(flattened(args, kwargs)[0])}
            planned.effects.apply(python, tensors.__getitem__)
            self._shard_new_buffers(module, state)
        return imported.result(outputs)

    def _planned(
        self,
        module: nn.Module,
        state: Mapping[str, Tensor],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> tuple[Planned, State]:
        kind, modules = self._kind_of_call(module, state, args, kwargs), list(module.modules())
        if found := self._cache.find(kind, modules):
            self._retraces = 0
            return found
        self._retraces = self._retraces + 1 if self._cache.has_seen(kind) else 0
        if self._retraces == _RETRACES_TO_WARN_AT:
            warnings.warn(
                f"{self.plain_class.__name__} is traced again for every call, which is slow: a "
                "Python value that it reads changes each time, such as a counter, a growing list "
                "or a random number. Keep such a value in a tensor, or outside the module.",
                stacklevel=2,
            )
        planned = self._plan(module, args, kwargs)
        self._cache.add(kind, planned)
        return planned, planned.guard.reads.state(modules)

    def _plan(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Planned:
        return plan_call(
            module,
            self.plain_class,
            args,
            kwargs,
            self.communicator,
            self._make_plan,
            self._registry,
        )

    def _kind_of_call(
        self,
        module: nn.Module,
        state: Mapping[str, Tensor],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Hashable:
        """All that a trace depends on, but for what it reads from Python."""
        if kwargs.get("past_key_values") is not None or kwargs.get("use_cache") is True:
            _check_no_cache(module)
        leaves, tree = flattened(args, kwargs)
        for name, tensor in (*state.items(), *(("an input", leaf) for leaf in leaves)):
            _check_tensor(name, tensor)
        first_names: dict[int, str] = {}
        parts = [(name, type(part)) for name, part in module.named_modules(remove_duplicate=False)]
        device_type = self.communicator.device.type
        return (
            tree,
            tuple([(*_form(x), x.stride()) if isinstance(x, Tensor) else repr(x) for x in leaves]),
            tuple(
                [
                    (name, first_names.setdefault(id(x), name), *_form(x))
                    for name, x in state.items()
                ]
            ),
            tuple(parts[1:]),
            tuple([key for hooks in global_hooks().values() for key in hooks]),
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type),
        )

    def _shard_new_buffers(self, module: nn.Module, before: Mapping[str, Tensor]) -> None:
        """A buffer that the module has replaced takes the old one's layout, where it can."""
        for name, new in module.named_buffers(remove_duplicate=False):
            old = before.get(name)
            if not isinstance(new, DTensor) and isinstance(old, DTensor) and not new.requires_grad:
                spec = self.communicator.unwrap(new)[1]
                spec = spec_of(old).replace(dtype=spec.dtype) if new.shape == old.shape else spec
                owner, _, attribute = name.rpartition(".")
                module.get_submodule(owner)._buffers[attribute] = self.communicator.laid_out(
                    new, spec
                )


def _form(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.requires_grad


def _whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _check_no_cache(module: nn.Module) -> None:
    if any(base.__module__.startswith(("transformers.", "peft.")) for base in type(module).__mro__):
        raise ShardingError(
            "a parallel module has no key/value cache; pass the whole sequence, with "
            "use_cache=False and no past_key_values"
        )


def _check_tensor(name: str, tensor: object) -> None:
    if isinstance(tensor, FakeTensor):
        raise ShardingError("a parallel module cannot be traced; call it outside the traced module")
    if isinstance(tensor, nn.parameter.UninitializedTensorMixin):
        raise ShardingError(
            f"{name} is lazy and has no shape yet; call the plain module once first"
        )
    if isinstance(tensor, Tensor) and (
        tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized
    ):
        raise ShardingError(f"{name} is sparse, nested or quantized; a plan needs dense tensors")
    if isinstance(tensor, Tensor) and type(tensor) not in (Tensor, nn.Parameter, DTensor):
        own = type(tensor).__mro__[: type(tensor).__mro__.index(Tensor)]
        if any(
            {"__torch_function__", "__torch_dispatch__"} & vars(kind).keys()
            for kind in own
            if kind is not nn.Parameter
        ):
            raise ShardingError(
                f"{name} is a {type(tensor).__name__}, whose own ops a plan would not run; "
                "give a plain tensor"
            )


def _check_captured(captured: Mapping[str, Tensor], planned: Planned) -> None:
    for name, tensor in captured.items():
        if tensor in ORIGINALS and tensor.requires_grad and planned.executor.plan.train:
            raise ShardingError(
                f"the parallel module reaches {ORIGINALS[tensor]} of the plain one, through "
                f"{planned.guard.names[name]}, so the gradient would go there; reach it through "
                "self, or through the module that a hook is given"
            )
