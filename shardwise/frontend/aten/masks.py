"""Finds the causal mask and the window in a mask that a model computes from positions.

Nothing is guessed: a term of the mask is replaced only if it is an affine function of its indices,
compared with another. All other terms are kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from math import inf
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from shardwise.frontend.builder import Builder, Tensor

_INDEX_TYPES = ("int64", "int32", "bool")
_DEEPEST = 64  # a tensor that is more calls from its `arange` is not looked into
# Of `x OP y`: the sign s and the margin m with which it says s * (x - y) + m <= 0.
_ORDERS = {
    "less_equal": (1, 0),
    "less_than": (1, 1),
    "greater_equal": (-1, 0),
    "greater_than": (-1, 1),
}


class Mask(NamedTuple):
    """A query sees a key if `lowest <= key - query <= highest`, and `rest` lets it."""

    lowest: int | None = None
    highest: int | None = None
    rest: Tensor | None = None


class _Affine(NamedTuple):
    """The integers `start + sum(step * index)`. An axis of size 1 has the step 0."""

    start: int
    steps: tuple[int, ...]

    def plus(self, other: _Affine, times: int = 1) -> _Affine:
        rank = max(len(self.steps), len(other.steps))
        pairs = zip(_padded(self.steps, rank, 0), _padded(other.steps, rank, 0))
        return _Affine(self.start + times * other.start, tuple([a + times * b for a, b in pairs]))

    def lies_in(self, shape: Sequence[int], least: int, most: int) -> bool:
        reaches = [step * (size - 1) for step, size in zip(self.steps, shape)]
        below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return least <= self.start + below and self.start + above <= most


_affines: WeakKeyDictionary[Tensor, _Affine | None] = WeakKeyDictionary()


def split_mask(b: Builder, mask: Tensor, queries: int, keys: int) -> Mask:
    """Layers that share a mask share what is left of it, too."""
    key = mask, queries, keys
    if key not in b.memo:
        b.memo[key] = _split(b, *key)
    found: Mask = b.memo[key]
    return found


def _split(b: Builder, mask: Tensor, queries: int, keys: int) -> Mask:
    bands = {term: _band(term, queries, keys) for term in _terms(mask)}
    band = _intersection(list(bands.values()))
    kept = [_without_lookup(b, term) for term, found in bands.items() if found is None]
    if len(kept) > 1 and band == Mask():  # nothing is gained by joining the terms anew
        return Mask(rest=mask)
    return band._replace(rest=reduce(b.logical_and, kept) if kept else None)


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
    return call if call and _padded(call["x"].shape, x.ndim, 1) == x.shape else None


def _band(term: Tensor, queries: int, keys: int) -> Mask | None:
    """The term as bounds on `key - query`, if it is nothing else."""
    if term.dtype == "bool" and (value := _affine(term)) and value.start:
        return Mask()
    if term.producer is None or _padded(term.shape, 2, 1)[-2:] != (queries, keys):
        return None
    op, call = term.producer.op, term.producer.arguments
    if op in ("tril", "triu"):
        filling, diagonal = _filling(call["x"]), call["diagonal"]
        if term.dtype == "bool" and filling:
            return Mask(None, diagonal) if op == "tril" else Mask(diagonal)
        if term.dtype != "bool" and filling == -inf:  # it is added, so the zeros are seen
            return Mask(diagonal + 1) if op == "tril" else Mask(None, diagonal - 1)
    if op not in _ORDERS:
        return None
    sign, margin = _ORDERS[op]
    less, more = (call["x"], call["y"])[::sign]
    distance = less.made_by("abs")
    x, y = _affine(distance["x"] if distance else less), _affine(more)
    if not (x and y):
        return None
    excesses = [
        _Affine(margin, ()).plus(x, way).plus(y, -1) for way in (1, -1)[: 1 + bool(distance)]
    ]
    bands = [_half_plane(excess, queries, keys) for excess in excesses]
    return _intersection(bands) if all(bands) else None


def _half_plane(excess: _Affine, queries: int, keys: int) -> Mask | None:
    """`excess <= 0` as a bound on `key - query`, if it is one."""
    *others, by_query, by_key = _padded(excess.steps, 2, 0)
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
    coordinates = call and _coordinates(call, 0)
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


def _padded(items: Sequence[int], rank: int, filler: int) -> tuple[int, ...]:
    return (filler,) * (rank - len(items)) + tuple(items)


def _affine(x: Tensor, depth: int = 0) -> _Affine | None:
    """The elements of an integer tensor, if they are affine in their indices, or a boolean's."""
    if x.producer is None or x.dtype not in _INDEX_TYPES or 0 in x.shape or depth > _DEEPEST:
        return None
    if x not in _affines:
        _affines[x] = None
        if found := _derived(x, x.producer.op, x.producer.arguments, depth + 1):
            steps = zip(_padded(found.steps, x.ndim, 0), x.shape)
            found = _Affine(found.start, tuple([step * (size > 1) for step, size in steps]))
            if x.dtype == "bool":
                _affines[x] = None if any(found.steps) else found._replace(start=found.start != 0)
            elif found.lies_in(x.shape, -(2**31), 2**31 - 1):
                _affines[x] = found
    return _affines[x]


