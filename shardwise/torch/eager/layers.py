"""Products, attention, embeddings, norms and losses, run on shards.

Each takes the placer, PyTorch's function and that function's arguments. It gives NotImplemented
for a call that must run on whole tensors. A weight comes first among the operands, so that it
stays put.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Placement, Shard

from shardwise.torch.eager.placing import (
    Placer,
    axis_of,
    blocks_of,
    has_strides,
    placements_of,
)
from shardwise.torch.eager.wrapping import WHOLE, shard_of, wrapped
from shardwise.torch.kernels.table import check_indices
from shardwise.torch.seeding import draw_seed, mixed, seeded

__all__: list[str] = []

Function = Callable[..., Any]


def broadcast(ndim: int) -> list[Any]:
    """Names for axes that are matched from the last."""
    return list(range(-ndim, 0))


def linear(
    placer: Placer, func: Function, input: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Any:
    if (
        weight.ndim != 2
        or input.shape[-1:] != weight.shape[1:]
        or (bias is not None and bias.ndim != 1)
    ):
        return NotImplemented
    rows = broadcast(input.ndim - 1)
    return placer.on_shards(
        lambda w, x, b=None: func(x, w, b),
        [(weight, ["n", "k"]), (input, [*rows, "k"])],
        [*rows, "n"],
        None if bias is None else (bias, ["n"]),
    )


def add_matmul(placer: Placer, func: Function, input: Tensor, mat1: Tensor, mat2: Tensor) -> Any:
    if (mat1.ndim, mat2.ndim) != (2, 2) or input.ndim > 2 or mat1.shape[1] != mat2.shape[0]:
        return NotImplemented
    return placer.on_shards(
        lambda w, x, b: func(b, x, w),
        [(mat2, ["k", "n"]), (mat1, ["m", "k"])],
        ["m", "n"],
        (input, ["m", "n"][2 - input.ndim :]),
    )


def matmul(placer: Placer, func: Function, x: Tensor, y: Tensor) -> Any:
    if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-2]:
        return NotImplemented
    left, right = (x, [*broadcast(x.ndim - 2), "m", "k"]), (y, [*broadcast(y.ndim - 2), "k", "n"])
    result = [*broadcast(max(x.ndim, y.ndim) - 2), "m", "n"]
    if y.ndim == 2:
        return placer.on_shards(lambda b, a: func(a, b), [right, left], result)
    return placer.on_shards(func, [left, right], result)


def einsum(placer: Placer, func: Function, equation: Any, *tensors: Any) -> Any:
    if not isinstance(equation, str) or "->" not in equation or "." in equation:
        return NotImplemented
    left, result = equation.replace(" ", "").split("->")
    terms = left.split(",")
    if len(tensors) == 1 and not isinstance(tensors[0], Tensor):
        tensors = tensors[0]
    if [len(set(t)) for t in terms] != [x.ndim for x in tensors] or any(
        len(set(term)) != len(term) for term in terms
    ):
        return NotImplemented
    operands = [(x, list(term)) for x, term in zip(tensors, terms)]
    return placer.on_shards(lambda *xs: func(equation, *xs[::-1]), operands[::-1], list(result))


def convolution(
    placer: Placer,
    func: Function,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    if groups != 1 or input.ndim != weight.ndim or input.shape[1] != weight.shape[1]:
        return NotImplemented
    window = [None] * (input.ndim - 2)
    return placer.on_shards(
        lambda w, x, b=None: func(x, w, b, stride, padding, dilation),
        [(weight, ["n", "k", *window]), (input, ["m", "k", *window])],
        ["m", "n", *window],
        None if bias is None else (bias, ["n"]),
    )


def attention(
    placer: Placer,
    func: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    """A sharded sequence is traded for sharded heads, as in DeepSpeed-Ulysses."""
    tensors = [query, key, value]
    if any(x.ndim != 4 or len(x) != len(query) for x in tensors):
        return NotImplemented
    layout: list[Placement] = []
    for at, n in enumerate(placer.sizes):
        given = [axis_of(placements_of(x)[at]) for x in tensors if placements_of(x)]
        axes = [axis for axis in given if axis is not None]
        axis = min(axes[0], 1) if axes else None
        count = 0 if axis is None else n * placer.count(tuple(layout), axis)
        fits = count and all(x.shape[axis] % count == 0 for x in tensors)
        layout.append(Shard(axis) if fits else WHOLE)
    layouts = [tuple(layout)] * 3
    if attn_mask is not None:
        mask = (
            attn_mask
            if attn_mask.ndim == 4
            else placer.whole(attn_mask)[(None,) * (4 - attn_mask.ndim)]
        )
        tensors.append(mask)
        layouts.append(tuple([WHOLE if mask.shape[axis_of(p) or 0] == 1 else p for p in layout]))
    q, k, v, *masks = placer.shards(tensors, layouts)
    arguments = q, k, v, masks[0] if masks else None, dropout_p, is_causal
    run = with_own_noise(placer, layouts[0], func) if dropout_p else func
    out = placer.joined(run(*arguments, **options), layouts[0], dict(enumerate(query.shape[:2])))
    had = placements_of(query)
    return placer.moved(out, had) if Shard(2) in had and Shard(3) not in had else out


def with_own_noise(placer: Placer, placements: Sequence[Placement], func: Function) -> Function:
    """Each shard draws its own numbers, and the ranks' generators stay in step."""

    def run(first: Tensor, *args: Any, **kwargs: Any) -> Any:
        shard = [at for at, p in zip(placer.coordinate, placements) if p != WHOLE]
        with seeded(mixed(draw_seed(), shard), first.device):
            return func(first, *args, **kwargs)

    return run


