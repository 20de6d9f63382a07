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

from shardwise.torch.eager.aliases import Aliases
from shardwise.torch.eager.calls import mapped, reads_elements, run_call, tensors_in, written
from shardwise.torch.eager.placing import Placements, Placer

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
        self.placer, self._aliases = placer, Aliases()
        _gather_for_custom_functions()

    # Dynamo would compile this for one function, and reuse that for another.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if not reads_elements(name):
            return func(*args, **kwargs)
        is_eager = not torch.compiler.is_compiling()
        tensors, targets = list(tensors_in(args, kwargs)), written(name, args, kwargs)
        sharded = [x for x in tensors if isinstance(x, DTensor)]
        if is_eager:
            self._aliases.check(name, tensors, targets)
        if any(x.device_mesh is not self.placer.mesh for x in sharded) and not targets:
            args, kwargs = mapped(self.placer.adopted, args, kwargs)
            sharded = [x for x in tensors_in(args, kwargs) if isinstance(x, DTensor)]
        if not sharded or any(x.device_mesh != self.placer.mesh for x in sharded):
            made = func(*args, **kwargs)
        elif func is functional.multi_head_attention_forward:  # its pieces can stay sharded
            with self:
                made = torch.overrides.redispatch_function(func, types, args, kwargs)
        else:
            made = run_call(self.placer, func, args, kwargs, targets)
            if is_eager:
                made = self._aliases.noted(name, args, made)
        if targets:
            self.placer.forget()
        return made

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

    def returned(self, output: Any) -> Any:
        """Plain tensors, as under FSDP2. Beside a loss to train on, logits stay sharded."""
        tensors = [x for x in tree_leaves(output) if isinstance(x, Tensor)]
        if dataclasses.is_dataclass(output) and not tensors:
            tensors = [x for x in tree_leaves(vars(output)) if isinstance(x, Tensor)]
        with torch._C.DisableTorchFunction():
            self._check("the caller", tensors)
            is_training = any(x.requires_grad and not x.ndim for x in tensors)
            if not is_training and any(isinstance(x, DTensor) for x in tensors):
                output = _apply_to_tensors(self.own_copy, output)
        self.placer.forget()
        return output

    def own_copy(self, x: Tensor) -> Tensor:
        """Whole and plain."""
        self._check("a move", [x])
        return self.placer.whole(x).clone() if isinstance(x, DTensor) else x

    def _check(self, reader: str, tensors: Sequence[Tensor]) -> None:
        if not torch.compiler.is_compiling():
            self._aliases.check(reader, tensors, ())

    def _moved(self, target: Target, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction():
            kind = target.ndim, target.is_floating
            found = [x for x in tensors_in(args, kwargs) if (x.ndim, x.is_floating_point()) == kind]
            if not found:
                return args, kwargs
            first = found[0]
            self._check("a move", [first])
            copy = self.placer.moved(first, self.placer.fitting(target.placements, first.shape))
            if not torch.compiler.is_compiling():
                self._aliases.join(first, copy)
            return mapped(lambda x: copy if x is first else x, args, kwargs)


@cache
def _gather_for_custom_functions() -> None:
    """No mode sees an `autograd.Function`, whose backward would mix DTensors and plain ones."""
    apply = vars(torch._C._FunctionBase)["apply"]

    def on_whole_tensors(cls: type, *args: Any, **kwargs: Any) -> Any:
        if not cls.__module__.startswith(("torch.", "shardwise.")):
            for mode in _get_current_function_mode_stack():
                if isinstance(mode, Scope):
                    with torch._C.DisableTorchFunction():
                        args, kwargs = mapped(mode.own_copy, args, kwargs)  # type: ignore[assignment]
        return apply(cls, *args, **kwargs)

    _SingleLevelFunction.apply = classmethod(on_whole_tensors)
