"""Takes over the calls on DTensors while a module's `forward` runs."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import _SingleLevelFunction
from torch.distributed.tensor import DTensor
from torch.distributed.utils import _apply_to_tensors
from torch.nn import functional
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._pytree import tree_leaves

from shardwise.torch.eager.aliases import Writes, link, linked
from shardwise.torch.eager.calls import ABOUT_A_TENSOR, mapped, run_call, tensors_in, written
from shardwise.torch.eager.placing import Placer
from shardwise.torch.eager.wrapping import Placements, apply_function

__all__: list[str] = []


class Target(NamedTuple):
    """Where the plan has the first tensor of this kind, among a module's arguments or results."""

    ndim: int
    is_floating: bool
    placements: Placements


class Boundary(NamedTuple):
    input: Target | None = None
    output: Target | None = None
    defers_sums: bool = False  # so that the move of the output is one reduce-scatter


class Scope(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, placer: Placer) -> None:
        super().__init__()
        self.placer, self._writes = placer, Writes()
        _gather_for_custom_functions()
        _hide_from_dynamo(Scope.__torch_function__)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in ABOUT_A_TENSOR:
            return func(*args, **kwargs)
        tensors, targets = tensors_in(args, kwargs), written(name, args, kwargs)
        self._writes.check(name, tensors, targets)
        if DTensor in map(type, tensors):
            made = self._on_dtensors(func, types, args, kwargs, targets)
        else:
            made = func(*args, **kwargs)
        if targets:
            self.placer.forget()
        return made

    def _on_dtensors(self, func: Any, types: Any, args: Any, kwargs: Any, targets: Any) -> Any:
        if not self._are_ours(args, kwargs):
            args, kwargs = (args, kwargs) if targets else mapped(self.placer.adopted, args, kwargs)
            if not self._are_ours(args, kwargs):  # as FSDP2's shards are not
                return func(*args, **kwargs)
        if func is functional.multi_head_attention_forward:  # its pieces can stay sharded
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        made = run_call(self.placer, func, args, kwargs, targets)
        return linked(getattr(func, "__name__", ""), args, made)

    def _are_ours(self, args: Any, kwargs: Any) -> bool:
        meshes = [x._spec.mesh for x in tensors_in(args, kwargs) if type(x) is DTensor]
        return meshes.count(self.placer.mesh) == len(meshes)

    def within(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            if any(mode is self for mode in _get_current_function_mode_stack()):
                return function(*args, **kwargs)
            try:
                with self:
                    return function(*args, **kwargs)
            finally:
                self.placer.forget()

        # Dynamo cannot trace the choices that are made for each call.
        return torch.compiler.disable(scoped)  # type: ignore[no-any-return]

    def manage(self, module: nn.Module, boundary: Boundary) -> None:
        """Any module may be the first to run: it is called alone, or again in the backward pass."""
        forward, placer = module.forward, self.placer

        @wraps(forward)
        def run(*args: Any, **kwargs: Any) -> Any:
            if boundary.input:
                args, kwargs = self._moved(boundary.input, args, kwargs)
            if not boundary.defers_sums:
                made = forward(*args, **kwargs)
            else:
                before, placer.defers_sums = placer.defers_sums, True
                try:
                    made = forward(*args, **kwargs)
                finally:
                    placer.defers_sums = before
            return self._moved(boundary.output, [made], {})[0][0] if boundary.output else made

        module.forward = self.within(forward if boundary == Boundary() else run)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def returned(self, output: Any) -> Any:
        """Plain tensors, as under FSDP2. Beside a loss to train on, logits stay sharded."""
        tensors = [x for x in tree_leaves(output) if isinstance(x, Tensor)]
        if dataclasses.is_dataclass(output) and not tensors:
            tensors = [x for x in tree_leaves(vars(output)) if isinstance(x, Tensor)]
        with torch._C.DisableTorchFunction():
            self._writes.check("the caller", tensors)
            is_training = any(x.requires_grad and not x.ndim for x in tensors)
            if not is_training and any(isinstance(x, DTensor) for x in tensors):
                output = _apply_to_tensors(self.own_copy, output)
        self.placer.forget()
        return output

    def own_copy(self, x: Tensor) -> Tensor:
        """Whole and plain."""
        self._writes.check("a move", [x])
        return self.placer.moved(x, self.placer.replicated) if isinstance(x, DTensor) else x

    def _moved(self, target: Target, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction():
            kind = target.ndim, target.is_floating
            found = [x for x in tensors_in(args, kwargs) if (x.ndim, x.is_floating_point()) == kind]
            if not found:
                return args, kwargs
            first = found[0]
            self._writes.check("a move", [first])
            copy = self.placer.moved(first, self.placer.fitting(target.placements, first.shape))
            link(first, copy)
            return mapped(lambda x: copy if x is first else x, args, kwargs)


def _hide_from_dynamo(function: Any) -> None:
    """It would compile a call of one function, and reuse that for another.

    This is `torch.compiler.disable` without its wrapper, which would run for every operation.
    """
    from torch._dynamo.eval_frame import set_code_exec_strategy
    from torch._dynamo.types import FrameAction, FrameExecStrategy

    set_code_exec_strategy(function.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))
    function._torchdynamo_disable = True


@cache
def _gather_for_custom_functions() -> None:
    """No mode sees an `autograd.Function`, whose backward would mix DTensors and plain ones."""

    def on_whole_tensors(cls: type, *args: Any, **kwargs: Any) -> Any:
        if not cls.__module__.startswith(("torch.", "shardwise.")):
            for mode in _get_current_function_mode_stack():
                if isinstance(mode, Scope):
                    with torch._C.DisableTorchFunction():
                        args, kwargs = mapped(mode.own_copy, args, kwargs)  # type: ignore[assignment]
        return apply_function(cls, *args, **kwargs)

    _SingleLevelFunction.apply = classmethod(on_whole_tensors)
