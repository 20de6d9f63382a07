"""Runs one call of a PyTorch function that has a DTensor among its arguments.

DTensor is left transposes, slices and elementwise functions. For others it lacks a rule or picks
its own collectives, so the usual layers run on shards here and the rest on whole tensors.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial
from torch.nn import functional

from shardwise.errors import ShardingError
from shardwise.torch.eager import layers, views
from shardwise.torch.eager.placing import Placer, has_strides, placements_of
from shardwise.torch.eager.wrapping import shard_of

__all__: list[str] = []

Function = Callable[..., Any]


def _functions(names: str) -> list[Function]:
    spaces = torch, Tensor, functional
    return [
        getattr(space, name)
        for name in names.split()
        for space in spaces
        if callable(getattr(space, name, None)) and not isinstance(getattr(space, name), type)
    ]


_BY_NAME: dict[str, Function] = {
    "linear": layers.linear,
    "addmm": layers.add_matmul,
    "matmul __matmul__ mm bmm": layers.matmul,
    "einsum": layers.einsum,
    "conv1d conv2d conv3d": layers.convolution,
    "scaled_dot_product_attention": layers.attention,
    "cross_entropy": layers.cross_entropy,
    "softmax log_softmax cumsum": layers.along,
    "topk": layers.top_k,
    "sum mean": layers.summing,
    "view reshape flatten unflatten squeeze unsqueeze view_as reshape_as": views.reshape,
    "transpose permute t movedim swapaxes expand": views.permute,
    "__getitem__": views.index,
    "split chunk": views.split,
    "unbind": views.unbind,
    "cat concat": views.concatenate,
    "stack": views.stack,
    "repeat_interleave": views.repeat_interleave,
}
_ON_SHARDS = {func: run for names, run in _BY_NAME.items() for func in _functions(names)}
# Their namesakes in `torch` take other arguments.
_ON_SHARDS[functional.embedding] = layers.embedding
_ON_SHARDS[functional.dropout] = layers.dropout
_ON_SHARDS[functional.layer_norm] = _ON_SHARDS[functional.rms_norm] = layers.norm
_ON_SHARDS[functional.group_norm] = layers.group_norm
_ARITHMETIC = (
    "add sub subtract mul multiply div divide true_divide neg pow square abs sqrt rsqrt reciprocal "
    "exp expm1 log log1p sin cos tanh erf sigmoid clamp clip clamp_min clamp_max maximum minimum "
    "relu relu6 leaky_relu elu gelu silu mish softplus hardtanh hardswish addcmul addcdiv lerp "
    "masked_fill round floor sign nan_to_num eq ne lt le gt ge logical_not logical_and logical_or"
)
_OPERATORS = "add", "sub", "mul", "truediv", "pow", "and", "or", "xor"
_ELEMENTWISE = frozenset(
    _functions(_ARITHMETIC)
    + _functions(" ".join(f"{name}_" for name in _ARITHMETIC.split()))
    + _functions(" ".join(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r", "i")))
    + _functions("__neg__ __invert__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__ where")
    + _functions("float double half bfloat16 contiguous clone detach copy_ zero_ fill_")
)
# DTensor has no rule for their gradients.
_ONLY_ON_SHARDS = frozenset(_functions("hardswish hardtanh hardtanh_ relu6"))
# They ask what a tensor is, or belong to autograd, and read none of its elements.
_QUESTIONS = (
    "__get__ __set__ __len__ __hash__ __dir__ __repr__ __format__ __deepcopy__ __reduce_ex__ size "
    "dim ndimension numel nelement stride storage_offset element_size is_contiguous is_complex "
    "is_floating_point is_inference get_device _is_view result_type requires_grad_ register_hook "
    "register_post_accumulate_grad_hook retain_grad backward grad"
)
ABOUT_A_TENSOR = frozenset(_QUESTIONS.split())
_IN_PLACE_OPERATORS = frozenset(
    ["__setitem__", *[f"__i{name}__" for name in (*_OPERATORS, "floordiv", "mod")]]
)
_MAKERS = frozenset(
    _functions(
        "new_zeros new_ones new_full new_empty new_tensor zeros_like ones_like full_like "
        "empty_like rand_like randn_like"
    )
)
_CHANGING_A_VIEW = "t_", "transpose_", "as_strided_", "swapaxes_", "swapdims_", "detach_"
_TAKING_AN_EXAMPLE = frozenset(_functions("to type_as view_as reshape_as expand_as"))


def tensors_in(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    found = []
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            found.append(value)
        elif type(value) in (list, tuple):
            found += [item for item in value if isinstance(item, Tensor)]
    return found


def mapped(
    change: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    def changed(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)([changed(item) for item in value])
        return change(value) if isinstance(value, Tensor) else value

    return [changed(value) for value in args], {k: changed(v) for k, v in kwargs.items()}


def written(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    """The tensors that a call changes in place."""
    if kwargs.get("out") is not None:
        return tensors_in([kwargs["out"]], {})
    is_in_place = name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))
    return tensors_in(args[:1], {}) if is_in_place or kwargs.get("inplace") else []


def run_call(
    placer: Placer,
    func: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    targets: Sequence[Tensor],
) -> Any:
    """`targets` are the tensors that it changes."""
    if func in _MAKERS:
        args, kwargs = mapped(_stand_in, args, kwargs)
        return func(*args, **kwargs)
    if func in _TAKING_AN_EXAMPLE:
        rest, kwargs = mapped(_stand_in, args[1:], kwargs)
        args = [args[0], *rest]
    run = _ON_SHARDS.get(func)
    given = [placements_of(x) for x in tensors_in(args, kwargs)]
    is_pending = any([Partial in map(type, own) for own in given]) and run is not views.reshape
    if not targets and (is_pending or placer.replicated in given):
        args, kwargs = mapped(lambda x: _settled(placer, x), args, kwargs)
        given = [placements_of(x) for x in tensors_in(args, kwargs)]
    if not any(given):
        return func(*args, **kwargs)
    made = NotImplemented
    if func in (Tensor.to, Tensor.type_as):
        made = _converted(placer, func, args, kwargs)
    elif func in _ELEMENTWISE and "out" not in kwargs and (args[1:] or func is not torch.where):
        made = _elementwise(placer, func, args, kwargs, targets)
    elif run and "out" not in kwargs and _accepts(run, len(args), tuple(kwargs)):
        made = run(placer, func, *args, **kwargs)
    elif _has_generated_rule(func):
        args, kwargs = mapped(
            lambda x: placer.placed(x, placements_of(x) or placer.replicated), args, kwargs
        )
        [made], _ = mapped(lambda x: _settled(placer, x), [func(*args, **kwargs)], {})
    if made is NotImplemented:
        return _on_whole_tensors(placer, func, args, kwargs, targets)
    return made


@cache
def _accepts(run: Function, count: int, names: tuple[str, ...]) -> bool:
    """PyTorch has several names for some arguments, and options that are not followed here."""
    try:
        signature(run).bind(*[None] * (count + 2), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _has_generated_rule(func: Any) -> bool:
    if isinstance(func, torch._ops.OpOverloadPacket):
        return all(_has_generated_rule(getattr(func, name)) for name in func.overloads())
    if func not in DTensor._op_dispatcher._custom_op_handlers or func.namespace == "aten":
        return False
    # PyTorch would take such an operator apart before DTensor sees it.
    return not func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


def _stand_in(x: Tensor) -> Tensor:
    if not isinstance(x, DTensor):
        return x
    return torch.empty((), dtype=x.dtype, device=x.device).expand(x.shape)


def _settled(placer: Placer, x: Tensor) -> Tensor:
    """With no pending sum, and plain if it is whole."""
    return shard_of(x) if placements_of(x) == placer.replicated else placer.summed(x)


def _converted(
    placer: Placer, func: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    x, axes = args[0], layers.broadcast(args[0].ndim)
    if "memory_format" in kwargs:
        return NotImplemented
    like = func(torch.empty(0, dtype=x.dtype, device=x.device), *args[1:], **kwargs)
    if like.device != x.device:
        return NotImplemented
    if like.dtype == x.dtype and not kwargs.get("copy"):
        return x
    if has_strides(x.placements):
        return placer.on_shards(lambda shard: shard.to(like.dtype, copy=True), [(x, axes)], axes)
    return x.to(like.dtype, copy=True)


def _elementwise(
    placer: Placer,
    func: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    targets: Sequence[Tensor],
) -> Any:
    tensors = tensors_in(args, kwargs)
    operands = [(x, layers.broadcast(x.ndim)) for x in tensors]

    def run(*given: Tensor) -> Any:
        left = list(given)
        new_args, new_kwargs = mapped(lambda _: left.pop(0), args, kwargs)
        return func(*new_args, **new_kwargs)

    layouts = placer.agreed(operands)
    is_known = func not in _ONLY_ON_SHARDS
    is_plain = is_known and not any(has_strides(placements_of(x)) for x in tensors)
    if targets:
        if not is_known or layouts[0] != placements_of(tensors[0]):
            return NotImplemented
        return run(tensors[0], *[placer.placed(x, own) for x, own in zip(tensors[1:], layouts[1:])])
    if not is_plain or all(own == placer.replicated for own in layouts):
        return placer.on_shards(run, operands, layers.broadcast(max([x.ndim for x in tensors])))
    if len(tensors) == 1 and layouts[0] == tensors[0].placements:
        return func(*args, **kwargs)
    return run(*[placer.placed(x, own) for x, own in zip(tensors, layouts)])


def _on_whole_tensors(
    placer: Placer,
    func: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    targets: Sequence[Tensor],
) -> Any:
    if kwargs.get("max_norm") is not None or func in (Tensor.resize_, Tensor.set_):
        raise ShardingError(_cannot_change(func))
    sharded = [x for x in targets if isinstance(x, DTensor)]
    copies = {id(x): placer.moved(x, placer.replicated) for x in sharded}
    args, kwargs = mapped(
        lambda x: copies[id(x)] if id(x) in copies else placer.whole(x), args, kwargs
    )
    made = func(*args, **kwargs)
    for x in sharded:
        copy = copies[id(x)]
        is_pending = any(placement.is_partial() for placement in x.placements)
        if is_pending or copy.shape != x.shape or func.__name__ in _CHANGING_A_VIEW:
            raise ShardingError(_cannot_change(func))
        x.copy_(placer.placed(copy, x.placements))
        made = x if made is copy else made
    return made


def _cannot_change(func: Function) -> str:
    return (
        f"{func.__name__} changes a sharded tensor in place, in a way that its shards cannot "
        "follow; use the form that returns a new tensor, or a layout that keeps it whole"
    )