def dropout(
    placer: Placer,
    func: Function,
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> Any:
    if not (p and training):
        return input
    axes = broadcast(input.ndim)
    run = with_own_noise(placer, placer.agreed([(input, axes)])[0], func)
    out = placer.on_shards(lambda x: run(x, p), [(input, axes)], axes)
    return input.copy_(placer.placed(out, input.placements)) if inplace else out


def embedding(
    placer: Placer,
    func: Function,
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    if max_norm is not None or scale_grad_by_freq or sparse:
        return NotImplemented
    rows, size = broadcast(input.ndim), len(weight)
    vocabulary = None if has_strides(placements_of(weight)) else "v"
    operands = [(weight, [vocabulary, "n"]), (input, rows)]
    start = placer.start(placer.agreed(operands)[0], 0, size)

    def look_up(table: Tensor, ids: Tensor) -> Any:
        if len(table) == size:
            return func(ids, table, padding_idx)
        check_indices(ids, size, "embedding")
        is_held = (ids >= start) & (ids < start + len(table))
        padding = -1 if padding_idx is None else padding_idx % size - start
        found = func((ids - start) * is_held, table, padding if 0 <= padding < len(table) else None)
        return found.where(is_held.unsqueeze(-1), 0)

    return placer.on_shards(look_up, operands, [*rows, "n"])


def cross_entropy(
    placer: Placer,
    func: Function,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """The logits are never gathered."""
    is_usual = weight is None and size_average is None and reduce is None and not label_smoothing
    is_usual &= reduction in ("none", "sum", "mean") and target.dtype == torch.int64
    if not is_usual or input.ndim < 2 or target.shape != (len(input), *input.shape[2:]):
        return NotImplemented
    rows, classes = broadcast(target.ndim), input.shape[1]
    is_strided = any(axis_of(p) == 1 and blocks_of(p) > 1 for p in placements_of(input))
    factors = [rows[0], None if is_strided else "c", *rows[1:]]
    labels = placer.whole(target)
    layouts = placer.agreed([(input, factors), (labels, rows)])
    logits, own = placer.shards([input, labels], layouts)
    if logits.shape[1] == classes:
        losses = func(logits, own, ignore_index=ignore_index, reduction="none")
    else:
        losses = _of_some_classes(placer, layouts[0], logits, own, classes, ignore_index)
    losses = placer.whole(placer.joined(losses, layouts[1], dict(enumerate(labels.shape))))
    if reduction == "none":
        return losses.clone()
    total = losses.sum(dtype=torch.promote_types(losses.dtype, torch.float32))
    return (total if reduction == "sum" else total / (labels != ignore_index).sum()).to(
        losses.dtype
    )


def _of_some_classes(
    placer: Placer,
    placements: tuple[Placement, ...],
    logits: Tensor,
    labels: Tensor,
    classes: int,
    ignore_index: int,
) -> Tensor:
    def reduced(part: Tensor, kind: str) -> Tensor:
        terms = tuple([Partial(kind) if axis_of(p) == 1 else WHOLE for p in placements])
        total = wrapped(part, placer.mesh, terms, part.shape)
        return shard_of(total.redistribute(placer.mesh, placer.replicated))

    counts = labels != ignore_index
    check_indices(labels * counts, classes, "cross entropy")
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    shifted = wide - reduced(wide.detach().amax(1, keepdim=True), "max")
    places = labels - placer.start(placements, 1, classes)
    is_held = (places >= 0) & (places < logits.shape[1])
    picked = shifted.gather(1, (places * is_held).unsqueeze(1)).squeeze(1).where(is_held, 0)
    total, picked = reduced(torch.stack([shifted.exp().sum(1), picked]), "sum")
    losses = (total.log() - picked).where(counts, 0)
    return losses if torch.is_autocast_enabled(logits.device.type) else losses.to(logits.dtype)


def norm(
    placer: Placer,
    func: Function,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    **options: Any,
) -> Any:
    """Over the last axes."""
    whole = [None] * len(normalized_shape)
    axes = [*broadcast(input.ndim - len(whole)), *whole]
    affine = {k: x for k, x in {"weight": weight, **options}.items() if isinstance(x, Tensor)}
    return placer.on_shards(
        lambda x, *own: func(x, normalized_shape, **{**options, **dict(zip(affine, own))}),
        [(input, axes), *[(x, whole) for x in affine.values()]],
        axes,
    )


def group_norm(
    placer: Placer, func: Function, input: Tensor, num_groups: int, **options: Any
) -> Any:
    given = [x for x in (input, *options.values()) if placements_of(x)]
    fits = all(not has_strides(x.placements) for x in given) and not num_groups % prod(placer.sizes)
    channels = "c" if fits else None
    axes = ["m", channels, *[None] * (input.ndim - 2)]
    affine = {name: x for name, x in options.items() if isinstance(x, Tensor)}

    def run(x: Tensor, *own: Tensor) -> Any:
        groups = num_groups * x.shape[1] // input.shape[1]
        return func(x, groups, **{**options, **dict(zip(affine, own))})

    return placer.on_shards(run, [(input, axes), *[(x, [channels]) for x in affine.values()]], axes)


def along(
    placer: Placer, func: Function, input: Tensor, dim: Any = None, *args: Any, **options: Any
) -> Any:
    """One that needs all of one axis, and keeps it, as softmax does."""
    if not isinstance(dim, int) or any(isinstance(x, Tensor) for x in (*args, *options.values())):
        return NotImplemented
    axes = broadcast(input.ndim)
    axes[dim] = None
    return placer.on_shards(lambda x: func(x, dim, *args, **options), [(input, axes)], axes)


def top_k(
    placer: Placer, func: Function, input: Tensor, k: int, dim: int = -1, **options: Any
) -> Any:
    return along(placer, lambda x, dim: func(x, k, dim, **options), input, dim)


def summing(
    placer: Placer,
    func: Function,
    input: Tensor,
    dim: Any = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Any:
    """A sum or a mean."""
    axes = broadcast(input.ndim)
    over = [axes[at] for at in ([dim] if isinstance(dim, int) else dim or axes)]
    count = prod([input.shape[at] for at in over])

    def run(x: Tensor) -> Tensor:
        part, own = func(x, over, keepdim, dtype=dtype), prod([x.shape[at] for at in over])
        return part * (own / count) if func.__name__ == "mean" and own != count else part

    result = [None if at in over else at for at in axes if keepdim or at not in over]
    return placer.on_shards(run, [(input, axes)], result)
