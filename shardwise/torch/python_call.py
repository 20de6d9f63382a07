"""Runs a user's Python, such as an `autograd.Function`, as one step of a plan."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.autograd.graph import _engine_run_backward
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves

from shardwise.errors import ShardingError
from shardwise.torch.overrides import Substitution

__all__: list[str] = []


class PythonCall(NamedTuple):
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autocast: tuple[str, torch.dtype, bool]
    # The traced tensors that it reads, as arguments or in any other way.
    inputs: tuple[Tensor, ...] = ()
    state_names: tuple[str | None, ...] = ()  # per input: its name, if a module holds it
    changed: tuple[int, ...] = ()  # the inputs that it writes to; they follow its own outputs
    is_random: bool = False


class Invocation:
    """One run of a call. It keeps autograd's graph from one phase to the other."""

    def __init__(self, call: PythonCall, substitute: Callable[[Tensor], Tensor]) -> None:
        self._call, self._substitute = call, substitute
        self.outputs: list[Tensor] = []

    def forward(self) -> Any:
        call = self._call

        def given(value: Any) -> Any:
            return self._substitute(value) if isinstance(value, Tensor) else value

        args, kwargs = map(given, call.args), {k: given(v) for k, v in call.kwargs.items()}
        with torch.enable_grad(), torch.autocast(*call.autocast), self._running():
            result = call.function(*args, **kwargs)
        self.outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        return result

    def backward(self, output_grads: Sequence[Tensor | None]) -> None:
        """Gradients accumulate, since a function may run a backward pass of its own."""
        pairs = zip(self.outputs, output_grads)
        flowing = [
            (out, grad.clone()) for out, grad in pairs if grad is not None and out.requires_grad
        ]
        if flowing:
            with self._running():  # which `torch.autograd.backward` would suspend
                _engine_run_backward(
                    *zip(*flowing), True, False, (), allow_unreachable=True, accumulate_grad=True
                )

    @contextmanager
    def _running(self) -> Iterator[None]:
        with own_saved_tensors(), Substitution(self._substitute):
            yield


class LiveCall:
    """An invocation on a rank's tensors."""

    def __init__(
        self, call: PythonCall, inputs: Sequence[Tensor], state: Mapping[str, Tensor]
    ) -> None:
        self._call = call
        self._leaves = [
            x.detach().requires_grad_(traced.requires_grad)
            for x, traced in zip(inputs, call.inputs)
        ]
        with torch.enable_grad():  # copies, as the user's code may write to them
            self._copies = [x.clone(memory_format=torch.contiguous_format) for x in self._leaves]
        known = {id(traced): copy for traced, copy in zip(call.inputs, self._copies)}
        known |= {id(state[name]): x for name, x in zip(call.state_names, self._copies) if name}

        def substitute(tensor: Tensor) -> Tensor:
            if id(tensor) not in known and isinstance(tensor, FakeTensor | DTensor):
                raise ShardingError(
                    f"{call.name} reads a tensor of the module that it did not read when it was "
                    "traced; give it that tensor as an argument of an autograd.Function"
                )
            return known.get(id(tensor), tensor)

        self._invocation = Invocation(call, substitute)

    def forward(self) -> list[Tensor]:
        self._invocation.forward()
        changed = [self._copies[at] for at in self._call.changed]
        return [x.detach() for x in (*self._invocation.outputs, *changed)]

    def backward(self, output_grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        for leaf in self._leaves:
            leaf.grad = None
        self._invocation.backward(output_grads)
        return [leaf.grad for leaf in self._leaves]


@contextmanager
def own_saved_tensors() -> Iterator[None]:
    """Hides what is saved for backward from the caller's hooks, such as a checkpoint's."""
    autograd = torch._C._autograd
    with ExitStack() as stack:
        while hooks := autograd._top_saved_tensors_default_hooks(True):
            autograd._pop_saved_tensors_default_hooks()
            stack.callback(autograd._push_saved_tensors_default_hooks, *hooks)
        yield
