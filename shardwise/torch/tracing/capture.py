"""Exports a module in place, and puts it back as it was."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from shardwise.errors import ShardingError
from shardwise.frontend.exported import read_exported
from shardwise.frontend.modules import Imported, export
from shardwise.frontend.program import Program
from shardwise.graph.own_ops import RegistryLike
from shardwise.torch.overrides import remove_overrides, substituted
from shardwise.torch.python_call import own_saved_tensors
from shardwise.torch.tracing.dry_run import outside_the_trace
from shardwise.torch.tracing.effects import Effects
from shardwise.torch.tracing.markers import KEPT, with_markers_resolved
from shardwise.torch.tracing.recorder import Recorder
from shardwise.torch.tracing.state import attributes_of, is_library
from shardwise.torch.tracing.watch import Watch, check_structure, stores_of

__all__: list[str] = []

INPUT, STATE = "input:", "state:"  # label the tensors that a call is given, by position and by name
_GLOBAL_HOOKS = "forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks"


class Capture(NamedTuple):
    imported: Imported
    program: Program
    recorder: Recorder
    watch: Watch
    effects: Effects | None
    labels: dict[int, str]  # of the traced tensors that the effects name, by `id`
    needs_gradient: bool


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers, under each of their names."""
    options = {"remove_duplicate": False}
    return dict([*module.named_parameters(**options), *module.named_buffers(**options)])


def global_hooks() -> dict[str, dict[int, Any]]:
    """Those on all modules, without the ones that PyTorch's own profilers set."""
    return {
        kind: {
            key: hook
            for key, hook in getattr(nn.modules.module, f"_global_{kind}").items()
            if not is_library(getattr(hook, "__module__", None))
        }
        for kind in _GLOBAL_HOOKS
    }


def capture(
    module: nn.Module,
    plain_class: type,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    device: torch.device,
    registry: RegistryLike | None,
) -> Capture:
    """Trace one call of a module's `forward`, as an instance of `plain_class`."""
    mode, real = FakeTensorMode(allow_non_fake_inputs=True), state_of(module)

    def fake(tensor: Tensor) -> Tensor:
        with mode:
            hollow = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device
            )
            return hollow.requires_grad_(tensor.requires_grad)

    root, name = _Root(module, real, device), plain_class.__name__
    with _as_the_caller_would_run(), _made_plain(module, plain_class, fake), _with_global_hooks({}):
        args, kwargs = tree_map_only(Tensor, fake, (tuple(args), dict(kwargs)))
        exported = export(root.stand_in(), args, kwargs, name)
    program = with_markers_resolved(read_exported(exported))
    if any(isinstance(x, FakeTensor) and key not in real for key, x in exported.constants.items()):
        raise ShardingError(
            f"{name} uses a tensor that is left from another trace, as in a functools cache; "
            "keep such a tensor in a buffer or an attribute"
        )
    imported = Imported(exported, name, program, registry)
    return Capture(
        imported, program, root.recorder, root.watch, root.effects, root.labels, root.needs_gradient
    )


