"""Finds the causal mask, the window and the segments in a mask that a model computes.

Nothing is guessed: a term of the mask is replaced only if it is an affine function of its indices,
compared with another, or says that a query's id equals a key's. All other terms are kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from math import inf
from typing import Any, NamedTuple

from shardwise.frontend.aten._affine import (
    INDEX_TYPES,
    ORDERS,
    Affine,
    affine,
    coordinates_of,
    padded,
)
from shardwise.frontend.aten.elementwise import largest
from shardwise.frontend.builder import Builder, Tensor


class Mask(NamedTuple):
    """A query sees a key if `lowest <= key - query <= highest`, and the other two let it."""

    lowest: int | None = None
    highest: int | None = None
    rest: Tensor | None = None
    segments: tuple[Tensor, Tensor] | None = None  # [batch, queries] and [batch, keys] to be equal


class _Segments(NamedTuple):
    term: Tensor
    ids: tuple[Tensor, Tensor]


def split_mask(b: Builder, mask: Tensor, queries: int, keys: int) -> Mask:
    """Layers that share a mask share what is left of it, too."""
    key = mask, queries, keys
    if key not in b.memo:
        b.memo[key] = _split(b, *key)
    found: Mask = b.memo[key]
    return found


def _split(b: Builder, mask: Tensor, queries: int, keys: int) -> Mask:
    if added := _as_boolean(mask):
        seen, penalty = added
        found = _split(b, seen, queries, keys)
        # A finite penalty hides nothing from a query that sees no key, so each must see itself.
        sees_itself = (found.lowest or 0) <= 0 <= (found.highest or 0) and queries <= keys
        sees_itself = sees_itself and not found.rest and len({*(found.segments or ())}) < 2
        return (
            found
            if (penalty == -inf and found.rest is not seen) or sees_itself
            else Mask(rest=mask)
        )
    terms = list(_terms(mask))
    varying = [term for term in terms if affine(term) is None]
    segments = next(filter(None, (_segments(b, term, queries, keys) for term in varying)), None)
    positions = _counted(segments.ids[0]) if segments and len({*segments.ids}) == 1 else None
    values = partial(_inside_segment, b, positions) if positions else affine
    others = [term for term in terms if not segments or term is not segments.term]
    bands = {term: _band(term, queries, keys, values) for term in others}
    found = _intersection(list(bands.values()))._replace(
        segments=segments.ids if segments else None
    )
    kept = [_without_lookup(b, term) for term, band in bands.items() if band is None]
    if len(kept) > 1 and found == Mask():  # nothing is gained by joining the terms anew
        return Mask(rest=mask)
    return found._replace(rest=reduce(b.logical_and, kept) if kept else None)


def _as_boolean(mask: Tensor) -> tuple[Tensor, float] | None:
    """Of a mask that adds 0 or else the least number: where it adds 0, and that number."""
    call = mask.made_by("where")
    if not call or mask.dtype == "bool" or _filling(call["x"]) != 0:
        return None
    penalty = _filling(call["y"])
    is_least = penalty is not None and penalty <= -largest(mask.dtype)
    return (call["condition"], penalty) if is_least else None


def _segments(b: Builder, term: Tensor, queries: int, keys: int) -> _Segments | None:
    """The ids in `query_ids[:, None, :, None] == key_ids[:, None, None, :]`."""
    call = term.made_by("equal")
    if not call or term.ndim > 4 or 1 in (queries, keys) or call["x"].dtype not in INDEX_TYPES:
        return None
    by_shape = {padded(x.shape, 4, 1)[1:]: x for x in (call["x"], call["y"])}
    if by_shape.keys() != {(1, queries, 1), (1, 1, keys)}:
        return None
    sides = [_without_lookup(b, by_shape[shape]) for shape in ((1, queries, 1), (1, 1, keys))]
    of_queries, of_keys = (
        b.reshape(x, (padded(x.shape, 4, 1)[0], n)) for x, n in zip(sides, (queries, keys))
    )
    return _Segments(term, (of_queries, of_keys))


def _counted(ids: Tensor) -> Tensor | None:
    """The positions of which the ids are `(diff(positions, prepend=...) != 1).cumsum(1)`."""
    total = ids.made_by("cumsum")
    is_plain = total and not (total["flatten"] or total["exclusive"] or total["reverse"])
    flags = total and is_plain and total["axis"] == 1 and total["x"].made_by("cast")
    jumps = flags and flags["x"].made_by("not_equal")
    steps = jumps and _filling(jumps["y"]) == 1 and jumps["x"].made_by("subtract")
    if not steps or {ids.dtype, steps["x"].dtype} - {"int64", "int32"}:
        return None
    later, earlier = (steps[side].made_by("slice") for side in "xy")
    joined = later and earlier and later["input"] is earlier["input"] and later["input"]
    if not joined or not (join := joined.made_by("concat")) or join["axis"] != 1:
        return None
    cuts = [(*call["axes"], *call["starts"], *call["decrease_axis"]) for call in (later, earlier)]
    shapes = [x.shape for x in (*join["x"], steps["x"], steps["y"])]
    fits = cuts == [(1, 1), (1, 0)] and shapes == [(ids.shape[0], 1), *3 * [ids.shape]]
    return _unexpanded(join["x"][1]) if fits else None


def _unexpanded(x: Tensor) -> Tensor:
    call = x.made_by("expand")
    return call["x"] if call else x


def _inside_segment(b: Builder, positions: Tensor, x: Tensor) -> Affine | None:
    """There, a position is its index plus some offset, whose multiple is a fifth, leading step."""
    of = partial(_inside_segment, b, positions)
    if (call := x.made_by("scale")) and call["scale"] == 1 and isinstance(call["bias"], int):
        return (values := of(call["x"])) and Affine(call["bias"], ()).plus(values)
    if call := x.made_by("subtract"):
        first, second = of(call["x"]), of(call["y"])
        return first and second and first.plus(second, -1)
    call = x.made_by("gather_nd")
    if call and _unexpanded(call["x"]) is positions and _without_lookup(b, x) is not x:
        batch, length = call["x"].shape
        forms = {(batch, 1, length, 1): (1, 0, 0, 1, 0), (batch, 1, 1, length): (1, 0, 0, 0, 1)}
        return Affine(0, forms[x.shape]) if x.shape in forms else None
    return affine(x)


def _terms(mask: Tensor) -> Iterator[Tensor]:
    """Tensors that broadcast to the mask, and all let a key through just where it does."""
    waiting, seen = [mask], set()
    while waiting:
        term = waiting.pop()
        if term in seen:
            continue
        seen.add(term)
        both = term.made_by("bitwise_and") or term.made_by("logical_and")
        if both and both["x"].dtype == both["y"].dtype == "bool":
            waiting += both["y"], both["x"]
        elif (call := term.made_by("expand")) or (call := _leading_axes_added(term)):
            waiting.append(call["x"])
        else:
            yield term


def _leading_axes_added(x: Tensor) -> Mapping[str, Any] | None:
    call = x.made_by("unsqueeze") or x.made_by("reshape")
    return call if call and padded(call["x"].shape, x.ndim, 1) == x.shape else None


def _band(
    term: Tensor, queries: int, keys: int, values: Callable[[Tensor], Affine | None]
) -> Mask | None:
    """The term as bounds on `key - query`, if it is nothing else."""
    if term.dtype == "bool" and (value := affine(term)) and value.start:
        return Mask()
    if term.producer is None or padded(term.shape, 2, 1)[-2:] != (queries, keys):
        return None
    op, call = term.producer.op, term.producer.arguments
    if op in ("tril", "triu"):
        filling, diagonal = _filling(call["x"]), call["diagonal"]
        if term.dtype == "bool" and filling:
            return Mask(None, diagonal) if op == "tril" else Mask(diagonal)
        if term.dtype != "bool" and filling == -inf:  # it is added, so the zeros are seen
            return Mask(diagonal + 1) if op == "tril" else Mask(None, diagonal - 1)
    if op not in ORDERS:
        return None
    sign, margin = ORDERS[op]
    less, more = (call["x"], call["y"])[::sign]
    distance = less.made_by("abs")
    x, y = values(distance["x"] if distance else less), values(more)
    if not (x and y):
        return None
    excesses = [
        Affine(margin, ()).plus(x, way).plus(y, -1) for way in (1, -1)[: 1 + bool(distance)]
    ]
    bands = [_half_plane(excess, queries, keys) for excess in excesses]
    return _intersection(bands) if all(bands) else None


def _half_plane(excess: Affine, queries: int, keys: int) -> Mask | None:
    """`excess <= 0` as a bound on `key - query`, if it is one."""
    *others, by_query, by_key = padded(excess.steps, 2, 0)
    for way in (1, -1) if not any(others) else ():
        if (by_query == -way or queries == 1) and (by_key == way or keys == 1):
            return Mask(None, -excess.start) if way == 1 else Mask(excess.start)
    return None


def _intersection(bands: Sequence[Mask | None]) -> Mask:
    lowest = [band.lowest for band in bands if band and band.lowest is not None]
    highest = [band.highest for band in bands if band and band.highest is not None]
    return Mask(max(lowest, default=None), min(highest, default=None))


def _filling(x: Tensor) -> Any:
    call = x.made_by("full") or x.made_by("full_like")
    return call and call["value"]


def _without_lookup(b: Builder, term: Tensor) -> Tensor:
    """`padding[batch_index, key_index]` as a reshape, which keeps the batch sharded."""
    call = term.made_by("gather_nd")
    coordinates = call and coordinates_of(call, 0)
    if not (call and coordinates and 0 not in term.shape):
        return term
    sizes, axes = call["x"].shape, []
    for size, (start, steps) in zip(sizes, coordinates):
        moving = [axis for axis, step in enumerate(steps) if step]
        if start or [(steps[a], term.shape[a]) for a in moving] != [(1, size)] * (size != 1):
            return term
        axes += moving
    if axes != sorted(set(axes)):
        return term
    return b.reshape(call["x"], [n if axis in axes else 1 for axis, n in enumerate(term.shape)])
