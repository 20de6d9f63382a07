"""Finds the factors that two shapes of the same elements have in common."""

from collections.abc import Sequence
from math import gcd

from shardwise.engine import ONE, Dim, Factor, free, product, whole

Regrouped = tuple[list[Dim], list[Dim], list[list[Factor]]]


def regroup(before: Sequence[int], after: Sequence[int], copied: int = 0) -> Regrouped:
    """The axes of both shapes, and their runs. The first `copied` axes are known to be the same.

    A run is a smallest stretch of axes with as many elements on either side: (4, 6, 5) and
    (2, 12, 5) have the runs 2 x 2 x 6 and 5. Its factors after the first are named "inner".
    """
    if _is_known(before):
        return _regroup_known(before, after) if _is_known(after) else _whole(before, after)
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


def _is_known(shape: Sequence[int]) -> bool:
    return 0 not in shape and -1 not in shape


def _whole(before: Sequence[int], after: Sequence[int]) -> Regrouped:
    return [whole(size) for size in before], [whole(size) for size in after], []


def _joined(*parts: Regrouped) -> Regrouped:
    return (
        [dim for part in parts for dim in part[0]],
        [dim for part in parts for dim in part[1]],
        [run for part in parts for run in part[2]],
    )


def _regroup_known(before: Sequence[int], after: Sequence[int]) -> Regrouped:
    """Deals two shapes of as many elements their factors, from the front."""
    one: list[Dim] = []
    other: list[Dim] = []
    runs: list[list[Factor]] = []
    while True:
        left, right = _next_size(before, one), _next_size(after, other)
        if not left:
            return one, other, runs
        if left == right:
            factor = free(left)
            one.append(factor)
            other.append(factor)
        else:
            runs.append(_run(_Side(before, one), _Side(after, other)))


def _next_size(sizes: Sequence[int], dims: list[Dim]) -> int:
    """The first size that is yet to be dealt, after any axes of size 1; 0 if there is none."""
    for size in sizes[len(dims) :]:
        if size != 1:
            return size
        dims.append(ONE)
    return 0


class _Side:
    """One shape, inside a run."""

    __slots__ = ("dims", "left", "sizes", "taken")

    def __init__(self, sizes: Sequence[int], dims: list[Dim]) -> None:
        self.sizes, self.dims = sizes, dims
        self.left = sizes[len(dims)]  # of the current axis
        self.taken: tuple[Factor, ...] = ()  # by the current axis

    def take(self, factor: Factor) -> Factor:
        self.left //= factor.size
        if self.left == 1:
            self.dims.append((*self.taken, factor) if self.taken else factor)
            self.taken = ()
        else:
            self.taken += (factor,)
        return factor

    def remaining(self) -> int:
        """Of the current axis, or else of the next."""
        if self.left == 1:
            self.left = _next_size(self.sizes, self.dims)
        return self.left


def _run(one: _Side, other: _Side) -> list[Factor]:
    run: list[Factor] = []
    while one.left != 1 or other.left != 1:
        left, right = one.remaining(), other.remaining()
        shared = left if right % left == 0 else right if left % right == 0 else gcd(left, right)
        if shared > 1:
            run.append(one.take(other.take(free(shared, "inner" if run else ""))))
        else:
            run += _tangled(one, other)
    return run


def _tangled(one: _Side, other: _Side) -> list[Factor]:
    """Whole factors for axes that have no boundary in common, up to where they have one again."""
    factors = [one.take(whole(one.left)), other.take(whole(other.left))]
    counts = [factor.size for factor in factors]
    while counts[0] != counts[1]:
        behind = 0 if counts[0] < counts[1] else 1
        side = (one, other)[behind]
        counts[behind] *= side.remaining()
        factors.append(side.take(whole(side.left)))
    return factors
