"""Finds the factors that two shapes of the same elements have in common."""

from collections.abc import Sequence
from math import gcd

from shardwise.engine import Dim, Factor, free, product, whole

Regrouped = tuple[list[Dim], list[Dim], list[list[Factor]]]


def regroup(before: Sequence[int], after: Sequence[int], copied: int = 0) -> Regrouped:
    """The axes of both shapes, and their runs. The first `copied` axes are known to be the same.

    A run is a smallest stretch of axes with as many elements on either side: (4, 6, 5) and
    (2, 12, 5) have the runs 2 x 2 x 6 and 5. Its factors after the first are named "inner".
    """
    if all(size > 0 for size in before):
        return _regroup_known(before, after) if all(n > 0 for n in after) else _whole(before, after)
    if copied:
        same: list[Dim] = [free(size) for size in before[:copied]]
        return _joined((same, same, []), regroup(before[copied:], after[copied:]))
    # One unknown or empty axis on each side is the same axis, if the same lies to either side.
    odd = [[at for at, size in enumerate(shape) if size <= 0] for shape in (before, after)]
    if len(odd[0]) == len(odd[1]) == 1:
        (i,), (j,) = odd
        sides = [(before[:i], after[:j]), (before[i + 1 :], after[j + 1 :])]
        if before[i] == after[j] and all(product(a) == product(b) for a, b in sides):
            same = [free(before[i])]
            return _joined(regroup(*sides[0]), (same, same, []), regroup(*sides[1]))
    return _whole(before, after)


def _whole(before: Sequence[int], after: Sequence[int]) -> Regrouped:
    return [whole(size) for size in before], [whole(size) for size in after], []


def _joined(*parts: Regrouped) -> Regrouped:
    return (
        [dim for part in parts for dim in part[0]],
        [dim for part in parts for dim in part[1]],
        [run for part in parts for run in part[2]],
    )


class _Side:
    """One shape, being dealt its factors from the front."""

    __slots__ = ("axes", "left", "sizes")

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.axes: list[list[Factor]] = []
        self.left = 1  # of the current axis

    def advance(self) -> bool:
        """Move to an axis that has something left, if there is one."""
        while self.left == 1:
            if len(self.axes) == len(self.sizes):
                return False
            self.left = self.sizes[len(self.axes)]
            self.axes.append([])
        return True

    def take(self, factor: Factor) -> Factor:
        self.axes[-1].append(factor)
        self.left //= factor.size
        return factor

    def dims(self) -> list[Dim]:
        self.advance()
        return [axis[0] if len(axis) == 1 else tuple(axis) for axis in self.axes]


def _regroup_known(before: Sequence[int], after: Sequence[int]) -> Regrouped:
    one, other = _Side(before), _Side(after)
    runs: list[list[Factor]] = []
    while True:
        starts_run = one.left == 1 and other.left == 1
        if not (one.advance() and other.advance()):
            return one.dims(), other.dims(), [run for run in runs if len(run) > 1]
        if starts_run:
            runs.append([])
        smaller, larger = sorted((one.left, other.left))
        shared = smaller if larger % smaller == 0 else gcd(smaller, larger)
        if shared > 1:
            runs[-1].append(one.take(other.take(free(shared, "" if starts_run else "inner"))))
        else:
            runs[-1] += _tangled(one, other)


def _tangled(one: _Side, other: _Side) -> list[Factor]:
    """Whole factors for axes that have no boundary in common, up to where they have one again."""
    factors = [one.take(whole(one.left)), other.take(whole(other.left))]
    counts = [factor.size for factor in factors]
    while counts[0] != counts[1]:
        behind = 0 if counts[0] < counts[1] else 1
        side = (one, other)[behind]
        side.advance()
        counts[behind] *= side.left
        factors.append(side.take(whole(side.left)))
    return factors