class _Root:
    """The traced function: the module's `forward`, watched."""

    recorder: Recorder
    watch: Watch

    def __init__(self, module: nn.Module, real: Mapping[str, Tensor], device: torch.device) -> None:
        self.effects: Effects | None = None
        self.labels: dict[int, str] = {}
        self.needs_gradient = False
        self._module, self._real, self._device = module, real, device
        self._modules, self._hooks = list(module.modules()), global_hooks()

    def stand_in(self) -> nn.Module:
        """A module to export, with the same names inside, the same signature and no hooks."""
        outer = nn.Module()
        for own, store in zip(stores_of(outer)[1:], stores_of(self._module)[1:]):
            own.update(store)

        @wraps(self._module.forward)
        def forward(*args: Any, **kwargs: Any) -> Any:
            for own, store in zip(stores_of(outer)[1:3], stores_of(self._module)[1:3]):
                store.update(own)  # export has put its own tensors there
            return self._run(args, kwargs)

        outer.forward = forward
        return outer

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        module, kind = self._module, self._device.type
        state = {name: (self._real[name], traced) for name, traced in state_of(module).items()}
        for real, traced in state.values():
            vars(traced).update(attributes_of(real))
        given = flattened(args, kwargs)
        self.watch = watch = Watch(self._modules)
        watch.ignore(get_proxy_mode().tracer.root)  # where the tracer keeps constants
        self.recorder = recorder = Recorder(watch, self._modules, state, self._device)
        recorder.leaves.update({id(x): x for x in given[0] if isinstance(x, Tensor)})
        try:
            with ExitStack() as stack:
                if torch.is_autocast_enabled(kind):  # again, so that the program records it
                    stack.enter_context(torch.autocast(kind, torch.get_autocast_dtype(kind)))
                stack.enter_context(_with_global_hooks(self._hooks))
                stack.enter_context(watch.watching())
                stack.enter_context(recorder.recording())
                watch.follow(
                    tuple(hook for hooks in self._hooks.values() for hook in hooks.values())
                )
                result = module.forward(*args, **kwargs)
            _check_unchanged(given, flattened(args, kwargs))
            result = substituted(recorder.traced, result)
            self.needs_gradient = any(
                getattr(x, "requires_grad", False) for x in tree_leaves(result)
            )
            known = {id(traced): STATE + name for name, (_, traced) in state.items()}
            self._keep_effects(known | {id(x): f"{INPUT}{at}" for at, x in enumerate(given[0])})
        finally:
            watch.undo()
        return result

    def _keep_effects(self, known: Mapping[int, str]) -> None:
        changes = self.watch.changes()
        check_structure(changes)
        if changes or self.recorder.deferred:
            self.effects = Effects([*changes, *self.recorder.deferred], self.watch.state)
            for tensor in self.effects.named:
                if isinstance(tensor, FakeTensor) and id(tensor) not in self.labels:
                    self.labels[id(tensor)] = known.get(id(tensor), f"{KEPT}{len(self.labels)}")
                    if id(tensor) not in known:
                        self.recorder.keep(tensor, self.labels[id(tensor)])
                        self.needs_gradient |= tensor.requires_grad


def flattened(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return tree_flatten((tuple(args), dict(sorted(kwargs.items()))))


def _check_unchanged(before: Any, after: Any) -> None:
    if before[1] != after[1] or any(old is not new for old, new in zip(before[0], after[0])):
        raise ShardingError(
            "it changes a list or a dict among its arguments, of which a trace has only a copy; "
            "change a copy, and return that"
        )


@contextmanager
def _as_the_caller_would_run() -> Iterator[None]:
    """In the caller's gradient mode, but with none of its other modes and hooks."""
    has_gradients = torch.is_grad_enabled()
    with (
        outside_the_trace(),
        torch.inference_mode(False),
        torch.set_grad_enabled(has_gradients),
        own_saved_tensors(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
        yield


@contextmanager
def _made_plain(
    module: nn.Module, plain_class: type, fake: Callable[[Tensor], Tensor]
) -> Iterator[None]:
    """For a while, the module is of its own class, and its parameters and buffers are fake."""
    fakes = {id(buffer): fake(buffer) for buffer in module.buffers()}
    fakes |= {id(p): nn.Parameter(fake(p), p.requires_grad) for p in module.parameters()}
    with ExitStack() as stack:
        for part in module.modules():
            own, *tensors, _ = stores_of(part)
            stack.enter_context(patch.dict(own))
            remove_overrides(part)
            for store in tensors:
                stack.enter_context(
                    patch.dict(store, {k: fakes.get(id(x)) for k, x in store.items()})
                )
            if getattr(getattr(part, "config", None), "use_cache", False):
                stack.enter_context(
                    patch.object(part.config, "use_cache", False)
                )  # a graph cannot return one
        stack.callback(object.__setattr__, module, "__class__", type(module))
        object.__setattr__(module, "__class__", plain_class)
        yield


def _with_global_hooks(hooks: Mapping[str, Mapping[int, Any]]) -> ExitStack:
    stack = ExitStack()
    for kind in _GLOBAL_HOOKS:
        held = getattr(nn.modules.module, f"_global_{kind}")
        stack.enter_context(patch.dict(held, hooks.get(kind, {}), clear=True))
    return stack
