"""Attention, as one op whatever its rank, with no mask or head that it can do without."""

from math import lcm, prod

from shardwise.frontend.aten._masks import Mask, split_mask
from shardwise.frontend.builder import Builder, Tensor, Unmappable


def attention(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
) -> Tensor:
    *batch, heads, queries, _ = (1,) * (4 - len(b.shape)) + b.shape
    keys = key.shape[-2]
    found = split_mask(b, attn_mask, queries, keys) if attn_mask else Mask()
    lowest, highest, mask, segments = found
    if is_causal:
        highest = min(highest or 0, 0)
    if lowest is not None and highest is not None and lowest > highest:  # no window is empty
        lowest, highest, mask, segments = None, 0 if is_causal else None, attn_mask, None
    if mask:
        mask = _with_heads(b, mask if mask.dtype == "bool" else b.cast(mask))
        mask = _batched(b, mask, batch if prod(mask.shape[:-3]) != 1 else [1] * len(batch))

    q, k, v = (_with_heads(b, x) for x in (query, key, value))
    if (plain := _unrepeated(k)) and (same := _unrepeated(v)):
        k, v = plain, same
    shared = lcm(k.shape[-3], v.shape[-3])
    pairs = (q, heads), (k, shared), (v, shared)
    q, k, v = (_batched(b, _repeated(b, b.cast(x), count), batch) for x, count in pairs)
    if scale == 0:  # which our op takes for the default
        q = b.affine(q, 0)
    causal, window, first_query = _placed(lowest, highest, keys)
    options = causal, scale or 0.0, dropout_p, window, first_query
    if not (segments or sinks or softcap):
        return b.reshape(b.scaled_dot_product_attention(q, k, v, mask, *options), b.shape)
    ids = [x if x.shape[0] == 1 else _for_each_example(b, x, batch) for x in segments or ()]
    out = b.general_attention(q, k, v, mask, *(ids or (None, None)), sinks, *options, softcap)
    return b.reshape(out, b.shape)


def _for_each_example(b: Builder, ids: Tensor, batch: list[int]) -> Tensor:
    return b.reshape(b.expand(ids, (*batch, ids.shape[1])), (prod(batch), ids.shape[1]))


def variable_length(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor | None,
    max_q: int,
    max_k: int,
    is_causal: bool = False,
    scale: float | None = None,
    window_size: list[int] | None = None,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    **_: object,
) -> Tensor:
    """`varlen_attn`, whose window is the keys seen to the left and to the right; -1 for all."""
    left, right = (max(size, -1) for size in window_size or (-1, -1))
    causal = is_causal or right == 0
    if not causal and left != right:
        raise Unmappable("its window is neither causal nor centred")
    if scale == 0:  # which our ops take for the default
        query = b.affine(query, 0)
    options = causal, scale or 0.0, left + 1
    if block_table and seqused_k:
        return b.paged_attention(query, key, value, cu_seq_q, seqused_k, block_table, *options)
    if block_table or seqused_k or not cu_seq_k:
        raise Unmappable("its keys are neither packed nor paged")
    return b.packed_attention(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *options)


def _placed(lowest: int | None, highest: int | None, keys: int) -> tuple[bool, int, int]:
    """`causal`, `window` and `first_query`, for bounds on `key - query`."""
    if lowest is None:
        return highest is not None, 0, highest or 0
    if highest and highest == -lowest:
        return False, highest + 1, 0
    highest = max(keys, lowest) if highest is None else highest
    return True, highest - lowest + 1, highest


def _with_heads(b: Builder, x: Tensor) -> Tensor:
    return x if x.ndim >= 4 else b.reshape(x, (1,) * (4 - x.ndim) + x.shape)


def _batched(b: Builder, x: Tensor, batch: list[int]) -> Tensor:
    return b.reshape(b.expand(x, (*batch, *x.shape[-3:])), (prod(batch), *x.shape[-3:]))


def _repeated(b: Builder, x: Tensor, heads: int) -> Tensor:
    """With each head once for each of the `heads` that share it."""
    *batch, own, length, width = x.shape
    if own == heads:
        return x
    copies = b.expand(b.unsqueeze(x, [x.ndim - 2]), (*batch, own, heads // own, length, width))
    return b.reshape(copies, (*batch, heads, length, width))


def _unrepeated(x: Tensor) -> Tensor | None:
    """What `_repeated` would make x from, as `repeat_kv` and `repeat_interleave` do."""
    merge = x.made_by("reshape")
    copy = merge and merge["x"].made_by("expand")
    widen = copy and (copy["x"].made_by("unsqueeze") or copy["x"].made_by("reshape"))
    if not (merge and copy and widen) or widen["x"].ndim != x.ndim or 0 in x.shape:
        return None
    source: Tensor = widen["x"]
    *batch, own, length, width = source.shape
    group = x.shape[-3] // own
    shapes = [(*batch, *heads, length, width) for heads in ((own, 1), (own, group), (own * group,))]
    return source if [copy["x"].shape, merge["x"].shape, x.shape] == shapes else None
