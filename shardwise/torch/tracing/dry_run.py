"""Tries a user's Python on tensors without data, to learn what a plan must know of it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.overrides import _pop_mode_temporarily as without_top_mode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from shardwise.errors import ShardingError
from shardwise.frontend.opaque import may_be_random
from shardwise.torch.python_call import Invocation, PythonCall
from shardwise.torch.tracing.watch import Watch, python_generators_kept

__all__: list[str] = []

# Beside the ops that PyTorch tags as pointwise. Those that take a shape pass only if they keep it.
_ELEMENTWISE = frozenset(
    [
        "_to_copy",
        "alias",
        "clone",
        "copy_",
        "detach",
        "empty_like",
        "expand",
        "fill",
        "fill_",
        "full_like",
        "lift_fresh",
        "masked_fill",
        "masked_fill_",
        "new_empty_strided",  # as autograd stores a gradient
        "ones_like",
        "scalar_tensor",
        "view",
        "zero_",
        "zeros_like",
        "gelu",
        "gelu_backward",
        "silu_backward",
    ]
)
_TAKING_SIZES = "view", "reshape", "expand", "broadcast_to", "unflatten", "new_empty_strided"
_SIZE_READS = frozenset(
    {Tensor.size, Tensor.numel, Tensor.nelement, Tensor.stride, Tensor.__len__, torch.numel}
    | {Tensor.shape.__get__, Tensor.nbytes.__get__}
)


class Findings(NamedTuple):
    is_random: bool  # or may be
    result: Any  # with tensors that stand for its outputs
    inputs: list[Tensor]  # the traced tensors that it reads, its arguments first
    returned: dict[int, int]  # the input that an output is, where it changes one and returns it
    changed: list[int]  # the other inputs that it writes to
    is_elementwise: bool  # if so, it is the same on shards as on whole tensors
    watch: Watch


@contextmanager
def outside_the_trace() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in _get_current_function_mode_stack():
            stack.enter_context(without_top_mode())
        stack.enter_context(_disable_current_modes())
        yield


def dry_run(call: PythonCall, code: Any, modules: Sequence[nn.Module]) -> Findings:
    """`code` leads to the Python state that the call may use. It is left as it was."""
    watch, stand_ins = Watch(modules), _StandIns()
    with outside_the_trace(), torch.random.fork_rng([]), python_generators_kept(), watch.watching():
        watch.follow(code)
        watch.follow(
            tuple(x for x in (*call.args, *call.kwargs.values()) if not isinstance(x, Tensor))
        )
        try:
            with stand_ins.mode:
                return _tried(call, stand_ins, watch)
        finally:
            watch.undo()


class _StandIns:
    def __init__(self) -> None:
        self.mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
        self.originals: list[Tensor] = []
        self.made: list[Tensor] = []
        self._by_id: dict[int, Tensor] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        if getattr(tensor, "fake_mode", None) is self.mode:
            return tensor
        if id(tensor) not in self._by_id:
            with torch._C.DisableTorchFunction(), torch.enable_grad():
                leaf = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
                self.made.append(leaf.requires_grad_(tensor.requires_grad).clone())
            self.originals.append(tensor)
            self._by_id[id(tensor)] = self.made[-1]
        return self._by_id[id(tensor)]


def _tried(call: PythonCall, stand_ins: _StandIns, watch: Watch) -> Findings:
    arguments = [x for x in (*call.args, *call.kwargs.values()) if isinstance(x, Tensor)]
    shape = max((stand_ins(x).shape for x in arguments), key=len)
    ops, sizes, invocation = _OpCheck(shape), _SizeCheck(), Invocation(call, stand_ins)
    with ops, sizes:
        result = invocation.forward()
    versions = [x._version for x in stand_ins.made]
    is_traceable = True
    gradients = [torch.empty_like(output) for output in invocation.outputs]
    try:
        with ops, sizes:
            invocation.backward(gradients)
    except Exception:  # it needs real values, which it will have
        is_traceable = False
    pairs = list(zip(stand_ins.originals, stand_ins.made))
    traced = [pair for pair in pairs if isinstance(pair[0], FakeTensor)]
    for (original, made), version in zip(pairs, [*versions, *[0] * len(pairs)]):
        if made._version != version and isinstance(original, FakeTensor) and not made.requires_grad:
            raise ShardingError(
                f"{call.name} writes to a tensor of the module in its backward pass, where the "
                "plan gives it a copy; write to it in the forward pass, or keep it elsewhere"
            )
    written = {id(made) for made, version in zip(stand_ins.made, versions) if version}
    changed = {id(made): at for at, (_, made) in enumerate(traced) if id(made) in written}
    returned = {
        at: changed.pop(id(output))
        for at, output in enumerate(invocation.outputs)
        if id(output) in changed
    }
    is_elementwise = (
        is_traceable
        and ops.passed
        and sizes.passed
        and not (watch.changes() or watch.drew_random_numbers)
        and all(output.shape == shape for output in invocation.outputs)
        and all(
            (
                made.shape == shape
                if isinstance(original, FakeTensor) and (made.ndim or made.requires_grad)
                else not (made.ndim or made._version or made.requires_grad)
            )
            for original, made in pairs
        )
    )
    inputs = [original for original, _ in traced]
    return Findings(
        ops.is_random or not is_traceable,
        result,
        inputs,
        returned,
        list(changed.values()),
        is_elementwise,
        watch,
    )


class _OpCheck(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, shape: torch.Size) -> None:
        super().__init__()
        self._shape, self.passed, self.is_random = shape, True, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():  # the sizes read here are not the user's doing
            result = func(*args, **(kwargs or {}))
            if func.namespace != "prim":
                self.is_random |= may_be_random(str(func))
                self.passed &= self._is_elementwise(func, args, result) and not self.is_random
        return result

    def _is_elementwise(self, func: Any, args: Any, result: Any) -> bool:
        name = func.overloadpacket.__name__
        shapes = {x.shape for x in tree_leaves((args, result)) if isinstance(x, Tensor)}
        if name in ("index_put", "index_put_"):  # as in `grad[x < 0] = 0`
            masks, value = args[1:3]
            dtypes = [getattr(mask, "dtype", None) for mask in masks]
            return dtypes == [torch.bool] and not value.ndim and shapes <= {self._shape, ()}
        if name in ("view", "expand"):
            return len(shapes) == 1
        is_pointwise = torch.Tag.pointwise in func.tags or name in _ELEMENTWISE
        return is_pointwise and shapes <= {self._shape, ()}


class _SizeCheck(TorchFunctionMode):  # type: ignore[misc]
    """A shard has other sizes than the whole, whether they are read or written out."""

    passed = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        takes_sizes = getattr(func, "__name__", "") in _TAKING_SIZES
        self.passed &= not (takes_sizes or func in _SIZE_READS or func is Tensor.__repr__)
        return func(*args, **(kwargs or {}))
