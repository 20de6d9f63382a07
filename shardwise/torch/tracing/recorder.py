"""Sees every call of PyTorch's that a traced module makes, and marks those that an export loses."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.autograd.function import _SingleLevelFunction
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils.hooks import RemovableHandle

from shardwise.errors import ShardingError
from shardwise.frontend.modules import summary
from shardwise.torch.overrides import substituted
from shardwise.torch.python_call import PythonCall
from shardwise.torch.tracing import markers, refusals
from shardwise.torch.tracing.dry_run import Findings, dry_run, outside_the_trace
from shardwise.torch.tracing.state import attributes_of, class_variables
from shardwise.torch.tracing.watch import Change, Watch

__all__: list[str] = []

_VALUE_READS = frozenset(
    getattr(Tensor, name)
    for name in [
        "item",
        "tolist",
        "numpy",
        "__array__",
        "__bool__",
        "__float__",
        "__int__",
        "__index__",
    ]
)


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    def __init__(
        self,
        watch: Watch,
        modules: Sequence[nn.Module],
        state: Mapping[str, tuple[Tensor, Tensor]],
        device: torch.device,
    ) -> None:
        """`state` has each parameter and buffer by name: the real one, and the traced one."""
        super().__init__()
        self.captured: dict[str, Tensor] = {}  # real tensors, by their names in the graph
        self.values_read: list[Tensor] = []  # real tensors whose values Python has seen
        self.python_calls: list[PythonCall] = []
        self.deferred: list[Change] = []  # what to do after each run, on its real tensors
        self.leaves: dict[int, Tensor] = {id(traced): traced for _, traced in state.values()}
        self.rewinds_generator = False
        self._watch, self._modules, self._device = watch, modules, device
        self._traced = {id(real): traced for real, traced in state.values()}
        self._state_names = {id(traced): name for name, (_, traced) in reversed([*state.items()])}
        self._used: dict[int, tuple[Tensor, int]] = {}  # with its version at that time
        self._is_dry_run = False

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            # `Function.apply` may have been bound long ago, but it ends in this one.
            stack.enter_context(
                patch.object(_SingleLevelFunction, "apply", classmethod(partial(self._apply)))
            )
            stack.enter_context(refusals.refusing())
            seed = partial(self._seed, torch.manual_seed)
            rewind = partial(self._rewind, torch.set_rng_state)
            for owner in torch, torch.random:
                stack.enter_context(patch.multiple(owner, manual_seed=seed, set_rng_state=rewind))
            stack.enter_context(self)
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _VALUE_READS and self._is_plain(args[0]):
            self.values_read.append(args[0])
            with outside_the_trace():
                return func(*args, **(kwargs or {}))
        refusals.check_function(func)
        args, kwargs = substituted(self.traced, (args, kwargs or {}))
        if args and (name := self._state_names.get(id(args[0]))):
            refusals.check_stays_trainable(name, args[0], func, args[1:], kwargs)
        if func == Tensor.grad_fn.__get__:
            return refusals.guarded_node(func(*args), sys._getframe(1).f_globals["__name__"])
        if func is Tensor.register_hook:
            return self._register_hook(*args, **kwargs)
        if func is torch.autograd.grad:
            return self._grad(*args, **kwargs)
        if func is torch._assert_async:
            return self.deferred.append((func, *args, *kwargs.values()))
        result = func(*args, **kwargs)
        self._note_uses((args, kwargs), result)
        return result

    def traced(self, tensor: Tensor) -> Tensor:
        """What stands for a tensor in the trace."""
        if isinstance(tensor, FakeTensor):
            return tensor
        refusals.check_not_transformed(tensor)
        if id(tensor) not in self._traced:
            if tensor.is_meta:
                raise ShardingError(
                    "it uses a tensor on the meta device that is neither a parameter nor a "
                    "buffer, so nothing could give it values; make it on a real device"
                )
            name = f"captured:{len(self.captured)}"
            self.captured[name] = tensor
            like = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
            results = markers.described([like]).replace("meta", str(self._device))
            made = markers.captured(name, results, tensor.requires_grad)
            vars(made).update(attributes_of(tensor))
            self._traced[id(tensor)] = self.leaves[id(made)] = made.requires_grad_(
                tensor.requires_grad
            )
        return self._traced[id(tensor)]

    def keep(self, tensor: Tensor, label: str) -> None:
        """Make a tensor an output, whole on every rank."""
        call = PythonCall(
            "python.store", torch.clone, (tensor,), {}, self._autocast(), (tensor,), (None,)
        )
        [whole] = markers.python_call(
            [tensor], *self._added(call, False), markers.described([tensor])
        )
        markers.keep(whole, label)

    def _is_plain(self, tensor: Tensor) -> bool:
        is_state = id(self._traced.get(id(tensor))) in self._state_names
        return not (isinstance(tensor, FakeTensor | DTensor) or is_state)

    def _note_uses(self, inputs: Any, result: Any) -> None:
        made = [x for x in tree_leaves(result) if isinstance(x, Tensor) and x.requires_grad]
        for tensor in tree_leaves(inputs) if made else ():
            if isinstance(tensor, Tensor) and not any(tensor is x for x in made):
                self._used[id(tensor)] = tensor, tensor._version

    def _apply(self, cls: Any, *args: Any, **kwargs: Any) -> Any:
        apply = partial(vars(torch._C._FunctionBase)["apply"], cls)
        if self._is_dry_run or cls.__module__.startswith("torch._"):
            return apply(*args, **kwargs)
        if cls.__name__ == "BackwardHookFunction":
            refusals.refuse_backward_hook()
        code = tuple(class_variables(cls, methods=True))
        args = tuple([self.traced(x) if isinstance(x, Tensor) else x for x in args])
        kwargs = {k: self.traced(x) if isinstance(x, Tensor) else x for k, x in kwargs.items()}
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
            self._watch.follow(code)
            with torch.no_grad():  # no gradient is asked for, so its forward is all of it
                return apply(*args, **kwargs)
        call, found = self._tried(f"python.{cls.__name__}", apply, args, kwargs, code)
        leaves, tree = tree_flatten(found.result)
        outputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        changed = [found.inputs[at] for at in found.changed]
        results = markers.described([*outputs, *changed])
        made = markers.python_call(found.inputs, *self._added(call, found.is_elementwise), results)
        for tensor, new in zip(changed, made[len(outputs) :]):
            tensor.detach().copy_(new.detach())
        made = [new if old.requires_grad else new.detach() for old, new in zip(outputs, made)]
        for at, position in found.returned.items():
            made[at] = found.inputs[position].copy_(made[at])
        return tree_unflatten([made.pop(0) if isinstance(x, Tensor) else x for x in leaves], tree)

    def _grad(self, *args: Any, **kwargs: Any) -> tuple[Tensor | None, ...]:
        """Autograd's ops are traced like any others, but not the mode that they run in."""
        if self.python_calls:
            raise ShardingError(
                "it calls torch.autograd.grad after an autograd.Function or a tensor's hook, "
                "which that gradient would skip; take the gradient outside the module"
            )
        gradients: tuple[Tensor | None, ...] = torch.autograd.grad(*args, **kwargs)
        if kwargs["create_graph"]:
            return gradients
        return tuple([None if x is None else x.detach() for x in gradients])

    def _register_hook(self, tensor: Tensor, hook: Callable[[Tensor], Any]) -> RemovableHandle:
        if not tensor.requires_grad:
            raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
        hooks: OrderedDict[int, Any] = OrderedDict()
        handle = RemovableHandle(hooks)
        hooks[handle.id] = hook
        call, found = self._tried(
            "python.register_hook", partial(_Hooked.apply, hooks), (tensor,), {}, hook
        )
        if id(tensor) in self.leaves and len(found.inputs) == 1:
            self.deferred.append((Tensor.register_hook, tensor, partial(_run_hooks, hooks)))
        elif (
            id(tensor) in self.leaves
            or self._used.get(id(tensor), (None, None))[1] == tensor._version
        ):
            raise ShardingError(
                "it calls register_hook on a tensor that it has already used or hooked, or that "
                "comes from outside; register one hook, on a new tensor, before any use of it"
            )
        else:
            markers.gradient_hook(found.inputs, *self._added(call, found.is_elementwise))
            self._used[id(tensor)] = tensor, tensor._version
        return handle

    def _tried(
        self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], code: Any
    ) -> tuple[PythonCall, Findings]:
        call = PythonCall(name, function, args, kwargs, self._autocast())
        self._is_dry_run = True
        try:
            found = dry_run(call, code, self._modules)
        except ShardingError:
            raise
        except Exception as error:  # the user's code may raise anything
            raise ShardingError(
                f"{name} fails on tensors without values ({summary(error)}); if it needs values, "
                "make it a torch.library.custom_op with a fake kernel"
            ) from error
        finally:
            self._is_dry_run = False
        if found.is_elementwise:  # which may depend on the state that it read
            self._watch.include(found.watch)
        names = tuple([self._state_names.get(id(x)) for x in found.inputs])
        return (
            call._replace(
                inputs=tuple(found.inputs),
                state_names=names,
                changed=tuple(found.changed),
                is_random=found.is_random,
            ),
            found,
        )

    def _added(self, call: PythonCall, is_elementwise: bool) -> tuple[str, int, bool]:
        self.python_calls.append(call)
        return call.name, len(self.python_calls) - 1, is_elementwise

    def _autocast(self) -> tuple[str, torch.dtype, bool]:
        kind = self._device.type
        return kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)

    def _seed(self, manual_seed: Callable[[int], Any], seed: int) -> Any:
        if not self._is_dry_run:
            raise ShardingError("it seeds PyTorch's generator; do that before you call the module")
        return manual_seed(seed)

    def _rewind(self, set_rng_state: Callable[[Tensor], None], state: Tensor) -> None:
        self.rewinds_generator |= not self._is_dry_run
        set_rng_state(state)


class _Hooked(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, hooks: Mapping[int, Any], tensor: Tensor) -> Tensor:
        ctx.hooks = hooks
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, _run_hooks(ctx.hooks, grad)


def _run_hooks(hooks: Mapping[int, Any], grad: Tensor) -> Tensor:
    for hook in hooks.values():
        changed = hook(grad)
        grad = grad if changed is None else changed
    return grad
