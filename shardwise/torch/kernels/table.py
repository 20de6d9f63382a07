"""The table of kernels, and the backward kernels that autograd derives from it.

A kernel takes the op's arguments that it names, the leading ones before a `/`, or all with `**`. It
may also name a variant's parameters, and:

    like        a meta tensor with the local shape and the dtype of the first output
    needed      the names of the outputs that the plan uses
    whole       the shape that each input has on all ranks together, by name
    device      where to make new tensors
    noise       uniform random numbers in [0, 1), equal on the ranks that hold the same shard; for
                the ops in `DRAW_IN_BLOCKS`, a `Noise` that makes them as it is sliced
    all_reduce  performs the op's next exchange on a tensor
    peers       the ranks that the op's all-to-alls are among, or None; `all_to_all` performs one

It returns the outputs. One is None if it is not needed, or serves only a backward op whose
kernel here does without it. A kernel never changes its inputs.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from shardwise.engine import Op, roles_of

Function = TypeVar("Function", bound=Callable[..., Any])
TorchKernel = Callable[[Mapping[str, Any]], Any]  # takes the op's arguments, then the extras
Allowed = Collection[Any] | Callable[[Mapping[str, Any]], bool]  # or a test of all the attributes

_kernels: dict[tuple[str, str | None], TorchKernel] = {}
_limits: dict[str, Mapping[str, Allowed]] = {}  # by forward op

# Ops whose random numbers are too many to hold. Their backward ops draw them again.
DRAW_IN_BLOCKS: set[str] = set()


def kernel(*ops: str, variant: str | None = None) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _kernels.update({(op, variant): _taking_what_it_names(function) for op in ops})
        return function

    return register


def kernels(**functions: Callable[..., Any]) -> None:
    for op, function in functions.items():
        kernel(op)(function)


@cache
def find_kernel(op: Op, variant: str | None = None) -> TorchKernel | None:
    if (op.name, variant) in _kernels or op.forward is None or variant:
        return _kernels.get((op.name, variant))
    forward = find_kernel(op.forward)
    return forward and _by_autograd(op, op.forward, forward)


def only(*ops: str, **options: Allowed) -> None:
    """The kernels of these ops, and of their backward ops, know only these options' values."""
    _limits.update(dict.fromkeys(ops, options))


def unsupported_option(attributes: Mapping[str, Any], op: Op | None = None) -> str | None:
    """An attribute, with its value, that the op's kernel would get wrong; without an op, any's."""
    for options in [_limits.get((op.forward or op).name, {})] if op else _limits.values():
        for name, allowed in options.items():
            if name not in attributes:
                continue
            if not (allowed(attributes) if callable(allowed) else attributes[name] in allowed):
                return f"{name}={attributes[name]!r}"
    return None


def check_indices(indices: torch.Tensor, size: int | None, where: str) -> None:
    """A rank that holds some of the rows would take an index outside all of them for another's."""
    are_valid = ((indices >= 0) if size is None else (indices >= 0) & (indices < size)).all()
    problem = "is negative" if size is None else f"is out of range for a size of {size}"
    if indices.device.type != "cpu":  # as PyTorch's own kernels do, with no wait for the device
        torch._assert_async(are_valid, f"{where}: an index {problem}")
    elif not are_valid:
        raise IndexError(f"{where}: an index {problem}")


def _taking_what_it_names(function: Callable[..., Any]) -> TorchKernel:
    parameters = inspect.signature(function).parameters.values()
    leading = sum(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters)
    names = [parameter.name for parameter in parameters][leading:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return lambda arguments: function(**arguments)

    def call(arguments: Mapping[str, Any]) -> Any:
        named = {name: arguments[name] for name in names if name in arguments}
        return function(*list(arguments.values())[:leading], **named)

    return call


def _by_autograd(op: Op, forward_op: Op, forward: TorchKernel) -> TorchKernel | None:
    """Run the forward kernel again, and differentiate it. That takes all its input tensors."""
    roles, output_roles = roles_of(op.schema)
    declared = forward_op.schema.args
    pairs = [(role, argument.name) for role, argument in zip(roles, op.schema.args)]
    sources = {declared[role.position].name: name for role, name in pairs if role.kind == "input"}
    seeds = {role.position: name for role, name in pairs if role.kind == "output_grad"}
    targets = {o.name: declared[r.position].name for o, r in zip(op.schema.outputs, output_roles)}
    if any(argument.is_tensor and argument.name not in sources for argument in declared):
        return None

    def backward(arguments: Mapping[str, Any]) -> Any:
        given = {
            a.name: arguments[sources[a.name]] if a.name in sources else a.default for a in declared
        }
        needed: Collection[str] = arguments["needed"]
        leaves = {name: _as_leaves(given[targets[name]]) for name in needed}
        with torch.enable_grad():
            outputs = forward(given | {targets[name]: leaf for name, leaf in leaves.items()})
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        torch.autograd.backward(
            tree_leaves([outputs[position] for position in seeds]),
            tree_leaves([arguments[name] for name in seeds.values()]),
        )
        return tuple(tree_map_only(torch.Tensor, _gradient, leaves.get(name)) for name in targets)

    return backward


def _as_leaves(tensors: Any) -> Any:
    def leaf(x: torch.Tensor) -> torch.Tensor:
        return x.detach().requires_grad_(x.is_floating_point() or x.is_complex())

    return tree_map_only(torch.Tensor, leaf, tensors)


def _gradient(leaf: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