def _derived(x: Tensor, op: str, call: Mapping[str, Any], depth: int) -> _Affine | None:
    def of(name: str) -> _Affine | None:
        return _affine(call[name], depth)

    def are_integers(*names: str) -> bool:
        return all(isinstance(call[name], int) for name in names)

    match op:
        case "full" | "full_like" if are_integers("value"):
            return _Affine(call["value"], ())
        case "arange" if are_integers("start", "step"):
            return _Affine(call["start"], (call["step"],))
        case "cast" | "expand":
            return of("x")
        case "unsqueeze" | "reshape" if a := of("x"):
            return _regrouped(a, call["x"].shape, x.shape)
        case "scale" if are_integers("scale", "bias") and call["bias_after_scale"]:
            return (a := of("x")) and _Affine(call["bias"], ()).plus(a, call["scale"])
        case "add" | "subtract" if (a := of("x")) and (other := of("y")):
            return a.plus(other, 1 if op == "add" else -1)
        case "equal" | "not_equal" if (a := of("x")) and (other := of("y")):
            start, steps = a.plus(other, -1)
            return None if any(steps) else _Affine((start == 0) == (op == "equal"), ())
        case "cumsum" if (a := of("x")) and not a.start and not any(a.steps):
            return _Affine(0, ())
        case "slice" if (a := of("input")) and min(call["starts"]) >= 0:
            skipped = sum(a.steps[axis] * at for axis, at in zip(call["axes"], call["starts"]))
            left = [s for axis, s in enumerate(a.steps) if axis not in call["decrease_axis"]]
            return _Affine(a.start + skipped, tuple(left))
        case "concat":
            return _joined(call["x"], x.axis(call["axis"]), depth)
        case "gather_nd" if (a := of("x")) and (coordinates := _coordinates(call, depth)):
            pairs = zip(coordinates, a.steps)
            return reduce(lambda total, pair: total.plus(*pair), pairs, _Affine(a.start, ()))
    return None


def _regrouped(values: _Affine, old: Sequence[int], new: Sequence[int]) -> _Affine | None:
    """After axes of size 1 come and go."""
    if [size for size in old if size > 1] != [size for size in new if size > 1]:
        return None
    steps = (step for step, size in zip(values.steps, old) if size > 1)
    return _Affine(values.start, tuple([next(steps) if size > 1 else 0 for size in new]))


def _joined(parts: Sequence[Tensor], axis: int, depth: int) -> _Affine | None:
    values = [found for part in parts if (found := _affine(part, depth))]
    if len(values) != len(parts) or len(parts) < 2:
        return None
    first, offset = values[0], 0
    step = first.steps[axis] if parts[0].shape[axis] > 1 else values[1].start - first.start
    steps = (*first.steps[:axis], step, *first.steps[axis + 1 :])
    for part, found in zip(parts, values):
        own = tuple([each * (size > 1) for each, size in zip(steps, part.shape)])
        if found != (first.start + step * offset, own):
            return None
        offset += part.shape[axis]
    return _Affine(first.start, steps)


def _coordinates(gather: Mapping[str, Any], depth: int) -> list[_Affine] | None:
    """Those of each element that a `gather_nd` takes, if they are affine and none is negative."""
    index, sizes = gather["index"], gather["x"].shape
    stack = index.made_by("stack")
    if not stack or index.axis(stack["axis"]) != index.ndim - 1 or len(stack["x"]) != len(sizes):
        return None
    found = [
        values
        for part, size in zip(stack["x"], sizes)
        if (values := _affine(part, depth)) and values.lies_in(part.shape, 0, size - 1)
    ]
    return found if len(found) == len(sizes) else None
