"""Finds the integer tensors whose elements are affine in their indices, as an `arange`'s are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from shardwise.frontend.builder import Tensor

INDEX_TYPES = ("int64", "int32", "bool")
_DEEPEST = 64  # a tensor that is more calls from its `arange` is not looked into
# Of `x OP y`: the sign s and the margin m with which it says s * (x - y) + m <= 0.
ORDERS = {
    "less_equal": (1, 0),
    "less_than": (1, 1),
    "greater_equal": (-1, 0),
    "greater_than": (-1, 1),
}


class Affine(NamedTuple):
    """The integers `start + sum(step * index)`. An axis of size 1 has the step 0."""

    start: int
    steps: tuple[int, ...]

    def plus(self, other: Affine, times: int = 1) -> Affine:
        rank = max(len(self.steps), len(other.steps))
        pairs = zip(padded(self.steps, rank, 0), padded(other.steps, rank, 0))
        return Affine(self.start + times * other.start, tuple([a + times * b for a, b in pairs]))

    def lies_in(self, shape: Sequence[int], least: int, most: int) -> bool:
        reaches = [step * (size - 1) for step, size in zip(self.steps, shape)]
        below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return least <= self.start + below and self.start + above <= most


_affines: WeakKeyDictionary[Tensor, Affine | None] = WeakKeyDictionary()


def padded(items: Sequence[int], rank: int, filler: int) -> tuple[int, ...]:
    return (filler,) * (rank - len(items)) + tuple(items)


def affine(x: Tensor, depth: int = 0) -> Affine | None:
    """The elements of an integer tensor, if they are affine in their indices, or a boolean's."""
    if x.producer is None or x.dtype not in INDEX_TYPES or 0 in x.shape or depth > _DEEPEST:
        return None
    if x not in _affines:
        _affines[x] = None
        if found := _derived(x, x.producer.op, x.producer.arguments, depth + 1):
            steps = zip(padded(found.steps, x.ndim, 0), x.shape)
            found = Affine(found.start, tuple([step * (size > 1) for step, size in steps]))
            if x.dtype == "bool":
                _affines[x] = None if any(found.steps) else found._replace(start=found.start != 0)
            elif found.lies_in(x.shape, -(2**31), 2**31 - 1):
                _affines[x] = found
    return _affines[x]


def _derived(x: Tensor, op: str, call: Mapping[str, Any], depth: int) -> Affine | None:
    def of(name: str) -> Affine | None:
        return affine(call[name], depth)

    def are_integers(*names: str) -> bool:
        return all(isinstance(call[name], int) for name in names)

    match op:
        case "full" | "full_like" if are_integers("value"):
            return Affine(call["value"], ())
        case "arange" if are_integers("start", "step"):
            return Affine(call["start"], (call["step"],))
        case "cast" | "expand":
            return of("x")
        case "unsqueeze" | "reshape" if a := of("x"):
            return _regrouped(a, call["x"].shape, x.shape)
        case "scale" if are_integers("scale", "bias") and call["bias_after_scale"]:
            return (a := of("x")) and Affine(call["bias"], ()).plus(a, call["scale"])
        case "add" | "subtract" if (a := of("x")) and (other := of("y")):
            return a.plus(other, 1 if op == "add" else -1)
        case "equal" | "not_equal" if (a := of("x")) and (other := of("y")):
            start, steps = a.plus(other, -1)
            return None if any(steps) else Affine((start == 0) == (op == "equal"), ())
        case "multiply" if (a := of("x")) and (other := of("y")) and not any(other.steps):
            return Affine(0, ()).plus(a, other.start)
        case _ if op in ORDERS and (a := of("x")) and (other := of("y")):
            sign, margin = ORDERS[op]
            excess = Affine(margin, (0,) * x.ndim).plus(a.plus(other, -1), sign)
            return Affine(1, ()) if excess.lies_in(x.shape, -(2**63), 0) else None
        case "cumsum" if (a := of("x")) and not any(a.steps) and not call["reverse"]:
            along = [a.start * (axis == x.axis(call["axis"])) for axis in range(x.ndim)]
            return Affine(0 if call["exclusive"] else a.start, tuple(along))
        case "slice" if (a := of("input")) and min(call["starts"]) >= 0:
            skipped = sum(a.steps[axis] * at for axis, at in zip(call["axes"], call["starts"]))
            left = [s for axis, s in enumerate(a.steps) if axis not in call["decrease_axis"]]
            return Affine(a.start + skipped, tuple(left))
        case "concat":
            return _joined(call["x"], x.axis(call["axis"]), depth)
        case "gather_nd" if (a := of("x")) and (coordinates := coordinates_of(call, depth)):
            pairs = zip(coordinates, a.steps)
            return reduce(lambda total, pair: total.plus(*pair), pairs, Affine(a.start, ()))
    return None


def _regrouped(values: Affine, old: Sequence[int], new: Sequence[int]) -> Affine | None:
    """After axes of size 1 come and go."""
    if [size for size in old if size > 1] != [size for size in new if size > 1]:
        return None
    steps = (step for step, size in zip(values.steps, old) if size > 1)
    return Affine(values.start, tuple([next(steps) if size > 1 else 0 for size in new]))


def _joined(parts: Sequence[Tensor], axis: int, depth: int) -> Affine | None:
    values = [found for part in parts if (found := affine(part, depth))]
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
    return Affine(first.start, steps)


def coordinates_of(gather: Mapping[str, Any], depth: int) -> list[Affine] | None:
    """Those of each element that a `gather_nd` takes, if they are affine and none is negative."""
    index, sizes = gather["index"], gather["x"].shape
    stack = index.made_by("stack")
    if not stack or index.axis(stack["axis"]) != index.ndim - 1 or len(stack["x"]) != len(sizes):
        return None
    found = [
        values
        for part, size in zip(stack["x"], sizes)
        if (values := affine(part, depth)) and values.lies_in(part.shape, 0, size - 1)
    ]
    return found if len(found) == len(sizes) else None
